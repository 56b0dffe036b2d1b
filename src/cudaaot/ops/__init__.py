"""Ops: one Python function that allocates and launches, for the arrays of PyTorch, JAX, CuPy and cudaaot."""
