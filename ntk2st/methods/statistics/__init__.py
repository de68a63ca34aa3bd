"""Statistics that need no training: features of each row that use no label, and their fusion."""
