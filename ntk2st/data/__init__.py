"""Where samples come from: synthetic problems, shipped data, files and arrays."""
