"""Novelty of rows that arrive together: evidence pooled over neighbours, and the groups that it shows."""
