from dataclasses import replace

import pytest
from samples import FLOAT, INT, pointer

from cudaaot.contract import ArrayRule, Contract, Operation
from cudaaot.package.diff.contracts import is_compatible
from cudaaot.signature import Param, Type

TYPES = (pointer(FLOAT), pointer(FLOAT), pointer(Type("void", "void", 0)), INT, INT)
X = ArrayRule("x", shape=("rows", "d"), strides=("pitch", 1), align="ALIGN")
OUT = ArrayRule("out", shape=("rows", "d"))
RAW = ArrayRule("raw", length="d", dtype="float16", optional=True, written=False)
EVEN = Operation("==", (Operation("%", ("d", 2)), 0))
OLD = Contract((X, OUT, RAW), (EVEN,), (("ALIGN", 16),), grid=("rows",), block=(128,))


def params(names="x out raw d pitch"):
    return [Param(name, type_, 0, type_.size) for name, type_ in zip(names.split(), TYPES, strict=True)]


def rules(x=X, out=OUT, raw=RAW, **others):
    return replace(OLD, arrays=tuple(filter(None, (x, out, raw))), **others)


LOOSER = {
    "no requires": rules(requires=()),
    "no align": rules(x=replace(X, align=None), values=()),
    "no length": rules(raw=replace(RAW, length=None)),
    "no dtype for void*": rules(raw=replace(RAW, dtype=None)),
    "no shape": rules(out=replace(OUT, shape=None)),
    "no rule": rules(out=None),
    "optional": rules(out=replace(OUT, optional=True)),
    "only read": rules(out=replace(OUT, written=False)),
    "any axis": rules(out=replace(OUT, shape=("_any", "d"))),
    "any stride": rules(x=replace(X, strides=("pitch", "_any"))),
    "a size from another array": rules(x=replace(X, shape=("_any", "d"))),
    "a renamed size": rules(x=replace(X, shape=("n", "d")), out=replace(OUT, shape=("n", "d")), grid=("n",)),
    "a number for a constant": rules(x=replace(X, align=16), values=()),
    "a grid in full": rules(grid=("rows", 1, 1)),
}
BREAKING = {
    "no contract, and so no grid": None,
    "no block": rules(block=None),
    "another block": rules(block=(256,)),
    "a new keyword": rules(shared_bytes=0),
    "a new requires": rules(requires=(EVEN, Operation(">", ("d", 0)))),
    "another value of a constant": rules(values=(("ALIGN", 32),)),
    "a new align": rules(out=replace(OUT, align=16)),
    "no longer optional": rules(raw=replace(RAW, optional=False)),
    "written": rules(raw=replace(RAW, written=True)),
    "no rule, and so written": rules(raw=None),
    "swapped axes": rules(out=replace(OUT, shape=("d", "rows"))),
    "a starred axis": rules(out=replace(OUT, starred=0)),
    "no strides, and so dense": rules(x=replace(X, strides=None)),
    "no source for ...": rules(x=replace(X, strides=("_any", 1))),
    "new strides": rules(out=replace(OUT, strides=("pitch", 1))),
}


@pytest.mark.parametrize("change", LOOSER)
def test_a_contract_that_accepts_as_much_is_compatible(change):
    assert is_compatible(OLD, params(), LOOSER[change], params())


@pytest.mark.parametrize("change", BREAKING)
def test_one_that_refuses_or_changes_a_launch_is_not(change):
    assert not is_compatible(OLD, params(), BREAKING[change], params())


@pytest.mark.parametrize("change", ["no requires", "no shape", "no rule", "optional", "any axis", "any stride"])
def test_to_undo_a_loosening_breaks(change):
    assert not is_compatible(LOOSER[change], params(), OLD, params())


def test_a_new_contract_breaks_and_one_of_checks_alone_may_go():
    checks = Contract((ArrayRule("x", length="d"),), (EVEN,))
    assert not is_compatible(None, params(), checks, params())
    assert is_compatible(checks, params(), None, params())


def test_a_dtype_that_stands_in_for_the_pointees_must_stay():
    assert not is_compatible(Contract((ArrayRule("x", dtype="int32"),)), params(), None, params())


def test_parameters_may_be_renamed():
    old, new = (Contract((ArrayRule(x, shape=(d,)),), grid=(d,)) for x, d in (("x", "d"), ("in", "n")))
    assert is_compatible(old, params(), new, params("in out raw n pitch"))


def test_a_stride_from_another_array_may_have_another_value():
    first, second = ArrayRule("x", strides=("pitch", 1)), ArrayRule("out", strides=("pitch", 1))
    new = Contract((replace(first, strides=("_any", 1)), second))
    assert not is_compatible(Contract((first, second)), params(), new, params())
