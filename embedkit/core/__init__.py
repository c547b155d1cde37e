"""Validation, preprocessing, devices and threads, the model file, progress."""
