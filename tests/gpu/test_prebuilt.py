"""Code that nvcc built beforehand runs."""

import numpy as np
import pytest
from building import build
from objects import BY, CALLER, FACTOR, SPARE, archive, host_object, nvcc

import cudaaot

pytestmark = pytest.mark.gpu


@pytest.fixture
def sm():
    return "{}{}".format(*cudaaot.Device().capability)


def doubled(package, stream):
    data = stream.upload(np.arange(4, dtype=np.int32))
    package.kernel("twice")(data, grid=1, block=4, stream=stream)
    return stream.download(data).tolist()


@pytest.mark.parametrize(
    ("link", "options"),
    [
        ("rdc", "-arch=sm_{sm}"),
        ("rdc", "-arch=compute_75"),
        ("rdc", "-gencode arch=compute_{sm},code=lto_{sm}"),
        ("lto", "-dlto -arch=sm_{sm}"),
    ],
)
def test_a_kernel_calls_into_a_static_library(tmp_path, stream, sm, link, options):
    sources = {"spare": SPARE, "factor": FACTOR, "by": BY}
    members = {name: nvcc(source, f"-dc {options.format(sm=sm)}") for name, source in sources.items()}
    files = {"lib/libvendor.a": archive(host=host_object(), **members)}
    module = f'sources = "k.cu"\nlink = "{link}"\noptions = ["-Llib", "-lvendor"]'
    package = cudaaot.load(build(tmp_path, CALLER, module, f"targets = {sm}", files).package)
    assert doubled(package, stream) == [0, 2, 4, 6]
    three = np.array([3], np.int32).view(np.uint8)  # a library's variable has no C++ type, and so is bytes
    stream.copy(package.variable("two"), three)
    assert doubled(package, stream) == [0, 3, 6, 9]


@pytest.mark.parametrize("code", ["sm_{sm}", "compute_75"])
def test_a_fatbin_runs_as_it_is_and_from_a_package(tmp_path, stream, sm, code):
    source = "__global__ void twice(int* data) { data[threadIdx.x] *= 2; }"
    data = nvcc(source, f"-fatbin -Xfatbin -compress-all -gencode arch=compute_75,code={code.format(sm=sm)}")
    built = build(tmp_path, None, 'sources = "k.fatbin"', f"targets = {sm}", {"k.fatbin": data})
    assert doubled(cudaaot.load(built.package), stream) == [0, 2, 4, 6]
    if code.startswith("sm_"):  # the driver may be too old for this toolkit's PTX
        assert doubled(cudaaot.load(data), stream) == [0, 2, 4, 6]
