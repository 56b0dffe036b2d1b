"""C, C++, Rust and Python give the driver the same launches, choose the same images, and refuse the same launches."""

import os
import random
import re
import sys
from collections import Counter

import pytest
from samples import image, kernel, package, saved

from cudaaot.contract import OPERATORS, Contract, Operation
from cudaaot.export.formats import export
from cudaaot.image import Alias, Tool
from cudaaot.signature import Type
from tests.export.native import launches
from tests.export.native.launches import Address, BitField, Enumerated
from tests.export.native.programs import WITNESS_IN_C, WITNESS_IN_RUST, cargo, compile_c, reports, rust_program

pytestmark = pytest.mark.slow

PACKAGES = ("every", "made_up")
# The driver's version, and the number and the compute capabilities of its devices.
DRIVERS = ["13050 4 90 80 89 103", "13000 4 100 87 121 75"]
TARGETS = "sm_75 sm_80 sm_86 sm_87 sm_90 sm_90a sm_100 sm_100a sm_100f sm_103 sm_120f compute_75 compute_80 compute_90a"


def made_up_images(rng):
    for number in range(24):
        for target in rng.sample(TARGETS.split(), rng.randint(1, 7)):
            if target.startswith("compute"):
                labels = {"ptx_version": rng.choice(["8.8", "9.0", "9.2", "9.9"])}
            else:
                labels = {"assembler": Tool("ptxas", rng.choice([(12, 9), (13, 0), (13, 9), (13, 1), (14, 0)]))}
            yield image(target, kernel(f"chosen{number}"), source=f"{number}.cu", **labels)
    yield image("compute_75", kernel("shaped0"), kernel("shaped1", required_block=(64, 1, 1)), source="shaped.cu")

    def expression(depth, operator=None):
        if not depth:
            return rng.choice(["p0", "p1", "p2", "p0", "p1", 3, -2])
        operator = operator or rng.choice(operators)
        return Operation(
            operator, tuple(expression(depth - 1) for _ in range(OPERATORS[operator] or rng.randint(2, 5)))
        )

    operators, long = [each for each in OPERATORS if each != "is None"], Type("long", "scalar", 8, 8, dtype="int64")
    kernels = []
    for number, operator in enumerate(operators * 2):
        value, name = expression(1 + number // len(operators), operator), f"expression{number}"
        grid = tuple(Operation("+", (Operation("%", (value, prime)), 1)) for prime in (2_000_000_011, 65_521, 65_519))
        kernels.append(kernel(name, long, long, long, aliases=(Alias(name, contract=Contract(grid=grid, block=(1,))),)))
    yield image("compute_75", *kernels, source="expressions.cu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("agreement")


@pytest.fixture(scope="module")
def paths(every, folder):
    paths = [every, saved(folder / "made_up.cudaaot", package(*made_up_images(random.Random(1)), name="made_up"))]
    for path in paths:
        export(path, "c", folder)
        export(path, "rust", folder)
    return paths


@pytest.fixture(scope="module")
def cases(paths):
    return launches.cases(paths)


def parts_of(value):
    return value if isinstance(value, dict) else {"": value}


def in_c(value):
    if isinstance(value, BitField):
        return in_c(value.value)
    if isinstance(value, Address):
        return f"(void *){value:#x}"
    if isinstance(value, float):
        return str(value)
    return f"{value + 1} - 1" if value < 0 else f"{value:d}u"


def c_main(cases, folder):
    headers = "".join((folder / f"{name}.h").read_text() for name in PACKAGES)
    declared = {name: listed.split(", ")[1:] for name, listed in re.findall(r"_status (\w+)\((.*)\);", headers)}
    lines = [*(f'#include "{name}.h"' for name in PACKAGES), "#include <string.h>", WITNESS_IN_C, "int main(void) {"]
    for case in cases:
        function = f"{case.package}_{case.function}"
        keywords = {key: "{%u, %u, %u}" % v if isinstance(v, tuple) else int(v) for key, v in case.keywords.items()}  # noqa: UP031
        given = "".join(f", .{key} = {value}" for key, value in keywords.items())
        lines.append(f"{{ {case.package}_launch it = {{.stream = witness_stream({case.device}){given}}};")
        for at, (parameter, value) in enumerate(zip(declared[function], case.native, strict=True)):
            lines.append(f"{re.sub(r'[A-Za-z0-9_]+$', '', parameter)} a{at}; memset(&a{at}, 0, sizeof a{at});")
            lines += [f"a{at}{path} = {in_c(part)};" for path, part in parts_of(value).items()]
        arguments = "".join(f", a{at}" for at in range(len(case.native)))
        lines.append(f'witness_expect("{case.sizes}"); int status = {function}(&it{arguments});')
        lines.append(f"witness_report(status, {case.package}_error()); }}")
    return "\n".join([*lines, "}\n"])


def in_rust(place, value):
    if isinstance(value, BitField):
        holder, _, field = place.rpartition(".")
        return f"{holder}.set_{field}({str(value.value).lower()});"
    if isinstance(value, Enumerated):
        return f"{place}.0 = {value:d};"
    return f"{place} = {f'{value:#x}_usize as _' if isinstance(value, Address) else str(value).lower()};"


def rust_main(cases, folder):
    lines, declared = [WITNESS_IN_RUST], {}
    for name in PACKAGES:
        for function, listed in re.findall(
            r"pub unsafe fn (\w+)\((.*)\) ->", (folder / name / "src/lib.rs").read_text()
        ):
            declared[name, function] = [parameter.partition(": ")[2] for parameter in listed.split(", ")[1:]]
    for number, case in enumerate(cases):
        given = "".join(
            f", {k}: {list(v) if isinstance(v, tuple) else str(v).lower()}" for k, v in case.keywords.items()
        )
        lines.append(f"unsafe fn case{number}() {{ use {case.package}::*;")
        lines.append(f"let it = Launch {{ stream: witness_stream({case.device}){given}, ..Default::default() }};")
        for at, (type_, value) in enumerate(zip(declared[case.package, case.function], case.native, strict=True)):
            lines.append(f"let mut a{at}: {type_} = std::mem::zeroed();")
            lines += [in_rust(f"a{at}{path}", part) for path, part in parts_of(value).items()]
        arguments = "".join(f", a{at}" for at in range(len(case.native)))
        lines.append(f'witness_expect(c"{case.sizes}".as_ptr()); report!({case.function}(&it{arguments})); }}')
    calls = "".join(f"case{number}();" for number in range(len(cases)))
    return "\n".join([*lines, f"fn main() {{ unsafe {{ {calls} }} }}"])


@pytest.fixture(scope="module")
def programs(cases, folder, witness):
    """The C++ one has the exports compiled as C++, and the C one has them checked for undefined behaviour."""
    (folder / "main.c").write_text(c_main(cases, folder))
    sources, linking = [f"{name}.c" for name in PACKAGES], [f"-L{witness}", "-lcuda", "-pthread", "-ldl"]
    compile_c("-c", "main.c", cwd=folder)
    checked = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_c(*checked, "main.o", *sources, *linking, "-o", "in_c", cwd=folder)
    compile_c("-O2", *sources, "-x", "none", "main.o", *linking, "-o", "in_c++", language="c++", cwd=folder)
    return {"c": folder / "in_c", "c++": folder / "in_c++"}


@pytest.fixture(scope="module")
def in_python(paths, witness):
    command = [sys.executable, launches.__file__, *paths]
    return {
        each: reports(*command, witness=witness, driver=each, PYTHONPATH=os.pathsep.join(sys.path)) for each in DRIVERS
    }


def essence(report):
    """Its status, the image that it loaded, the kernel's opt-ins, and if it was accepted, its maps and its launch."""
    launched = [[word for word in call if not word.startswith("stream=")] for call in report.named("cuLaunchKernel")]
    maps = [] if report.status else sorted(report.named("plain_cuTensorMapEncodeTiled"))
    return report.status, report.named("image", "cuKernelSetAttribute"), maps, launched


def assert_agree(cases, expected, found):
    for case, theirs, ours in zip(cases, expected, found, strict=True):
        assert essence(ours) == essence(theirs), (case, theirs.message, ours.message)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("language", ["c", "c++"])
def test_c_agrees_with_python(language, driver, cases, programs, in_python, witness):
    found = reports(programs[language], witness=witness, driver=driver, ASAN_OPTIONS="detect_leaks=0")
    assert_agree(cases, in_python[driver], found)


def test_rust_agrees_with_python_and_has_the_messages_of_c(cases, folder, programs, in_python, witness):
    program = rust_program(folder, rust_main(cases, folder), *PACKAGES, witness=witness)
    for driver in DRIVERS:
        found = reports(program, witness=witness, driver=driver)
        assert_agree(cases, in_python[driver], found)
        in_cpp = reports(programs["c++"], witness=witness, driver=driver)
        assert [report.message for report in found] == [report.message for report in in_cpp]


def test_the_crates_are_clean_under_clippy(paths, folder):
    for name in PACKAGES:
        cargo("clippy", "--", "-D", "warnings", cwd=folder / name)
        cargo("fmt", "--check", cwd=folder / name)


def test_the_cases_are_both_accepted_and_refused(cases, in_python):
    outcomes = {}
    text = str([report.named("cuLaunchKernel", "image") for report in in_python[DRIVERS[0]]])
    assert all(seen in text for seen in ("'image'", "cluster=", "cooperative=", "dependent=", "ffffdfff", "ffffffff"))
    for case, report in zip(cases, in_python[DRIVERS[0]], strict=True):
        outcomes.setdefault(re.sub(r"\d+$|_(float|half)_$", "", case.function.rstrip("14")), Counter())[
            report.status
        ] += 1
    for name, counts in outcomes.items():
        if counts.total() < 10:
            assert set(counts) == {0}, name
        else:
            assert counts.total() / 6 <= counts[0] < counts.total(), (name, counts)
