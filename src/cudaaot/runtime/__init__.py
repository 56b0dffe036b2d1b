"""Devices, streams, memory, kernels and graphs."""
