import importlib.util
import json
import re
import struct
import sys
from pathlib import Path

import pytest
import standin
from installs import run, run_python, type_check
from projects import ROOT
from samples import INT, image, kernel, package, saved

import cudaaot
from cudaaot.export.formats import export
from cudaaot.targets import Target

# Each Python name, with the C++ name and matrix values of its kernel.
KERNELS = {
    "saxpy": ["saxpy", {}],
    "lambda_": ["lambda_", {}],
    "lambda__": ["lambda", {}],
    "package_": ["package", {}],
    "tuple_": ["tuple", {}],
    "hidden": ["_hidden", {}],
    "fill_int_ptr_int": ["fill", {}],
    "fill_float_ptr_float": ["fill", {}],
    "ops_fill": ["ops::fill", {}],
    "shift_float_1": ["shift<float, 1>", {"N": "1", "T": "float"}],
    "shift_float_minus1": ["shift<float, -1>", {"N": "-1", "T": "float"}],
    "shift_unsigned_char_1": ["shift<unsigned char, 1>", {"N": "1", "T": "unsigned char"}],
    "shift_unsigned_char_minus1": ["shift<unsigned char, -1>", {"N": "-1", "T": "unsigned char"}],
    "apply": ["apply", {}],
    "by_arch": ["by_arch", {}],
    "gemm_T_float_TILE_16": ["gemm", {"T": "float", "TILE": "16"}],
    "gemm_T_float_TILE_32": ["gemm", {"T": "float", "TILE": "32"}],
    "twin_TILE_16": ["twin", {"TILE": "16"}],
    "twin_TILE_32": ["twin", {"TILE": "32"}],
    "only_on_hopper": ["only_on_hopper", {}],
}

DESCRIBE = """
    import json, cudaaot, odd_names
    found = {name: getattr(odd_names, name) for name in dir(odd_names)}
    print(json.dumps({n: [k.name, k.variant] for n, k in found.items() if type(k) is cudaaot.Kernel}))
"""

# mypy must complain of each line that ends in "# wrong", and of no other.
CALLS = """
    import ctypes, enum
    import numpy as np
    import cudaaot
    import odd_names as k
    from odd_names import Range, Tile

    class Mode(enum.Enum):
        ADD = 0

    s = cudaaot.Stream()
    x = s.zeros(4, "float32")
    plain: cudaaot.Kernel = k.saxpy
    k.saxpy(2.0, x, x, 4, grid=1, block=(32, 1), stream=s)
    k.saxpy(2, cudaaot.view(x, strided=True), None, np.int32(4), grid=1, block=32, stream=0, shared_bytes=8)
    k.saxpy(np.float32(2), np.zeros(4), 4096, ctypes.c_int(4), grid=1, block=32, stream=s)
    k.saxpy.bind(2.0, x, x, 4, grid=1, block=32)(stream=s)
    print(k.saxpy.info().registers, k.package.variable("counter").shape)
    k.saxpy(2.0, x, x, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, x, x, 4.5, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, x, x, np.float32(4), grid=1, block=32, stream=s)  # wrong
    k.saxpy(x, x, x, 4, grid=1, block=32, stream=s)  # wrong
    k.saxpy(np.zeros(4), x, x, 4, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, 1.5, x, 4, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, [1.0], x, 4, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, x, x, n=4, grid=1, block=32, stream=s)  # wrong
    k.saxpy(2.0, x, x, 4, grid=1, block=32)  # wrong
    k.saxpy(2.0, x, x, 4, grid=1.5, block=32, stream=s)  # wrong
    k.saxpy.bind(2.0, x, x, "4", grid=1, block=32)  # wrong
    k.saxpy.bind(2.0, x, x, 4, grid=1, block=32, stream=s)  # wrong
    k.saxpyy  # wrong
    k.lambda__(x, 1, 2, 3.0, grid=1, block=1, stream=s)
    k.tuple_(grid=1, block=1, stream=s)
    k.ops_fill(x, True, grid=1, block=1, stream=s)
    k.fill_float_ptr_float(x, 1.5, grid=1, block=1, stream=s)
    k.fill_int_ptr_int(x, 1.5, grid=1, block=1, stream=s)  # wrong
    k.by_arch(x, grid=1, block=1, stream=s)
    k.by_arch(x, 1.0, grid=1, block=1, stream=s)
    k.by_arch(x, 1.0, 2.0, grid=1, block=1, stream=s)  # wrong

    tile = Tile(data=x, range={"from": 0, "to": 4}, shape=(2, 2), scale=(1.0, 2.0), bias=0.5)
    span: Range = {"from": 0, "to": 4}
    k.apply(tile, "add", {"real": 1.0}, (), grid=1, block=1, stream=s)
    k.apply((x, span, [2, 2], 1j, {"bits": 1}), Mode.ADD, b"1234", (), grid=1, block=1, stream=s)
    k.apply(np.zeros(1, "V40")[0], 1, {"whole": 1}, (), grid=1, block=1, stream=s)
    k.apply(tile, "subtract", {"real": 1.0}, (), grid=1, block=1, stream=s)  # wrong
    k.apply(tile, "add", {"whole": 1.5}, (), grid=1, block=1, stream=s)  # wrong
    k.apply({"data": x}, "add", {"real": 1.0}, (), grid=1, block=1, stream=s)  # wrong
    Tile(data=x, range={"from": 0}, shape=(2, 2), scale=(1.0, 2.0), bias=0.5)  # wrong
    Tile(data=x, range=span, shape=(2, 2, 2), scale=(1.0, 2.0), bias=0.5)  # wrong
"""


@pytest.fixture(scope="module")
def site(odd_names, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    export(odd_names, "python", folder)
    return folder


def test_keywords_overloads_templates_and_variants_each_name_their_kernel(site):
    assert json.loads(run_python(DESCRIBE, cwd=site).stdout) == KERNELS


def test_a_slim_export_keeps_the_names_of_what_it_holds(odd_names, tmp_path):
    export(odd_names, "python", tmp_path, [Target(90)])
    expected = {name: value for name, value in KERNELS.items() if "TILE" not in name}
    assert json.loads(run_python(DESCRIBE, cwd=tmp_path).stdout) == expected


@pytest.mark.slow
def test_mypy_rejects_the_wrong_calls_and_no_others(site, tmp_path):
    blamed, marked, report = type_check(CALLS, site / "odd_names", tmp_path)
    assert blamed == marked, report


def test_editors_see_the_cpp_parameter_names(site):
    stub = (site / "odd_names/__init__.pyi").read_text()
    assert "self, a: _Real, x: _Pointer, y: _Pointer, n: _Integer, /," in stub
    assert "self, in_: _Pointer, grid_: _Integer, self_: _Integer, arg3: _Real, /," in stub
    assert "(float a, const float* x, float* y, int n)" in stub


def test_generated_code_uses_only_public_names_of_cudaaot(site):
    text = "".join(path.read_text() for path in (site / "odd_names").glob("__init__.py*"))
    assert set(re.findall(r"\b_cudaaot\.(\w+)", text)) <= set(cudaaot.__all__)
    assert not re.search(r"(import|from) cudaaot\.", text)


def test_a_launch_reaches_the_driver_with_no_python_frame(site, tmp_path):
    script = """
        import sys, cudaaot, odd_names, standin
        driver = standin.StandIn("libcuda.so.1")
        stream = cudaaot.Stream()
        x = stream.zeros(4, "float32")
        driver.expect([8, 4])
        odd_names.fill_int_ptr_int(None, 7, grid=1, block=1, stream=stream)
        for watch in (None, lambda frame, event, _: event == "call" and print("frame", frame.f_code.co_name)):
            sys.setprofile(watch)
            odd_names.fill_float_ptr_float(x, 1.5, grid=1, block=1, stream=stream)
            sys.setprofile(None)
        for launch in driver.launches():
            print(launch.symbol, launch.parameters[1].hex())
    """
    if not importlib.util.find_spec("cudaaot.runtime._launcher"):
        pytest.skip("needs the C launcher")
    standin.build(tmp_path)
    output = run_python(script, cwd=site, env={"LD_LIBRARY_PATH": tmp_path, "PYTHONPATH": ROOT / "tests"}).stdout
    whole, real = f"_Z4fillPii {struct.pack('i', 7).hex()}", f"_Z4fillPff {struct.pack('f', 1.5).hex()}"
    assert output.splitlines() == [whole, real, real]


def test_importing_reads_no_kernel_and_loads_no_compiler_or_driver(tmp_path):
    images = [image("sm_90", kernel(f"k{number}", INT), source=f"{number}.cu") for number in range(50)]
    export(saved(tmp_path / "demo.cudaaot", package(*images)), "python", tmp_path)
    script = """
        import sys, zipfile
        opened, original = [], zipfile.ZipFile.open
        zipfile.ZipFile.open = lambda self, member: opened.append(member.filename) or original(self, member)
        from demo import k7
        print(*opened, *(name for name in sys.modules if name.startswith(("cuda.bind", "cudaaot.builder", "numpy"))))
    """
    assert run_python(script, cwd=tmp_path).stdout.split() == ["index.json", "names.jsonl", "metadata/7.json"]


def test_structs_are_dicts_and_an_unknown_name_is_an_attribute_error(site):
    script = """
        from odd_names import *
        import odd_names
        print(Number(real=1.5), saxpy is package.kernel("saxpy"), hasattr(odd_names, "absent"))
        print(*(name for name in dir(odd_names) if getattr(odd_names, name) is dict))
    """
    assert run_python(script, cwd=site).stdout == "{'real': 1.5} True False\nNumber Range Tile\n"


def test_without_cudaaot_the_import_says_what_to_install(site):
    result = run(sys.executable, "-S", "-c", "import odd_names", cwd=site, env={"PYTHONPATH": ""}, status=1)
    assert "odd_names needs cudaaot to launch its kernels; install cudaaot" in result.stderr


def test_an_export_replaces_an_earlier_one_but_never_the_users_own_code(odd_names, tmp_path):
    assert export(odd_names, "python", tmp_path) == export(odd_names, "python", tmp_path)
    own = Path(tmp_path, "odd_names/__init__.py")
    own.write_text("mine = True\n")
    with pytest.raises(cudaaot.BuildError, match="was not made by cudaaot"):
        export(odd_names, "python", tmp_path)
    assert own.read_text() == "mine = True\n"


@pytest.mark.parametrize("name", ["random", "cudaaot"])
def test_a_package_cannot_take_the_name_of_a_module_that_it_may_need(name, tmp_path):
    path = saved(tmp_path / "k.cudaaot", package(image("sm_90", kernel("k")), name=name))
    with pytest.raises(cudaaot.BuildError, match=f'would be imported as "{name}"'):
        export(path, "python", tmp_path / "out")
    assert not (tmp_path / "out").exists()
