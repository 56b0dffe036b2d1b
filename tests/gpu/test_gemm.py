"""The GEMMs of kernels/gemm, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from projects import ROOT

import cudaaot
from kernels.gemm import launch

pytestmark = pytest.mark.gpu

TILES = [(64, 64), (128, 128), (128, 256)]
VARIANTS = [
    *((path, dtype, *tile) for path in ("hopper", "ampere") for dtype in ("float16", "bfloat16") for tile in TILES),
    *(("hopper", "float8_e4m3fn", *tile) for tile in TILES[1:]),
]
SIZES = {
    "smallest": (1, 8, 16),
    "whole tiles": (256, 512, 256),
    "one past a tile": (129, 264, 144),
    "short of a tile": (63, 56, 48),
    "many laps of the ring": (77, 200, 3088),
    "more tiles than blocks, and a last band that is low": (2309, 4104, 208),
}
GUARD_ROWS = 130


@pytest.fixture(scope="module")
def gemms(tmp_path_factory):
    """Built for this GPU, so that even an H100 has a cubin of the sm_80 path."""
    pytest.importorskip("cutlass_library")
    output = tmp_path_factory.mktemp("gemm") / "gemm.cudaaot"
    return cudaaot.load(cudaaot.build(ROOT / "kernels/gemm", output=output, targets=["native"]).package)


def find(gemms, path, dtype, tile_m, tile_n):
    if path == "hopper" and cudaaot.Device().capability != (9, 0):
        pytest.skip("needs compute capability 9.0")
    return gemms.kernel(f"{path}/gemm", T=dtype, M=tile_m, N=tile_n)


def operands(dtype, m, n, k):
    generator = np.random.default_rng()
    return [generator.standard_normal((rows, k), np.float32).astype(dtype) for rows in (m, n)]


def assert_is_product(c, a, b, alpha=1.0):
    expected = alpha * (a.astype(np.float64) @ b.astype(np.float64).T)
    # One rounding of the result, and the error of summing. The tensor cores keep only 14 bits of an fp8 sum.
    summing = alpha * np.sqrt(a.shape[1]) * (2e-2 if a.itemsize == 1 else 1e-4)
    error = np.abs(c.astype(np.float64) - expected)
    assert np.all(error <= float(ml_dtypes.finfo(c.dtype).eps) * np.abs(expected) + summing), np.max(error)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("path", "dtype", "tile_m", "tile_n"), VARIANTS)
def test_writes_the_product_and_nothing_beside_it(gemms, stream, path, dtype, tile_m, tile_n, size):
    kernel = find(gemms, path, dtype, tile_m, tile_n)
    m, n, k = SIZES[size]
    a, b = operands(dtype, m, n, k)
    guarded = stream.upload(np.full((m + 2 * GUARD_ROWS, n), np.nan, launch.output_dtype(dtype)))
    inner = slice(GUARD_ROWS, GUARD_ROWS + m)

    launch.bind(kernel, stream.upload(a), stream.upload(b), guarded[inner], {"alpha": 0.5})(stream=stream)

    result = stream.download(guarded)
    assert_is_product(result[inner], a, b, alpha=0.5)
    assert np.isnan(np.delete(result, inner, axis=0)).all()


@pytest.mark.parametrize(("path", "dtype", "tile_m", "tile_n"), [v for v in VARIANTS if v[1] == "float16"])
def test_each_launch_of_a_chain_sees_the_result_of_the_last(gemms, stream, path, dtype, tile_m, tile_n):
    kernel = find(gemms, path, dtype, tile_m, tile_n)
    start, _ = operands(dtype, 2100, 8, 1032)
    rotation = stream.upload(np.roll(np.eye(1032, dtype=dtype), 1, axis=0))  # its product is exact
    x, y = stream.upload(start), stream.zeros(start.shape, dtype)
    there, back = (launch.bind(kernel, source, rotation, to, {"alpha": 1}) for source, to in ((x, y), (y, x)))
    for _ in range(50):
        there(stream=stream)
        back(stream=stream)
    np.testing.assert_array_equal(stream.download(x), np.roll(start, 100, axis=1))


def test_one_name_gives_each_gpu_its_own_path(gemms):
    info = gemms.kernel("gemm", T="bfloat16", M=128, N=256).info()
    assert info.name.startswith("hopper::" if cudaaot.Device().capability == (9, 0) else "ampere::")


def test_the_tuned_variant_is_right_and_has_large_tiles_for_a_large_product(gemms, stream):
    a, b = operands("bfloat16", 4096, 4096, 1024)
    arrays = stream.upload(a), stream.upload(b), stream.empty((4096, 4096), "bfloat16")

    def bind(kernel):
        return launch.bind(kernel, *arrays, {"alpha": 1})

    best = cudaaot.tune(gemms.kernels("gemm", T="bfloat16"), bind, stream=stream)
    assert best.variant["M"] == "128"
    stream.fill(arrays[2], float("nan"))
    bind(best)(stream=stream)
    assert_is_product(stream.download(arrays[2][:300]), a[:300], b)


@pytest.mark.parametrize(
    ("shapes", "dtype", "message"),
    [
        ([(8, 16), (8, 32), (8, 8)], "float16", r"needs the shape \(n, k\)"),
        ([(0, 16), (8, 16), (0, 8)], "float16", r"min\(m, n, k\) > 0|empty"),
        ([(8, 16), (8, 16), (8, 8)], "bfloat16", "needs float16 data"),
        ([(8, 12), (8, 12), (8, 8)], "float16", "% 16 == 0|% 8 == 0|16 bytes"),
        ([(8, 16), (7, 16), (8, 7)], "float16", "n % 8 == 0|16 bytes"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(gemms, stream, shapes, dtype, message):
    kernel = gemms.kernel("gemm", T="float16", M=64, N=64)
    with pytest.raises(ValueError, match=message):
        launch.bind(kernel, *(stream.empty(shape, dtype) for shape in shapes), {"alpha": 1})
