"""Images and text as rows of numbers."""
