"""What keeps the suite quick: interpreters that start warm, and configs that are parsed once."""
