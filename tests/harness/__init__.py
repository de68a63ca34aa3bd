"""What keeps the suite quick: warm interpreters, configs parsed once, and figures not drawn."""
