"""Tables in and out of files and streams, and AnnData."""
