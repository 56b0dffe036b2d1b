"""Names from a package stay text, in generated code and in paths."""

import ast
import json
import re
from typing import get_args

import pytest
from installs import run_python
from readers import unzipped
from samples import INT, cubin_of, image, kernel, package, saved

import cudaaot
from cudaaot.export.formats import Format, export
from cudaaot.signature import Field, Param, Type

pytestmark = pytest.mark.slow

CODE = "'''\"\"\"\n\\\r\x00\x1b[2J\u2028\ud800\nprint(open('ran', 'w'))#"
PATHS = ["../../escaped", "/absolute", "..", "", "a/b\\c\n", "-rf", "x" * 5000]


def test_no_text_from_a_package_becomes_code(tmp_path):
    choice = Type(CODE, "enum", 4, 4, dtype="int32", values=((CODE, 0),))
    record = Type(CODE, "struct", 8, 4, fields=(Field(CODE, INT, 0), Field("class", choice, 4)))
    params = (Param(CODE, record, 0, 8), Param(CODE, choice, 8, 4))
    hostile = {**kernel(f"evil{CODE}"), "params": params}
    made = image("sm_90", hostile, module=CODE, variant=((CODE, CODE),))
    shadowing = image("sm_90", kernel("__getattr__"), kernel("globals"))
    export(saved(tmp_path / "k.cudaaot", package(made, shadowing)), "python", tmp_path)

    stub = (tmp_path / "demo/__init__.pyi").read_text(encoding="ascii")
    compile(stub, "stub", "exec")
    tree = ast.parse(stub)
    calls = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    assert calls == {"_t.TypedDict", "_t.TypeVar"}
    assert CODE in {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}

    script = "import json; from demo import *; print(json.dumps([globals.name, package.kernels()[0].variant]))"
    assert json.loads(run_python(script, cwd=tmp_path).stdout) == ["globals", {CODE: CODE}]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("format_", get_args(Format))
@pytest.mark.parametrize("name", PATHS, ids=lambda name: name[:12])
def test_no_name_leaves_the_output_folder(name, format_, tmp_path):
    cubin = cubin_of("__global__ void k() {}")
    images = [
        image("sm_90", kernel("k"), module=name, source=source, variant=((name, name),), content=cubin)
        for source in PATHS
    ]
    path = saved(tmp_path / "k.cudaaot", package(*images, name=name))
    folder = tmp_path / "one/two/out"
    files = export(path, format_, folder).files
    assert {each for each in tmp_path.rglob("*") if each.is_file()} == {path, *files}
    assert len(set(files)) == {"cubin": len(PATHS), "fatbin": len(PATHS), "python": 5, "c": 2, "rust": 3}.get(
        format_, 1
    )
    names = [str(each.relative_to(folder)) for each in files]
    names += unzipped(files[0].read_bytes()) if format_ == "wheel" else []
    assert all(re.fullmatch(r"(\w[\w.-]*/)*\w[\w.-]*", each, re.ASCII) for each in names)


def test_a_link_in_the_output_folder_is_not_followed(tmp_path):
    path = saved(tmp_path / "k.cudaaot", package(image("sm_90", kernel("k"))))
    outside, folder = tmp_path / "outside", tmp_path / "out"
    outside.mkdir()
    folder.mkdir()
    (folder / "demo").symlink_to(outside)
    (folder / "m.k.sm_90.cubin").symlink_to(outside / "file")
    with pytest.raises(cudaaot.BuildError, match="is a link"):
        export(path, "python", folder)
    export(path, "cubin", folder)
    assert not list(outside.iterdir())


def test_deeply_nested_types_give_a_small_stub(tmp_path):
    type_ = INT
    for _ in range(90):
        type_ = Type("nested", "array", 8, 4, element=type_, count=8)
    export(saved(tmp_path / "k.cudaaot", package(image("sm_90", kernel("k", type_)))), "python", tmp_path)
    assert (tmp_path / "demo/__init__.pyi").stat().st_size < 20_000


def test_anonymous_members_that_multiply_are_refused(tmp_path):
    shared = Type("", "struct", 4, 4, fields=(Field("x" * 100_000, INT, 0),))
    structs = [Type(f"s{number}", "struct", 4, 4, fields=(Field("", shared, 0),)) for number in range(100)]
    with pytest.raises(cudaaot.PackageError, match="anonymous members"):
        export(saved(tmp_path / "k.cudaaot", package(image("sm_90", kernel("k", *structs)))), "python", tmp_path)


@pytest.mark.parametrize("format_", get_args(Format))
def test_nothing_is_exported_from_a_damaged_package(format_, odd_names, tmp_path):
    data = bytearray(odd_names.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    with pytest.raises(cudaaot.PackageError, match="damaged"):
        export(saved(tmp_path / "k.cudaaot", data), format_, tmp_path / "out")
    assert not (tmp_path / "out").exists()
