"""The names and schemas of PyTorch's operators, and the key for its caches. test_pytorch.py runs this."""

import pytest
import torch

import cudaaot
from cudaaot import Array, OpStream
from cudaaot.ops.pytorch import fingerprints

X = torch.empty(3, device="meta")


def define(module, signature="(x: Array, *, stream: OpStream) -> Array", shape="3", function="f", **keywords):
    names = {"Array": Array, "OpStream": OpStream, "__name__": module}
    exec(f"def {function}{signature}: return stream.empty({shape}, 'int8')", names)
    return cudaaot.op(names[function], **keywords)


@pytest.mark.parametrize(
    ("signature", "schema"),
    [
        (
            "(x: Array, /, b: Array | None = None, n: int = -1, *, s: str = 'a b', t: bool, stream: OpStream) -> None",
            '(Tensor x, Tensor? b=None, SymInt n=-1, *, str s="a b", bool t) -> ()',
        ),
        (
            "(x: Array, eps: float | None = 0.25, *, stream: OpStream) -> tuple[Array, Array | None]",
            "(Tensor x, float? eps=0.25) -> (Tensor, Tensor?)",
        ),
        (
            "(x: Array, a: int = 1, b: float = -1e999, c: int = 2, *, é: str = '\"', stream: OpStream) -> Array",
            "(Tensor x, SymInt a, float b, SymInt c=2, *, str u00e9) -> Tensor",
        ),
    ],
)
def test_the_schema_is_the_annotations(signature, schema):
    define("schemas.of.things", signature)
    assert str(torch.ops.schemas.f.default._schema) == f"schemas::f{schema}"


def test_each_kind_of_parameter_reaches_the_body_compiled_too():
    signature = "(x: Array, /, n: int = 2, *, é: str = 'é\\n', y: Array | None = None, stream: OpStream) -> Array"
    f = define("3rd-party", signature, "(n, len(é), y.size if y else 0)", mutates=["y"])
    assert "Tensor(a3!)? y=None" in str(torch.ops._3rd_party.f.default._schema)
    for call in (f, torch.compile(f, fullgraph=True, backend="aot_eager")):
        assert [call(X).shape, call(X, 5, y=X.clone(), é="").shape] == [(2, 2, 0), (5, 0, 3)]
        with pytest.raises(Exception, match=r"takes no stream=|Unsupported"):
            call(X, stream=1)


def test_an_operator_needs_one_tensor():
    define("nothing", "(x: Array | None, *, stream: OpStream) -> Array")
    with pytest.raises(cudaaot.ArgumentError, match="f needs a tensor, but got only None"):
        torch.ops.nothing.f(None)


@pytest.mark.parametrize("name", ["f", "a::b::c", "a::b.c", "a::b(Tensor x) -> ()", "é::b", "a::b\n", "", 1])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(cudaaot.ArgumentError, match=r'f: name needs .* "library::op"'):
        define("wrong", name=name)


def test_a_clash_raises_and_changes_nothing():
    define("clashes.a")
    with pytest.raises(cudaaot.ArgumentError, match=r"clashes\.b\.f would be .* clashes::f, but clashes\.a\.f has"):
        define("clashes.b", shape="4")
    with pytest.raises(cudaaot.ArgumentError, match=r"clashes\.a\.g would be"):
        define("clashes.a", function="g", name="clashes::f")
    with pytest.raises(cudaaot.ArgumentError, match="aten::add, but another library has"):
        define("clashes", name="aten::add")
    assert torch.ops.clashes.f(X).shape == (3,)


def test_defining_again_replaces_the_operator_and_the_earlier_function_keeps_its_body():
    first, held = define("__main__"), torch.ops.__main__.f.default
    compiled = torch.compile(lambda x: first(x).size(0) * 10 + torch.ops.__main__.f(x).size(0), backend="eager")
    assert compiled(X) == 33
    define("__mp_main__", shape="4")
    assert (compiled(X), first(X).shape, held(X).shape) == (34, (3,), (4,))
    define("__main__", "(x: Array, n: int = 5, *, stream: OpStream) -> Array", "n")
    assert (compiled(X), torch.ops.__main__.f(X, 6).shape) == (35, (6,))
    with pytest.raises(cudaaot.StateError, match="defined again with another signature"):
        held(X)


def test_a_gradient_that_is_defined_again_serves_only_later_calls():
    @cudaaot.op
    def like(x: Array, *, stream: OpStream) -> Array:
        return stream.empty_like(x)

    seen, x = [], X.clone().requires_grad_()
    like.gradient(lambda x: seen.append("first") or {"x": x})
    earlier = like(x)
    like.gradient(lambda result: seen.append("second") or {"x": result})
    for out in (earlier, like(x)):
        out.backward(X)
    assert seen == ["first", "second"]


SOURCE = """
import functools, types
WIDTH, UNUSED = 1, 1
settings = types.SimpleNamespace(tile=1, unused=1)
class Tiles:
    def count(self): return 1
tiles = Tiles()
@functools.cache
def helper(n=1): return [each + WIDTH for each in range(n)]
def make(captured=1):
    return lambda: (helper(), settings.tile, tiles.count(), captured, {"a", "b"}, root)
root = make()
"""


def fingerprint(source):
    exec(source, names := {"__name__": "library"})
    return fingerprints.of({"f": names["root"]})


def test_the_cache_key_follows_what_a_function_names():
    edits = ["WIDTH, UNUSED = 1", "tile=1", "return 1", "n=1", "captured=1"]
    keys = {fingerprint(SOURCE.replace(edit, edit[:-1] + "2")) for edit in edits}
    assert len(keys - {fingerprint(SOURCE)}) == len(edits)
    assert fingerprint("# moved\n" + SOURCE.replace("unused=1", "unused=2")) == fingerprint(SOURCE)
