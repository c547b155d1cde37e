"""Devices, threads, kernels, progress, seeds and the model file."""
