"""What differs, and by how much; and reasons to doubt a verdict."""
