"""`cudaaot.load` on a fatbin."""

import pickle

import pytest
from objects import nvcc
from samples import KERNELS, cubin_of, fatbin_of, saved
from standin import SM_80, SM_89, SM_90, SM_103

import cudaaot

pytestmark = pytest.mark.slow

FILL = 'extern "C" __global__ void fill(int* x, int n) { *x = n; }'


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_each_gpu_gets_its_image_as_from_a_package(driver, tmp_path, mode):
    data = fatbin_of(FILL, mode)
    for package in (cudaaot.load(data), pickle.loads(pickle.dumps(cudaaot.load(saved(tmp_path / "k.fatbin", data))))):
        (kernel,) = package.kernels()
        assert [kernel.info(device).target for device in (SM_80, SM_89, SM_90)] == ["sm_80", "sm_80", "sm_90"]
    assert package.name == "k"


def test_its_kernels_launch_and_its_variables_are_found(driver):
    package = cudaaot.load(fatbin_of(FILL) + fatbin_of(KERNELS))
    driver.expect([8, 4])
    with cudaaot.Stream() as stream:
        package.kernel("fill")(None, 7, grid=1, block=1, stream=stream)
    (launch,) = driver.launches()
    assert (launch.symbol, launch.parameters) == ("fill", [bytes(8), b"\7\0\0\0"])
    assert package.kernel("pad<float, 8>").name == "ops::pad<float, 8>"
    with pytest.raises(cudaaot.KernelLookupError, match='did you mean "counter"'):
        package.variable("countr")


def test_namesakes_in_two_fatbins_are_told_apart():
    package = cudaaot.load(fatbin_of(FILL) * 2)
    with pytest.raises(cudaaot.KernelLookupError, match="image/image#2/fill"):
        package.kernel("fill")
    assert package.kernel("image/image#2/fill").name == "fill"


def test_a_gpu_that_it_does_not_serve_is_told_what_it_has(driver):
    kernel = cudaaot.load(nvcc(FILL, "-fatbin -gencode arch=compute_80,code=sm_80")).kernel("fill")
    with pytest.raises(cudaaot.NoImageError, match="built for sm_80"):
        kernel.info(SM_103)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-9], "a fatbin is cut short"),
        (lambda data: data + cubin_of(FILL), "there is no fatbin at offset"),
        (lambda data: data[:150] + bytes(99) + data[249:], "its image for sm_80: its compressed data is damaged"),
        (lambda data: nvcc(FILL, "-fatbin -rdc=true -gencode arch=compute_80,code=lto_80"), r"only LTO IR \(lto_80\)"),
    ],
)
def test_one_that_cannot_be_used_is_refused_with_the_cause(damage, words):
    with pytest.raises(cudaaot.PackageError, match=f"the data cannot be read: .*{words}"):
        cudaaot.load(damage(fatbin_of(FILL)))
