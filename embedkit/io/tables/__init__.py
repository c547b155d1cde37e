"""Tables in files: a reader for each format, the roles of columns, and writing."""
