import json
import os
import pty
import re
import subprocess
import sys

import pytest
from projects import manifest, run_cli, write_project
from samples import (
    FLOAT,
    GOLDEN,
    INT,
    KERNELS,
    cubin_of,
    fatbin_of,
    find_tool,
    image,
    kernel,
    package,
    pointer,
    ptx_of,
    saved,
)

import cudaaot
from cudaaot.errors import ToolchainError
from cudaaot.image import Alias
from cudaaot.signature import Field, Mdspan, Type
from cudaaot.toolchain import nvdisasm

PAIR = Type("Pair", "struct", 8, 4, fields=(Field("first", INT, 0), Field("second", FLOAT, 4)))
FIGURES = {"registers": 128, "shared_bytes": 4096, "stack_bytes": 16, "code_bytes": 2048}
SAXPY = kernel("ops::saxpy", pointer(FLOAT), PAIR, **FIGURES, spill_bytes=12, max_threads=256)
FP8 = kernel("fp8", **FIGURES)


@pytest.fixture
def demo(tmp_path):
    return saved(tmp_path / "demo.cudaaot", package(image("sm_80", SAXPY), image("sm_90", SAXPY, FP8)))


@pytest.fixture
def fatbin(tmp_path):
    return saved(tmp_path / "k.fatbin", fatbin_of(KERNELS))


def inspect(*arguments, columns=80):
    result = run_cli("inspect", *arguments, env={"COLUMNS": str(columns)})
    assert result.returncode == 0, result.stderr
    return result.stdout


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    command = [sys.executable, "-m", "cudaaot", "inspect", *map(str, arguments)]
    subprocess.run(command, stdout=theirs, env=inherited | env, check=True, timeout=60)
    output = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return output


def test_a_small_package_is_shown_in_full(demo):
    shown = lines(inspect(demo))
    assert shown[0].startswith("demo 1.0: package of ") and shown[0].endswith("2 kernels in 2 images")
    at = shown.index("ops::saxpy(float* p0, Pair p1)")
    assert shown[at + 1 : at + 3] == [
        "target registers shared stack spills code threads",
        "sm_80 128 4,096 16 12 2.0 kB <=256",
    ]


def test_json_has_the_promised_keys(demo):
    first = json.loads(inspect(demo, "--json"))["images"][0]
    assert first.items() >= {"module": "m", "source": "k.cu", "target": "sm_80", "kind": "cubin"}.items()
    assert (first["size"], first["sha256"]) == (image("sm_80", SAXPY)[0].size, image("sm_80", SAXPY)[0].sha256)
    (saxpy,) = first["kernels"]
    assert saxpy.items() >= {"name": "ops::saxpy", "symbol": SAXPY["symbol"], "spill_bytes": 12, **FIGURES}.items()
    assert saxpy["params"][1].items() >= {"name": "p1", "type": "Pair", "offset": 8, "size": 8}.items()
    assert [(name, type_["dtype"], offset) for name, type_, offset, *_ in saxpy["params"][1]["layout"]["fields"]] == [
        ("first", "int32", 0),
        ("second", "float32", 4),
    ]


def test_what_a_file_does_not_record_is_null(tmp_path):
    (cubin,) = json.loads(inspect(saved(tmp_path / "k", cubin_of(KERNELS)), "--json"))["images"]
    spilling = next(each for each in cubin["kernels"] if each["name"] == "spilling")
    assert (cubin["module"], cubin["source"], spilling["spill_bytes"], spilling["spills"]) == (None, None, None, True)
    assert spilling["params"] == [{"name": None, "type": None, "offset": 0, "size": 8, "layout": None}]
    (ptx,) = json.loads(inspect(saved(tmp_path / "k", ptx_of(KERNELS)), "--json"))["images"]
    assert (ptx["kind"], {each["registers"] for each in ptx["kernels"]}) == ("ptx", {None})


@pytest.mark.parametrize("pattern", ["saxpy", "ops::*", "m/saxpy", "axp"])
def test_a_pattern_gives_the_detail_of_its_kernels(demo, pattern):
    shown = lines(inspect(demo, "--kernel", pattern))
    assert {"source: k.cu", "12 4 float second", "sm_90 25% regs 25% regs 25% regs"} <= set(shown)
    assert "fp8()" not in shown


def test_json_with_a_pattern_has_occupancy(demo):
    (only,) = json.loads(inspect(demo, "--kernel", "fp8", "--json"))["images"]
    (fp8,) = only["kernels"]
    assert fp8["occupancy"][1] == {
        "block": 128,
        "blocks_per_multiprocessor": 4,
        "fraction": 0.25,
        "limited_by": "registers",
    }


def test_a_device_sees_only_what_it_would_load(demo):
    assert [each["target"] for each in json.loads(inspect(demo, "--device", "9.0", "--json"))["images"]] == ["sm_90"]


def test_a_device_that_lacks_a_kernel_fails_and_says_what_to_add(demo):
    result = run_cli("inspect", demo, "--device", "8.9", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["missing"], report["images"][0]["target"]) == (
        1,
        [{"kernel": "fp8", "variant": {}}],
        "sm_80",
    )
    assert re.fullmatch(r'error: fp8 has no image .* 8\.9\. It is built for sm_90; add "sm_89" .*\n', result.stderr)


@pytest.mark.slow
def test_a_built_package_with_a_kernel_for_newer_gpus_only(tmp_path):
    source = """
        namespace ops { template <class T, int N> __global__ void pad(const T* in) {} }
        #if __CUDA_ARCH__ >= 890
        __global__ void fp8() {}
        #endif"""
    settings = manifest('sources = ["k.cu"]\nkernels = ["ops::pad<float,8>"]', 'targets = ["sm_80", "sm_90"]')
    built = cudaaot.build(write_project(tmp_path, {"cudaaot.toml": settings, "k.cu": source})).package
    result = run_cli("inspect", built, "--device", "8.9")
    assert result.returncode == 1
    assert "ops::pad<float, 8>(const float* in)" in result.stdout
    assert re.search(r'fp8 has no image .* built for sm_90; add "sm_89"', result.stderr)
    assert "source: k.cu" in inspect(built, "--kernel", "pad< float,8 >", "--device", "8.9")


@pytest.mark.slow
@pytest.mark.parametrize("columns", [40, 80, 200])
def test_ten_thousand_kernels_fit_one_screen(tmp_path, columns):
    name = "library::detail::kernel<" + "library::Argument<1>, " * 8 + "{}>"
    kernels = [kernel(name.format(n), code_bytes=n, registers=8, spill_bytes=4 * (n == 77)) for n in range(10_000)]
    shown = inspect(saved(tmp_path / "big", package(image("sm_90", *kernels))), columns=columns).splitlines()
    assert max(map(len, shown)) <= columns and len(shown) < 50
    assert [any(line.endswith(f" {n}>") for line in shown) for n in (9999, 77, 5000)] == [True, True, False]


def test_colour_is_for_terminals_that_want_it(demo):
    assert "\x1b[" in on_a_terminal(demo)
    assert "\x1b" not in on_a_terminal(demo, NO_COLOR="1") + inspect(demo)


@pytest.mark.parametrize("options", [(), ("--kernel", "*"), ("--ptx",)], ids=str)
def test_text_from_a_file_cannot_drive_the_terminal(tmp_path, options):
    text = "[red]\x1b]0;title\x07\x9b2J\r\u202e"
    hostile = kernel(text, Type(text, "struct", 4, fields=(Field(text, INT, 0),)))
    data = package(image("compute_80", hostile, source=text, content=text.encode()), name=text)
    shown = on_a_terminal(saved(tmp_path / "p", data), *options, NO_COLOR="1")
    assert "[red]\\x1b]0;title\\x07" in shown
    assert shown.replace("\r\n", "").isprintable()


def test_ptx_is_printed_as_it_is(tmp_path):
    ptx = ptx_of(KERNELS)
    assert inspect(saved(tmp_path / "k", ptx), "--ptx").rstrip() == ptx.decode().rstrip()


def test_sass_of_one_kernel_for_one_device(fatbin):
    find_tool("nvdisasm") or pytest.skip("needs nvdisasm")
    sass = inspect(fatbin, "--sass", "--kernel", "bounded", "--device", "8.6")
    assert re.findall(r"\.target\s+(\w+)", sass) == ["sm_80"]
    assert re.findall(r"^\.text\.(\w+):", sass, re.MULTILINE) == ["bounded"]
    assert "EXIT" in sass


def test_without_nvdisasm_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setattr(nvdisasm, "find_nvdisasm", lambda: None)
    with pytest.raises(ToolchainError, match="pip install nvidia-cuda-nvdisasm"):
        nvdisasm.disassemble(b"")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--kernel", "nothing"], 1, 'no kernel matches "nothing"'),
        (["--ptx"], 1, "has no PTX"),
        (["--device", "hopper"], 2, 'like "8.6"'),
        (["--sass", "--json"], 2, "only one of"),
    ],
)
def test_wrong_requests(demo, options, status, message):
    result = run_cli("inspect", demo, *options)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_a_file_of_another_kind_gets_one_line(tmp_path):
    result = run_cli("inspect", saved(tmp_path / "k.cu", KERNELS.encode()))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "k.cu is no cudaaot package, cubin, PTX" in result.stderr


def test_a_declared_tensor_map_shows_its_box():
    shown = inspect(GOLDEN / "format-1.cudaaot", "--kernel", "mapped")
    assert "a map with the box const float[8][16] and swizzle 64" in shown


def test_a_span_and_an_mdspan_show_their_arrays(tmp_path):
    span = Type("Span", "struct", 16, 8, mdspan=Mdspan("span", pointer(FLOAT), 0, INT, (None,), (8,)))
    matrix = Type("Matrix", "struct", 16, 8, mdspan=Mdspan("left", pointer(FLOAT), 0, INT, (None, 4), (8,)))
    holder = Type("Holder", "struct", 16, 8, fields=(Field("matrix", matrix, 0),))
    shown = lines(inspect(saved(tmp_path / "p", package(image("sm_90", kernel("k", span, holder)))), "--kernel", "k"))
    assert {"a span of float[?]", "an mdspan of float[?][4], layout_left, int32 indices"} <= set(shown)


@pytest.mark.parametrize("pattern", ["old::gemm", "new::gemm", "later/gemm"])
def test_a_kernel_of_several_modules_is_found_by_the_name_in_any(tmp_path, pattern):
    paths = [
        image(target, kernel(name, aliases=(Alias("gemm"),)), module=module)
        for target, name, module in (("sm_80", "old::gemm_impl", "earlier"), ("sm_90a", "new::gemm_impl", "later"))
    ]
    assert "sm_90a" in inspect(saved(tmp_path / "p", package(*paths)), "--kernel", pattern)


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_instances_of_one_template_show_the_arguments_that_differ(tmp_path, columns):
    same = "lib::layout::RowMajor, lib::arch::OpClassTensorOp, lib::half_t, lib::epilogue::Combination<float, 8>"
    kernels = [
        kernel(f"lib::gemm<{same}, lib::Shape<{m}, 64, {k}>, {same}>", **{**FIGURES, "code_bytes": 16 * m + k})
        for m in range(1, 11)
        for k in range(10)
    ]
    path = saved(tmp_path / "k.cudaaot", package(image("sm_90", *kernels)))
    shown = run_cli("inspect", path, env={"COLUMNS": str(columns)}).stdout
    assert re.findall("gemm.*", shown) == [f"gemm<..., Shape<10, ..., {k}>, ...>" for k in range(9, -1, -1)]
    assert max(map(len, shown.splitlines())) <= columns
