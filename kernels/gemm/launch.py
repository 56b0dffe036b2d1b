"""The host's side of the GEMMs. Their contracts check the shapes, give m, n and k, and choose the grid."""


def bind(kernel, a, b, c, epilogue):
    """A launch of `c = epilogue(a @ b.T)`, for any GPU arrays."""
    return kernel.bind(a, b, c, ..., ..., ..., epilogue)


def output_dtype(dtype):
    return "bfloat16" if dtype == "float8_e4m3fn" else dtype
