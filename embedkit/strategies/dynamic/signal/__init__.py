"""Telling what units really do from their sensors' noise: filtered paths, states and changes.

Rows here come path after path, each in order of time. `gaps` holds the time since the row before, in
usual gaps, and is infinite where a path begins.
"""
