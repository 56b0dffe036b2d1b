"""Run each example kernel and check it against NumPy: python run.py examples.cudaaot"""

import sys

import numpy as np

import cudaaot


def main(path: str) -> None:
    package = cudaaot.load(path)
    try:
        stream = cudaaot.Stream(device=0)
    except (cudaaot.NoDriverError, cudaaot.NoDeviceError) as error:
        print(f"skipped the launches: {error}")
        return

    n = 100_000
    random = np.random.default_rng()
    host_x, host_y = random.random((2, n), dtype=np.float32)
    x, y = stream.upload(host_x), stream.upload(host_y)

    # Each kernel's contract, in the manifest, gives its grid and block.
    package.kernel("saxpy")(2.0, x, y, n, stream=stream)
    package.kernel("scale")(y, 0.5, n, stream=stream)
    np.testing.assert_allclose(stream.download(y), host_x + host_y / 2, rtol=1e-6)
    print("saxpy and scale agree with NumPy")

    total = stream.zeros(1, "float32")
    package.kernel("reduce", T=x.dtype, BLOCK=256)(x, total, n, grid=64, stream=stream)
    np.testing.assert_allclose(stream.download(total), host_x.sum(dtype=np.float64), rtol=1e-5)
    print("reduce agrees with NumPy")

    sort_tiles = package.kernel("sort_tiles")
    host_keys = random.integers(-(10**9), 10**9, (50, sort_tiles.constants["TILE"]), dtype=np.int32)
    keys = stream.upload(host_keys)
    sort_tiles(keys, host_keys.size, stream=stream)
    np.testing.assert_array_equal(stream.download(keys), np.sort(host_keys, axis=1))
    print("sort_tiles agrees with NumPy")

    for wrong in (keys, x[: n // 2]):  # of another dtype, and too short
        try:
            package.kernel("saxpy")(2.0, wrong, y, n, stream=stream)
        except cudaaot.Error as error:
            print(f"a wrong launch raises: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
