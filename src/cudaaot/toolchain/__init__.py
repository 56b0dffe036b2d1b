"""Finding and calling NVIDIA's compilers."""
