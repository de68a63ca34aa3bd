"""Files: tables, images and texts read into one typed table, and the folder of a run."""
