"""Rows that arrive line by line, as CSV or JSON Lines."""
