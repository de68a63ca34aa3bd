"""Read two samples, from files or data frames, into one typed table."""
