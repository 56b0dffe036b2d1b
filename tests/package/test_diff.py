from dataclasses import replace

import pytest
from samples import FLOAT, INT, cubin_of, image, kernel, package, pointer, ptx_of, saved

from cudaaot.package.contents import open_contents
from cudaaot.package.diff import compare
from cudaaot.signature import Field, Mdspan, Type


@pytest.fixture
def changes(tmp_path):
    def between(old, new):
        old, new = (side if isinstance(side, bytes) else package(*side) for side in (old, new))
        with open_contents(saved(tmp_path / "old", old)) as a, open_contents(saved(tmp_path / "new", new)) as b:
            return [
                (c.kernel and c.kernel.label, c.what, c.target and str(c.target), c.breaking) for c in compare(a, b)
            ]

    return between


def on(targets, *kernels, **labels):
    return [image(target, *kernels, **labels) for target in targets.split()]


def struct(*types):
    return Type("S", "struct", 8, 4, fields=tuple(Field(f"f{at}", type_, 4 * at) for at, type_ in enumerate(types)))


def named(*names):
    return Type("S", "struct", 8, 4, fields=tuple(Field(name, FLOAT, 4 * at) for at, name in enumerate(names)))


def tensor_map(columns, swizzle):
    box = Type("box", "array", 4 * columns, element=FLOAT, count=columns)
    return Type("Map", "tensor_map", 128, 64, element=box, swizzle=swizzle)


def mdspan(element=FLOAT, layout="right", extent=4):
    view = Mdspan(layout, pointer(element), 0, INT, (extent,), ())
    return Type("Row", "struct", 8, 8, fields=(Field("data", pointer(element), 0),), mdspan=view)


def enum(*names):
    return Type("E", "enum", 4, 4, dtype="int32", values=tuple((name, at) for at, name in enumerate(names)))


def test_moving_a_kernel_to_another_file_or_module_changes_nothing(changes):
    assert changes(on("sm_80", kernel("k", INT)), on("sm_80", kernel("k", INT), module="b", source="b.cu")) == []


def test_a_removed_kernel_breaks_and_an_added_one_does_not(changes):
    assert changes(on("sm_80", kernel("a")), on("sm_80", kernel("b"))) == [
        ("a", "removed", None, True),
        ("b", "added", None, False),
    ]


def test_a_dropped_target_is_one_change_but_a_kernel_that_vanishes_from_one_breaks(changes):
    old = on("sm_80 sm_90", kernel("a"), kernel("b"))
    assert changes(old, on("sm_90", kernel("a"), kernel("b"))) == [(None, "removed", "sm_80", False)]
    assert changes(old, on("sm_80", kernel("a")) + old[1:]) == [("b", "removed", "sm_80", True)]


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ((INT,), (FLOAT,), True),
        ((INT,), (INT, INT), True),
        ((pointer(replace(FLOAT, const=True)),), (pointer(FLOAT),), True),
        ((struct(INT, FLOAT),), (struct(FLOAT, INT),), True),
        ((enum("a", "b"),), (enum("b", "a"),), True),
        ((enum("a", "b"),), (enum("a"),), True),
        ((tensor_map(8, 32),), (tensor_map(4, 32),), True),
        ((tensor_map(8, 32),), (tensor_map(8, 64),), True),
        ((pointer(struct(INT, FLOAT)),), (pointer(struct(FLOAT, INT)),), True),
        ((pointer(named("x", "y")),), (pointer(named("y", "x")),), True),
        ((mdspan(),), (mdspan(extent=8),), True),
        ((mdspan(),), (mdspan(layout="left"),), True),
        ((mdspan(),), (mdspan(INT),), True),
        ((INT,), (replace(INT, name="int32_t"),), False),
        ((INT,), (replace(INT, name="const int", const=True),), False),
    ],
)
def test_a_signature_breaks_if_it_takes_other_arguments(changes, old, new, breaking):
    sides = (on("sm_80 sm_90", kernel("k", *types)) for types in (old, new))
    assert changes(*sides) == [("k", "signature", None, breaking)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (pointer(named()), pointer(named("x", "y"))),
        (pointer(named("x", "y")), pointer(named("x", "height"))),
        (replace(mdspan(), mdspan=None), mdspan()),
        (struct(enum("a")), struct(replace(enum("a"), dtype="uint32"))),
        (pointer(Type("function", "void", 0)), pointer(Type("function", "function", 0))),
    ],
)
def test_what_only_one_side_records_is_no_change(changes, old, new):
    assert changes(on("sm_80", kernel("k", old)), on("sm_80", kernel("k", new))) == []


def test_a_new_enumerator_is_no_change(changes):
    assert changes(on("sm_80", kernel("k", enum("a"))), on("sm_80", kernel("k", enum("a", "b")))) == []


@pytest.mark.parametrize(("names", "breaking"), [(("p1", "p0"), True), (("p0", "count"), False)])
def test_swapping_two_parameters_breaks_and_renaming_one_does_not(changes, names, breaking):
    old = kernel("k", INT, INT)
    new = old | {"params": tuple(replace(each, name=name) for each, name in zip(old["params"], names, strict=True))}
    assert changes(on("sm_80", old), on("sm_80", new)) == [("k", "signature", None, breaking)]


def test_a_package_and_a_binary_pair_their_overloads_by_symbol(changes):
    source = "__global__ void k(int* a) {}\n__global__ void k(float* b) {}"
    typed = [kernel("k", pointer(each), symbol=symbol) for each, symbol in ((INT, "_Z1kPi"), (FLOAT, "_Z1kPf"))]
    assert {what for kernel_, what, *_ in changes(on("sm_90", *typed), cubin_of(source)) if kernel_} & {
        "added",
        "removed",
    } == set()


def test_overloads_are_paired_by_their_parameters(changes):
    old, new = on("sm_80", kernel("k", INT), kernel("k", FLOAT)), on("sm_80", kernel("k", FLOAT))
    assert changes(old, new) == [("k(int)", "removed", None, True)]


@pytest.mark.parametrize(("old", "new", "breaking"), [(0, 8, True), (8, 16, True), (16, 8, False), (8, 0, False)])
def test_only_more_spilling_breaks(changes, old, new, breaking):
    sides = (on("sm_80", kernel("k", spill_bytes=spilled)) for spilled in (old, new))
    assert changes(*sides) == [("k", "spill_bytes", "sm_80", breaking)]


def test_a_new_kernel_that_spills_breaks(changes):
    assert ("b", "spill_bytes", "sm_80", True) in changes(on("sm_80"), on("sm_80", kernel("b", spill_bytes=4)))


def test_other_resources_are_reported_and_do_not_break(changes):
    sides = (on("sm_80", kernel("k", registers=n, shared_bytes=n)) for n in (16, 32))
    assert changes(*sides) == [("k", "registers", "sm_80", False), ("k", "shared_bytes", "sm_80", False)]


def test_bare_cubins_are_compared_by_the_types_in_their_symbols(changes):
    old, new = (cubin_of(f"__global__ void k({type_}*) {{}}") for type_ in ("int", "float"))
    assert changes(old, new) == [("k", "signature", None, True)]


CODE = """
__constant__ int table[2] = {1, 2};
__global__ void first(int* x) { if (*x) *x = 1111; }
__global__ void second(int* x) { while (x[*x]) *x += table[*x]; }
"""


def compiled(source, target, *options):
    return ptx_of(source, target, *options) if "compute" in target else cubin_of(source, target, *options)


@pytest.mark.parametrize("target", ["sm_80", "sm_100", "compute_80"])
def test_code_that_changes_and_keeps_its_size_is_a_change_of_that_kernel_alone(changes, target):
    old = compiled(CODE, target)
    assert changes(old, compiled(CODE.replace("1111", "2222"), target)) == [("first", "code", target, False)]
    assert changes(old, compiled("__global__ void more() {}" + CODE, target)) == [("more", "added", None, False)]


@pytest.mark.parametrize("target", ["sm_80", "compute_80"])
def test_a_variables_initial_value_is_part_of_the_code(changes, target):
    found = changes(compiled(CODE, target), compiled(CODE.replace("{1, 2}", "{1, 3}"), target))
    assert ("second", "code", target, False) in found


def test_line_information_is_not_code(changes):
    assert changes(*(compiled(lines + CODE, "compute_80", "-lineinfo") for lines in ("", "\n\n"))) == []


def test_an_enum_whose_sign_an_older_package_lacks_is_the_same(changes):
    old, new = (Type("E", "enum", 4, 4, dtype=dtype) for dtype in ("int32", "uint32"))
    assert changes(on("sm_80", kernel("k", old)), on("sm_80", kernel("k", new))) == []
