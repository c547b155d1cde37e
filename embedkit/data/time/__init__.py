"""Ids and times: who was read when."""
