import copy
import hashlib
import io
import pickle
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from standin import SM_80, SM_89, SM_90, SM_103

import cudaaot
from cudaaot.binary import zstd
from cudaaot.image import Image, KernelInfo, Tool
from cudaaot.package.writer import write_package
from cudaaot.targets import Target

ONE = {"grid": 1, "block": 1}


def package_bytes(*targets, lacking=(), **labels):
    """A package whose kernel `k` is in all its images but those `lacking` it."""
    data, file, images = b"\x7fELF", io.BytesIO(), []
    for target in map(Target.parse, targets):
        kernels = () if str(target) in lacking else (KernelInfo("k", "k", (), target),)
        images.append(replace(Image(target, 4, hashlib.sha256(data).hexdigest(), kernels, (), "m", "k.cu"), **labels))
    write_package(file, "demo", None, images, lambda _: zstd.compress(data))
    return file.getvalue()


def package_for(*targets, **options):
    return cudaaot.load(package_bytes(*targets, **options))


@pytest.mark.parametrize(
    ("targets", "device", "chosen"),
    [
        (["sm_100a", "sm_100f"], SM_103, "sm_100f"),
        (["sm_90", "sm_90a", "compute_90"], SM_90, "sm_90a"),
        (["sm_80", "sm_86"], SM_89, "sm_86"),
        (["sm_80", "compute_80"], SM_90, "compute_80"),
    ],
)
def test_a_gpu_gets_the_best_image(driver, targets, device, chosen):
    assert package_for(*targets).kernel("k").info(device).target == chosen


@pytest.mark.parametrize(
    ("package", "device", "words"),
    [
        (
            package_for("sm_80", "sm_90a", "sm_100a"),
            SM_103,
            ["Stand-in 3", "10.3", "sm_80, sm_90a, sm_100a", '"sm_103"'],
        ),
        (package_for("sm_80", "sm_86"), SM_90, ["9.0", "sm_80, sm_86", '"sm_90"']),
        (
            package_for("sm_80", "compute_80", ptx_version="9.5"),
            SM_90,
            ["13.5", "13.0", '"sm_90"', "update the driver"],
        ),
        (package_for("sm_80", "sm_90", lacking=["sm_80"]), SM_89, ["built for sm_90", '"sm_89"']),
    ],
)
def test_a_gpu_with_no_image_is_told_what_to_add(driver, package, device, words):
    with pytest.raises(cudaaot.NoImageError) as caught:
        package.kernel("k")(**ONE, stream=cudaaot.Stream(device))
    assert [word for word in words if word not in str(caught.value)] == []
    assert driver.calls("cuLibraryLoadData") == []


def test_an_exact_target_beats_its_family(run_script, tmp_path):
    (tmp_path / "p").write_bytes(package_bytes("sm_100a", "sm_100f"))
    output = run_script(f"""
        driver.set("capabilities", 100)  # of device 0
        print(cudaaot.load({str(tmp_path / "p")!r}).kernel("k").info(0).target)
    """)
    assert output == "sm_100a\n"


def test_a_cubin_from_a_later_major_release_needs_a_newer_driver(driver):
    with pytest.raises(cudaaot.DriverTooOldError, match=r"CUDA 14\.1, and the driver is for CUDA 13\.0"):
        package_for("sm_90", assembler=Tool("ptxas", (14, 1))).kernel("k").info()


def test_one_package_serves_several_gpus_and_loads_each_image_once(driver, package):
    for name in ("saxpy", "add"):
        assert [package.kernel(name).info(d).target for d in (SM_90, SM_80, SM_89)] == ["sm_90", "sm_80", "sm_80"]
    assert len(driver.calls("cuLibraryLoadData")) == 2


def test_loading_and_finding_touch_no_gpu(driver, package_path, tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(package_path, "inner")
    for source in (
        package_path,
        str(package_path),
        package_path.read_bytes(),
        zipfile.Path(tmp_path / "app.zip", "inner"),
    ):
        package = cudaaot.load(source)
        assert (package.name, package.log, package.kernel("saxpy").name) == ("checks", "", "saxpy")
    assert driver.calls() == []
    with pytest.raises(cudaaot.PackageError, match="missing"):
        cudaaot.load(zipfile.Path(tmp_path / "app.zip", "missing"))
    with pytest.raises(cudaaot.ArgumentError, match="a path, bytes"):
        cudaaot.load(None)


def test_a_package_lists_the_variants_of_a_name(package):
    variants = package.kernels("scaled")
    assert sorted((k.name, k.variant["FACTOR"]) for k in variants) == [
        (f"scaled<{type_}>", factor) for type_ in ("double", "int") for factor in "23"
    ]
    assert package.kernels("scaled", T="int") == [package.kernel("scaled", T="int", FACTOR=f) for f in (2, 3)]
    assert {*variants, package.kernel("saxpy")} < set(package.kernels())
    with pytest.raises(KeyError, match='did you mean "saxpy"'):
        package.kernel("saxpi")


def test_a_damaged_image_never_reaches_the_driver(driver, package_path):
    data = package_path.read_bytes()
    with zipfile.ZipFile(package_path) as archive:
        frames = [archive.read(name) for name in archive.namelist() if name.startswith("images/")]
    flipped = bytearray(data)
    for frame in frames:
        flipped[data.index(frame) + len(frame) // 2] ^= 1
    for damaged in (flipped, data[:-1000]):
        with pytest.raises(cudaaot.PackageError, match="damaged"):
            cudaaot.load(damaged).kernel("saxpy").info()
    assert driver.calls("cuLibraryLoadData") == []


@pytest.mark.parametrize(
    ("name", "size", "dtype", "shape"),
    [
        ("weights", 16, np.float32, (4,)),
        ("launches", 4, np.int32, ()),
        ("notes::only_the_host_reads", 24, np.int32, (2, 3)),
        ("settings", 16, np.dtype([("offset", "i2"), ("scale", "f8")], align=True), ()),
    ],
)
def test_a_variable_has_the_dtype_and_shape_of_its_type(driver, package, stream, name, size, dtype, shape):
    driver.expect([size])
    stream.copy(package.variable(name), np.ones(shape, dtype))
    result = stream.download(package.variable(name))
    assert (result.dtype, result.shape, result.tolist()) == (dtype, shape, np.ones(shape, dtype).tolist())


def test_closing_a_package_closes_its_kernels_and_variables_but_not_bound_launches(driver, package, stream):
    stall, variable = package.kernel("stall"), package.variable("weights")
    bound = stall.bind(1, **ONE)
    package.close()
    for use in (lambda: stall(1, **ONE, stream=stream), stall.info, package.kernels, lambda: variable.pointer):
        with pytest.raises(cudaaot.ClosedError):
            use()
    bound(stream=stream)
    assert len(driver.launches()) == 1


def test_the_runtime_imports_no_heavy_library(run_script):
    output = run_script("""
        import sys
        kernel = cudaaot.load(PATH).kernel("saxpy")
        print("cuda.bindings" in sys.modules)
        stream, host = cudaaot.Stream(), bytearray(b"1234")
        data = stream.upload(b"abcd")
        kernel(1, None, cudaaot.view(data, dtype="float32"), 0, grid=1, block=1, stream=stream)
        stream.copy(host, data)
        stream.synchronize()
        heavy = {"numpy", "rich", "click", "elftools", "cuda.core", "nvtx", "cudaaot.builder"}
        heavy |= {"cudaaot.contract", "cudaaot.ops"}
        print(host.decode(), heavy & set(sys.modules))
    """)
    assert output.split() == ["False", "abcd", "set()"]


def test_preloading_leaves_nothing_to_load(driver, package, stream):
    package.preload()
    assert len(driver.calls("cuLibraryLoadData")) == len({image.origin for image in package._images.file.images()})
    package.kernel("nothing")(grid=1, block=1, stream=stream)
    package.kernel("scaled", T="int", FACTOR=3).info()
    package.variable("weights")
    assert driver.calls("cuLibraryLoadData", "cuLibraryGetKernel") == []


def test_preloading_passes_over_what_the_device_cannot_run_unless_that_is_everything(driver, package):
    package.preload(device=SM_80)
    assert len(driver.calls("cuLibraryLoadData")) == 1
    with pytest.raises(cudaaot.NoImageError, match="k has no image"):
        cudaaot.load(b".version 8.0\n.target sm_90\n.visible .entry k() { ret; }").preload(SM_80)


def test_preloading_takes_an_image_of_variables_alone(driver):
    driver.expect([4])
    package = cudaaot.load(b".version 8.0\n.target sm_80\n.visible .global .u32 counter;")
    package.preload()
    assert [call[0] for call in driver.calls("cuLibraryLoadData", "cuLibraryGetGlobal")] == [
        "cuLibraryLoadData",
        "cuLibraryGetGlobal",
    ]


def test_packages_and_kernels_reach_another_process_without_their_file(driver, package_path, run_script, tmp_path):
    path = Path(shutil.copy(package_path, tmp_path))
    package = cudaaot.load(path)
    kernels = [package.kernel("scaled", T="double", FACTOR=3), package.kernel("use_variables")]
    kernels[0].info()
    path.unlink()
    path.write_bytes(pickle.dumps((package, kernels)))
    assert path.stat().st_size < 1.5 * package_path.stat().st_size
    output = run_script(f"""
        import pickle
        package, (scaled, use_variables) = pickle.load(open({str(path)!r}, "rb"))
        use_variables(None, grid=1, block=1, stream=0)
        print(package.name, scaled.name, scaled.variant, driver.launches()[0].symbol)
        package.variable("weights")
        print(driver.count("library"))
    """)
    assert output.splitlines() == ["checks scaled<double> {'FACTOR': '3', 'T': 'double'} _Z13use_variablesPd", "1"]


def test_what_cannot_be_pickled_says_why(package, stream):
    kernel, tiles = package.kernel("nothing"), cudaaot.TensorMap(stream.empty((8, 16), "float32"), (8, 16))
    for each in (kernel.bind(grid=1, block=1), tiles):
        with pytest.raises(cudaaot.ArgumentError, match="belongs to this process"):
            pickle.dumps(each)
    assert bytes(copy.deepcopy(tiles)) == bytes(tiles)
    assert copy.deepcopy(package) is package
    package.close()
    for each in (package, kernel):
        with pytest.raises(cudaaot.ClosedError, match="checks is closed"):
            pickle.dumps(each)
