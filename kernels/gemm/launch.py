"""The host's side of the GEMMs: the arguments and the grid that each path needs."""

import math

import cudaaot

# These mirror hopper.cuh.
ROW_BYTES = 128
SLICE = 64
STRIP = 64


def bind(kernel, a, b, c, epilogue, device=0):
    """A launch of `c = epilogue(a @ b.T)`, for any GPU arrays. `kernel` has the matrix keys T, M and N."""
    m, n, k = _sizes(kernel, a, b, c)
    tile_m, tile_n = int(kernel.variant["M"]), int(kernel.variant["N"])
    tiles = math.ceil(m / tile_m) * math.ceil(n / tile_n)
    info = kernel.info(device)
    block = info.max_threads
    if not is_hopper(info):
        return kernel.bind(a, b, c, m, n, k, epilogue, grid=tiles, block=block)

    tile_k, strip = ROW_BYTES // a.dtype.itemsize, min(tile_n, STRIP)
    # Fetching 256 bytes at a time costs more than it gains when rows do not start at such a boundary.
    promotion = 128 if k * a.dtype.itemsize % 256 else 256
    maps = (
        cudaaot.TensorMap(a, (min(m, tile_m), tile_k), swizzle=ROW_BYTES, l2_promotion=promotion),
        cudaaot.TensorMap(b, (tile_n, tile_k), swizzle=ROW_BYTES, l2_promotion=promotion),
        cudaaot.TensorMap(c, (SLICE, strip), swizzle=strip * c.dtype.itemsize),
    )
    grid = min(tiles, kernel.occupancy(block, device=device).grid)
    return kernel.bind(*maps, m, n, k, epilogue, grid=grid, block=block, dependent=True)


def is_hopper(info):
    return str(info.target) == "sm_90a"


def output_dtype(dtype):
    return "bfloat16" if dtype == "float8_e4m3fn" else dtype


def _sizes(kernel, a, b, c):
    """m, n and k, after the checks that a signature cannot make: it knows no shapes, nor a tensor map's dtype."""
    shapes = tuple(a.shape), tuple(b.shape), tuple(c.shape)
    m, n, k = a.shape[0], b.shape[0], a.shape[-1]
    if shapes != ((m, k), (n, k), (m, n)) or 0 in (m, n, k):
        raise ValueError(f"{kernel.name} needs shapes (m, k), (n, k) and (m, n) that are not empty, but got {shapes}")
    dtype = kernel.variant["T"]
    needed, given = (dtype, dtype, output_dtype(dtype)), tuple(str(x.dtype).removeprefix("torch.") for x in (a, b, c))
    if given != needed:
        raise ValueError(f"{kernel.name} with T={dtype} needs the dtypes {needed}, but got {given}")
    if k * a.dtype.itemsize % 16 or n * c.dtype.itemsize % 16:
        raise ValueError(f"{kernel.name} needs rows that are multiples of 16 bytes, but n is {n} and k {k}; pad them")
    return m, n, k
