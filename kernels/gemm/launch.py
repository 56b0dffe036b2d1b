"""The host's side of the GEMMs. Both paths take the same arguments, and differ in their grid."""

import math


def bind(kernel, a, b, c, epilogue, device=0):
    """A launch of `c = epilogue(a @ b.T)`, for any GPU arrays. `kernel` has the matrix keys M and N."""
    m, n, k = _sizes(kernel, a, b, c)
    grid = math.ceil(m / int(kernel.variant["M"])) * math.ceil(n / int(kernel.variant["N"]))
    block, hopper = kernel.info(device).max_threads, is_hopper(kernel, device)
    if hopper:  # each block works through many tiles
        grid = min(grid, kernel.occupancy(block, device=device).grid)
    return kernel.bind(a, b, c, m, n, k, epilogue, grid=grid, block=block, dependent=hopper)


def is_hopper(kernel, device):
    return kernel.info(device).target == "sm_90a"


def output_dtype(dtype):
    return "bfloat16" if dtype == "float8_e4m3fn" else dtype


def _sizes(kernel, a, b, c):
    """m, n and k. A signature knows no shapes, so they are checked here."""
    shapes = tuple(a.shape), tuple(b.shape), tuple(c.shape)
    m, n, k = a.shape[0], b.shape[0], a.shape[-1]
    if shapes != ((m, k), (n, k), (m, n)) or 0 in (m, n, k):
        raise ValueError(f"{kernel.name} needs shapes (m, k), (n, k) and (m, n) that are not empty, but got {shapes}")
    if k * a.dtype.itemsize % 16 or n * c.dtype.itemsize % 16:
        raise ValueError(f"{kernel.name} needs rows that are multiples of 16 bytes, but n is {n} and k {k}; pad them")
    return m, n, k
