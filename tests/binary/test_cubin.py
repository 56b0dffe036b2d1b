import re

import pytest
from cuda.bindings import nvrtc
from samples import GOLDEN, KERNELS, assembled, cubin_of, ptx_of, run_tool, saved

from cudaaot.binary.cubin import read_cubin
from cudaaot.errors import PackageError


def supported_targets():
    sms = [sm for sm in nvrtc.nvrtcGetSupportedArchs()[1] if sm >= 75]
    return [f"sm_{sm}{suffix}" for sm in sms for suffix in ("", "a" * (sm >= 90), "f" * (sm >= 100))]


def by_name(cubin):
    return {kernel.name: kernel for kernel in read_cubin(cubin).kernels}


@pytest.mark.parametrize("target", dict.fromkeys(supported_targets()))
def test_agrees_with_cuobjdump_and_the_assembler(target, tmp_path):
    cubin, log = assembled(ptx_of(KERNELS), target)
    dump = run_tool("cuobjdump", "-res-usage", saved(tmp_path / "k.cubin", cubin))
    dumped = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", dump)
    image = read_cubin(cubin)
    assert str(image.target) == target
    assert len(dumped) == len(image.kernels) == 5
    for symbol, registers, stack, shared in dumped:
        (kernel,) = (kernel for kernel in image.kernels if kernel.symbol == symbol)
        report = log.partition(f"Function properties for {symbol}\n")[2].partition("Compiling")[0]
        declared = re.search(r"(\d+) bytes smem", report)
        reserved = 1024 if image.target.sm >= 90 and int(shared) else 0
        assert (kernel.registers, kernel.stack_bytes) == (int(registers), int(stack))
        assert kernel.shared_bytes == int(shared) - reserved == (int(declared[1]) if declared else 0)
        assert kernel.spills == (" 0 bytes spill stores" not in report)
        assert kernel.barriers == int(re.search(r"used (\d+) barriers", report)[1])


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("cubins/*.cubin")), ids=lambda path: path.stem)
def test_names_the_true_target_whatever_the_toolkit(path):
    image = read_cubin(path.read_bytes())
    (kernel,) = image.kernels
    assert str(image.target) == path.stem.partition("-")[2]
    assert (kernel.name, kernel.shared_bytes, kernel.barriers, kernel.spill_bytes) == ("store", 64, 1, 0)
    assert [(param.offset, param.size) for param in kernel.params] == [(0, 8), (8, 4)]


def test_parameters_have_their_c_layout_also_above_4_kb():
    kernels = by_name(cubin_of(KERNELS))
    assert [(p.offset, p.size) for p in kernels["bounded"].params] == [(0, 1), (16, 16), (32, 8)]
    assert [(p.offset, p.size) for p in kernels["big"].params] == [(0, 5000), (5000, 8)]


def test_a_spill_is_known_but_not_its_size():
    kernels = by_name(cubin_of(KERNELS))
    assert (kernels["spilling"].spills, kernels["spilling"].spill_bytes) == (True, None)
    assert (kernels["stacked"].spills, kernels["stacked"].spill_bytes, kernels["stacked"].stack_bytes) == (False, 0, 80)


def test_launch_bounds_and_shapes():
    ptx = b""".version 8.0 .target sm_90 .address_size 64
        .visible .entry most() .maxntid 16, 4, 2 { ret; }
        .visible .entry exact() .reqntid 32, 2 .reqnctapercluster 2, 1, 1 { ret; }"""
    kernels = by_name(assembled(ptx)[0])
    assert (kernels["most"].max_threads, kernels["most"].required_block) == (128, None)
    assert (kernels["exact"].required_block, kernels["exact"].required_cluster) == ((32, 2, 1), (2, 1, 1))


@pytest.mark.parametrize("options", [(), ("--compile-only",)], ids=["linked", "relocatable"])
def test_variables_and_shared_memory(options):
    image = read_cubin(cubin_of(KERNELS, "sm_90", *options))
    found = {(variable.name, variable.space, variable.size) for variable in image.variables}
    assert found == {("ops::counter", "global", 4), ("ops::table", "constant", 64)}
    assert {kernel.name: kernel.shared_bytes for kernel in image.kernels}["ops::pad<float, 8>"] == 32


def test_a_cubin_cut_short_anywhere_in_its_tables_is_refused():
    cubin = (GOLDEN / "cubins/13.0-sm_90.cubin").read_bytes()
    table = int.from_bytes(cubin[40:48], "little")
    for length in range(0, table + 64, 7):
        with pytest.raises(PackageError):
            read_cubin(cubin[:length])
