"""The package file: its format, and finding kernels in it."""
