"""Random launches of the examples' kernels, for sanitize.py. Many are wrong.

Each case says whether it fits its kernel. That is worked out from the kernel's source, by comparing the addresses that
it would use with those of the arrays' elements. Nothing here reads a contract.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16 and fp8)
import numpy as np
from numpy.lib.stride_tricks import as_strided

Shape = tuple[int, ...]


@dataclass
class Array:
    """A view of `memory`, which is its whole allocation and ends with its last element. Strides are in elements."""

    memory: np.ndarray = field(repr=False)
    dtype: str
    shape: Shape
    strides: Shape
    offset: int

    @property
    def values(self) -> np.ndarray:
        return as_strided(self.memory[self.offset :], self.shape, [s * self.memory.itemsize for s in self.strides])

    def places(self) -> np.ndarray:
        """For each element, how many elements it lies after the first."""
        return np.tensordot(self.strides, np.indices(self.shape), 1)

    def starts_at(self, multiple: int) -> bool:
        """An allocation starts at a multiple of 256 bytes, and an empty array is passed as null."""
        return 0 in self.shape or self.offset * self.memory.itemsize % multiple == 0

    def has_run(self, dtype: str, count: int) -> bool:
        """For a kernel that uses `pointer[0]` to `pointer[count - 1]`."""
        places = self.places().ravel()
        return self.dtype == dtype and 0 <= count <= len(places) and np.array_equal(places, np.arange(len(places)))

    def has_matrix(self, dtype: str, rows: int, columns: int, pitch: int) -> bool:
        """For a kernel that uses `pointer[row * pitch + column]`."""
        used = np.arange(rows)[:, None] * pitch + np.arange(columns)
        return self.dtype == dtype and np.array_equal(self.places(), used)

    def run(self, count: int) -> np.ndarray:
        return self.memory[self.offset : self.offset + count]


@dataclass
class Case:
    kernel: str
    variant: dict[str, Any]
    arguments: tuple[Any, ...]  # with each array as an Array, and each struct as a dict
    fits: bool
    compute: Callable[[], None] = field(repr=False)  # does to the arrays what the kernel should, if it fits
    keywords: dict[str, Any] = field(default_factory=dict)


class Draw:
    """The random parts of one case. In a careless one, each may be a little off, which is not always wrong."""

    def __init__(self, seed: int, number: int) -> None:
        self.random = np.random.default_rng([seed, number])
        self.careless = self.random.random() < 0.75

    def slips(self, chance: float = 0.15) -> bool:
        return self.careless and self.random.random() < chance

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def size(self, most: int, step: int = 1) -> int:
        if self.slips(0.05):
            return self.pick(0, 1)
        size = step * self.pick(1, *self.random.integers(1, most // step + 1, 5).tolist())
        return size + self.pick(1, step // 2) if self.slips(0.1) else size

    def integer(self, right: int) -> int:
        return right + self.pick(-1, 1, 8, -8, 300, -2 * right) if self.slips() else right

    def integer_or_dots(self, right: int) -> Any:
        return self.pick(..., self.integer(right))

    def flat_array(self, dtype: str, count: int) -> Array:
        rows = self.pick(*(each for each in (1, 2, 3, 8) if count % each == 0))
        return self.array(dtype, *self.pick((count,), (rows, count // rows)))

    def array(self, dtype: str, *shape: int) -> Array:
        slip = self.pick("dtype", "size", "size", "axes", "pad", "pad", "step", "order", "offset", "offset")
        slip = slip if self.slips(0.35) else None
        sizes = list(shape)
        if slip == "dtype":
            dtype = "float64" if dtype == "float32" else "float32"
        elif slip == "size":
            axis = self.random.integers(len(sizes))
            sizes[axis] = max(0, sizes[axis] + self.pick(-1, -8, -sizes[axis] // 2, 1, 8))
        elif slip == "axes":
            sizes = self.pick([1, *sizes], [math.prod(sizes)])

        strides, span = [0] * len(sizes), 2 if slip == "step" else 1
        for axis in range(len(sizes)) if slip == "order" else reversed(range(len(sizes))):
            strides[axis] = span
            span = span * max(sizes[axis], 1) + (self.pick(1, 4, 8, 16, 64) if slip == "pad" else 0)
        offset = self.pick(1, 2, 3, 4, 8) if slip == "offset" else self.pick(0, 0, 16, 48, 1024)
        last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        limit = 10**9 if dtype == "int32" else 4  # small integers keep products and sums exact
        memory = self.random.integers(-limit, limit + 1, offset + 1 + (0 if 0 in sizes else last))
        return Array(memory.astype(np.float64).astype(dtype), dtype, tuple(sizes), tuple(strides), offset)

    def grid(self, count: int, per_block: int) -> tuple[dict[str, int], bool]:
        """The keywords of a caller who may give the grid after all, and whether it covers `count`."""
        blocks = math.ceil(count / per_block)
        if blocks < 2 or not self.slips(0.3):
            return {}, True
        blocks -= self.pick(0, 1)
        return {"grid": blocks}, blocks * per_block >= count


def matrix_shape(array: Array) -> tuple[int, int]:
    """If it is no matrix, (0, 0), which `has_matrix` then denies."""
    return (array.shape[0], array.shape[1]) if len(array.shape) == 2 else (0, 0)


def agree(given: tuple[Any, ...], sizes: Shape) -> bool:
    return all(each in (..., size) for each, size in zip(given, sizes, strict=True))


def saxpy(draw: Draw) -> Case:
    count = draw.size(3000)
    x, y, n = draw.flat_array("float32", count), draw.flat_array("float32", count), draw.integer(count)
    keywords, covers = draw.grid(n, 256)

    def compute() -> None:
        y.run(n)[:] += 1.5 * x.run(n)

    fits = covers and x.has_run("float32", n) and y.has_run("float32", n)
    return Case("saxpy", {}, (1.5, x, y, n), fits, compute, keywords)


def scale(draw: Draw) -> Case:
    count = draw.size(3000)
    x, n = draw.flat_array("float32", count), draw.integer(count)
    keywords, covers = draw.grid(n, 256)

    def compute() -> None:
        x.run(n)[:] *= 2.5

    return Case("scale", {}, (x, 2.5, n), covers and x.has_run("float32", n), compute, keywords)


def reduce(draw: Draw) -> Case:
    count, dtype, block = draw.size(5000), draw.pick("float32", "float16"), draw.pick(128, 256)
    x, total, n = draw.flat_array(dtype, count), draw.array("float32", 1), draw.integer(count)
    grid = (draw.pick(1, 3, 40), 2 if draw.slips() else 1)  # a second row of blocks would add every element again
    threads = draw.pick(64, 128, 256) if draw.slips() else block

    def compute() -> None:
        total.run(1)[:] += x.run(n).sum(dtype=np.float64)

    fits = grid[1] == 1 and threads == block and x.has_run(dtype, n) and total.has_run("float32", 1)
    return Case("reduce", {"T": dtype, "BLOCK": block}, (x, total, n), fits, compute, {"grid": grid, "block": threads})


def sort_tiles(draw: Draw) -> Case:
    count = draw.size(5000)
    keys, n = draw.flat_array("int32", count), draw.integer(count)
    keywords, covers = draw.grid(n, 1024)

    def compute() -> None:
        for start in range(0, n, 1024):
            keys.run(n)[start : start + 1024].sort()

    return Case("sort_tiles", {}, (keys, n), covers and keys.has_run("int32", n), compute, keywords)


def softmax(draw: Draw) -> Case:
    shape = draw.size(40), draw.size(200)
    data, given = draw.array("float32", *shape), tuple(map(draw.integer_or_dots, shape))
    rows, columns = matrix_shape(data)

    def compute() -> None:
        powers = np.exp(data.values.astype(np.float64) / 2)
        data.values[...] = powers / powers.sum(axis=1, keepdims=True)

    fits = agree(given, (rows, columns)) and data.has_matrix("float32", rows, columns, columns)
    return Case("softmax", {}, ({"data": data, "rows": given[0], "columns": given[1]}, 2.0), fits, compute)


def rms_norm(draw: Draw) -> Case:
    shape = draw.size(20), draw.size(3000, step=8)
    x, gain, out = draw.array("float16", *shape), draw.flat_array("float16", shape[1]), draw.array("float16", *shape)
    given = draw.integer_or_dots(shape[1])
    rows, width = matrix_shape(x)

    def compute() -> None:
        values = x.values.astype(np.float64)
        squares = (values**2).sum(axis=1, keepdims=True)
        out.values[...] = values / np.sqrt(squares / max(width, 1) + 1e-6) * gain.run(width)

    # It moves `Eight`s, which are aligned to 16 bytes, and would skip what is left of a row.
    fits = width % 8 == 0 and all(each.starts_at(16) for each in (x, gain, out)) and agree((given,), (width,))
    fits = (
        fits and gain.has_run("float16", width) and all(a.has_matrix("float16", rows, width, width) for a in (x, out))
    )
    return Case("rms_norm", {}, (x, gain, out, given, 1e-6), fits, compute)


def suits_gemm(path: str, array: Array, dtype: str, rows: int, columns: int, access_bytes: int) -> bool:
    """common.cuh asks for rows of a multiple of 16 bytes. `access_bytes` is what ampere.cuh moves at once."""
    item = np.dtype(dtype).itemsize
    if len(array.shape) != 2 or rows * columns == 0 or columns * item % 16:
        return False
    if path == "ampere":
        return array.has_matrix(dtype, rows, columns, columns) and array.starts_at(access_bytes)
    pitch = array.strides[0] if rows > 1 else columns  # TMA takes any that keeps each row aligned
    return array.has_matrix(dtype, rows, columns, pitch) and array.starts_at(16) and pitch * item % 16 == 0


def product(path: str, name: str, draw: Draw) -> Case:
    """`name` is "gemm" of kernels/gemm, or the model's "up" or "down", which differ in their epilogues."""
    dtype = draw.pick("float16", "bfloat16", "float8_e4m3fn" if path == "hopper" else "float16")
    if name == "gemm":
        tile = draw.pick((128, 256), (128, 128), (128, 128) if dtype == "float8_e4m3fn" else (64, 64))
        variant = {"T": dtype, "M": tile[0], "N": tile[1]}
    else:
        dtype, tile = "float16", draw.pick((64, 16), (64, 64), (128, 128))
        variant = {"M": tile[0], "N": tile[1]}
    output = "bfloat16" if dtype == "float8_e4m3fn" else dtype

    m, n, k = sizes = draw.size(200), draw.size(300, step=8), draw.size(200, step=16 // np.dtype(dtype).itemsize)
    a, b, c, x = draw.array(dtype, m, k), draw.array(dtype, n, k), draw.array(output, m, n), draw.array(dtype, m, n)
    given, width = tuple(map(draw.integer_or_dots, sizes)), draw.integer_or_dots(n)
    (m, k), n = matrix_shape(a), matrix_shape(b)[0]
    operands = (a, dtype, m, k, 16), (b, dtype, n, k, 16), (c, output, m, n, 4)
    fits = agree(given, (m, n, k)) and all(suits_gemm(path, *each) for each in operands)
    if name == "down":
        fits = fits and x.has_matrix(dtype, m, n, x.strides[0] if width is ... else width)

    def compute() -> None:
        sums = a.values.astype(np.float64) @ b.values.astype(np.float64).T
        if name == "gemm":
            c.values[...] = 0.5 * sums
        elif name == "up":
            c.values[...] = 0.5 * sums * (1 + np.vectorize(math.erf)(sums / math.sqrt(2)))
        else:
            c.values[...] = sums + x.values

    epilogue = {"gemm": {"alpha": 0.5}, "up": {}, "down": {"x": x, "width": width}}[name]
    return Case(f"{path}/{name}", variant, (a, b, c, *given, epilogue), fits, compute)


PATHS = ("ampere", "hopper")
# By the name of each example's package.
KINDS: dict[str, list[Callable[[Draw], Case]]] = {
    "examples": [saxpy, scale, reduce, sort_tiles],
    "softmax": [softmax],
    "gemm": [partial(product, path, "gemm") for path in PATHS],
    "model": [rms_norm, *(partial(product, path, name) for path in PATHS for name in ("up", "down"))],
}
