"""The generated files: their names and declarations, what is refused, and that a package's text stays text."""

import random
import re
from dataclasses import replace

import pytest
from installs import run
from projects import ROOT
from samples import FLOAT, INT, image, kernel, package, pointer, saved

import cudaaot
from cudaaot.contract import ArrayRule, Contract, Operation
from cudaaot.export.formats import export
from cudaaot.image import Alias
from cudaaot.signature import Field, Param, Type
from cudaaot.targets import Target
from tests.export.native.programs import COMPILERS, WITNESS_IN_C, cargo, compile_c, reports

CODE = '*/ ??/\n#error ran\n"); ran(); ("\\ `}{0} {9999} %s%n \x00\x1b\u202e\ud800 /* ??/'
WORDS = """
    class int restrict self Self crate fn match gen errno linux unix stdin min N I EOF NULL bool true size_t uint8_t
    u8 f32 launch error status ok no_driver float16 tensor_map Launch Error Status Result Default None Ok Some core std
    demo_launch demo_Mode a0 kernel0 run v c _pad0 _made0 _x x x_ x_length é é 1 new clone default foo l
"""


def exported(tmp_path, format_, *images, name="demo", targets=()):
    return export(saved(tmp_path / "k.cudaaot", package(*images, name=name)), format_, tmp_path, targets).files


def struct(name, *fields, size=None, kind="struct"):
    return Type(name, kind, size or max(field.offset + field.type.size for field in fields), 4, fields=fields)


def with_params(name, params, **figures):
    listed = tuple(Param(each, type_, 0, type_.size) for each, type_ in params)
    return {**kernel(name, symbol=name, **figures), "params": listed}


def assert_compiles(tmp_path, *images):
    exported(tmp_path, "c", *images)
    exported(tmp_path, "rust", *images)
    headers = "".join(f"#include <{name}.h>\n" for name in ("complex", "errno", "math", "stdio", "sys/stat", "termios"))
    (tmp_path / "user.c").write_text(f'{headers}#define N 4\n#define min(a, b) 0\n#include "demo.h"\nint n = N;\n')
    for language in COMPILERS:
        compile_c("-c", "demo.c", "user.c", language=language, cwd=tmp_path)
    compile_c("-std=gnu2x", "-fsyntax-only", "demo.c", "user.c", cwd=tmp_path)
    cargo("clippy", "--", "-D", "warnings", cwd=tmp_path / "demo")


@pytest.mark.slow
def test_no_name_or_text_from_a_package_becomes_code(tmp_path, witness):
    words = [*WORDS.split(), CODE]
    mode = Type("Mode", "enum", 4, 4, dtype="int32", values=tuple((word, at) for at, word in enumerate(words)))
    record = struct("Record", *(Field(word, mode, 4 * at) for at, word in enumerate(words)))
    bits = struct("Bits", *(Field(word, INT, at, bits=3, bit_offset=1) for at, word in enumerate(words)))
    kernels = [with_params("all", [(word, INT) for word in words]), kernel("Mode_class", record, bits)]
    for word in dict.fromkeys(words):
        alias = Alias(word, constants=((word, 1), (CODE, -(2**63))))
        enum = replace(mode, name=word, values=(("launch", 1), (word, 2)))
        kernels.append(
            kernel(word, struct(word, Field(word, INT, 0)), enum, symbol=f"k{len(kernels)}", aliases=(alias,))
        )
    contract = Contract(arrays=(ArrayRule(CODE, length=Operation("+", (CODE * 2, 1))),), grid=(1,), block=(1,))
    alias = Alias(f"evil{CODE}", ((CODE, CODE),), contract=contract)
    evil = with_params(alias.name, [(CODE, pointer(FLOAT)), (CODE * 2, INT)], aliases=(alias,))
    assert_compiles(tmp_path, image("sm_90", *kernels, {**evil, "symbol": '??/"\\n1%s'}, module=CODE))

    header = (tmp_path / "demo.h").read_text(encoding="ascii")
    functions = re.findall(r"^demo_status (\w+)\(", header, re.MULTILINE)
    assert {"demo_launch_", "demo_error_", "demo_status_", "demo_ok_", "demo_match", "demo_run"} <= set(functions)
    assert "    demo_Mode errno_;\n" in header and "    demo_Mode min;\n" in header and "    demo_Mode N;\n" in header
    in_rust = re.findall(r"pub unsafe fn (\w+)\(", (tmp_path / "demo/src/lib.rs").read_text(encoding="ascii"))
    assert {"launch", "error", "match_", "Launch_"} <= set(in_rust)

    (name,) = (function for function in functions if "evil" in function)
    calls = "".join(f"witness_report({name}(0, (float *)4, {n}, 7), demo_error());" for n in (7, 8))
    (tmp_path / "main.c").write_text(f'#include "demo.h"\n{WITNESS_IN_C}\nint main(void) {{ {calls} }}\n')
    compile_c("main.c", "demo.c", f"-L{witness}", "-lcuda", "-pthread", "-ldl", cwd=tmp_path)
    refused, accepted = reports(tmp_path / "a.out", witness=witness)
    assert '"); ran(); ("\\ `)(0) (9999) %s%n' in refused.message and " = 8, but got 7" in refused.message
    assert 'symbol=??/"\\n1%s' in accepted.named("cuLaunchKernel")[0]


@pytest.mark.slow
def test_any_layout_is_declared_with_its_size_and_offsets(tmp_path):
    """Even one that no compiler would give, with members that overlap, are misaligned or lie outside."""
    rng = random.Random(2)
    double, flag = Type("double", "scalar", 8, 8, dtype="float64"), Type("bool", "scalar", 1, 1, dtype="bool")
    types = [INT, double, flag, pointer(FLOAT), Type("void", "void", 0), Type("3 bytes", "untyped", 3)]
    types.append(Type("E", "enum", 8, 8, dtype="int64", values=(("least", -(2**63)), ("beyond", 2**70))))
    for number in range(150):
        inner, size = rng.choice(types), rng.choice([1, 4, 16, 24, 64, 200])
        fields = [
            Field(
                rng.choice(["", "a", "b", f"f{at}"]),
                rng.choice(types),
                rng.choice([0, 4 * at, 8 * at, rng.randrange(size)]),
            )
            for at in range(rng.randint(0, 4))
        ]
        fields += [
            Field(f"bits{at}", rng.choice(types[:3]), rng.randrange(size), rng.randint(1, 33), rng.randrange(9))
            for at in range(rng.choice([0, 0, 3]))
        ]
        name, count = rng.choice([f"T{number}", "Same", "(unnamed struct)"]), rng.randint(0, 3)
        record = struct(name, *fields, size=size, kind=rng.choice(["struct", "struct", "union"]))
        array = Type("array", "array", count * inner.size, element=inner, count=rng.choice([count, count, 9]))
        types.append(rng.choice([record, record, record, array, pointer(replace(inner, const=count > 1))]))
    assert_compiles(tmp_path, image("sm_90", *(kernel(f"k{at}", each) for at, each in enumerate(types))))


@pytest.mark.slow
def test_a_package_with_no_kernel_compiles(tmp_path):
    assert_compiles(tmp_path, image("sm_90"))


@pytest.mark.slow
def test_an_image_is_embedded_whole_and_every_other_symbol_is_private(tmp_path):
    content = random.Random(3).randbytes(1 << 20) + b"??/??)\\\n\x001"
    exported(tmp_path, "c", image("sm_90", kernel("k", symbol="k"), content=content))
    compile_c("-c", "demo.c", cwd=tmp_path)
    assert content + b"\0" in (tmp_path / "demo.o").read_bytes()
    assert re.findall(r" (\w+)\n", run("nm", "-g", "--defined-only", "demo.o", cwd=tmp_path).stdout) == [
        "demo_error",
        "demo_k",
    ]


@pytest.mark.slow
def test_the_manuals_function_is_what_its_contract_gives(every, tmp_path):
    header, _ = export(every, "c", tmp_path).files
    declared = re.search(r"demo_status demo_rmsnorm.*?;", (ROOT / "docs/c-and-rust.md").read_text(), re.DOTALL)[0]
    assert " ".join(declared.replace("demo_", "every_").split()) in header.read_text()
    assert "#define every_views_WIDTH (4)" in header.read_text()
    assert "every_views_ARCH" not in header.read_text()  # it differs between targets
    assert "    const every_Node *next;\n    const float *const *rows;\n    float *tiles;\n" in header.read_text()


@pytest.mark.parametrize("format_", ["c", "rust"])
def test_a_kernel_that_differs_between_targets_is_refused_by_name(format_, tmp_path):
    def images(target, second):
        kernels = [
            kernel("same", INT),
            kernel("shifted", INT, struct("S", Field("a", INT, second), size=8), symbol="s"),
        ]
        return image(target, *kernels)

    both = images("sm_80", 0), images("sm_90", 4)
    with pytest.raises(cudaaot.BuildError, match=r":\n  shifted: sm_80 and sm_90 differ, from p1 on\n.*--target"):
        exported(tmp_path, format_, *both)
    assert [each.name for each in tmp_path.iterdir()] == ["k.cudaaot"]
    assert exported(tmp_path, format_, *both, targets=[Target(90)])


def test_a_plain_tensor_map_needs_a_dtype(tmp_path):
    alias = Alias("tiles", contract=Contract(arrays=(ArrayRule("p0", box=(8, 16)),)))
    tiles = kernel("tiles", Type("CUtensorMap", "tensor_map", 128, 64), aliases=(alias,))
    with pytest.raises(cudaaot.BuildError, match=r"tiles: p0 is a tensor map.*give it a dtype"):
        exported(tmp_path, "c", image("sm_90", tiles))


@pytest.mark.parametrize(("format_", "own"), [("c", "demo.c"), ("c", "demo.h"), ("rust", "demo/Cargo.toml")])
def test_an_export_replaces_an_earlier_one_but_no_other_file(format_, own, tmp_path):
    exported(tmp_path, format_, image("sm_90", kernel("first")))
    files = exported(tmp_path, format_, image("sm_90", kernel("second")))
    (tmp_path / own).write_text("mine")
    before = [file.read_bytes() for file in files]
    assert b"second" in b"".join(before)
    with pytest.raises(cudaaot.BuildError, match="was not made by cudaaot"):
        exported(tmp_path, format_, image("sm_90", kernel("third")))
    assert [file.read_bytes() for file in files] == before


def test_a_link_in_the_crates_place_is_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "demo").symlink_to(tmp_path / "outside")
    with pytest.raises(cudaaot.BuildError, match="is a link"):
        exported(tmp_path, "rust", image("sm_90", kernel("k")))


def test_a_packages_name_suits_the_language(tmp_path):
    made = image("sm_90", kernel("k"))
    assert exported(tmp_path, "rust", made, name="Core")[0] == tmp_path / "core_/Cargo.toml"
    assert 'version = "1.0.0"' in (tmp_path / "core_/Cargo.toml").read_text()
    assert exported(tmp_path, "c", made, name="my-kernels")[0] == tmp_path / "my_kernels.h"
    with pytest.raises(cudaaot.BuildError, match="system header"):
        exported(tmp_path, "c", made, name="math")
