import sys
from dataclasses import replace

import pytest
from samples import FLOAT, INT, cubin_of, image, kernel, package, pointer

from cudaaot.contract import Contract
from cudaaot.errors import KernelLookupError
from cudaaot.image import Alias, Variable
from cudaaot.package import index
from cudaaot.package.bare import open_package
from cudaaot.package.lookup import all_kernels, find_kernel, find_kernels, find_variable
from cudaaot.package.reader import PackageFile


def reduce(type_, block):
    variant = (("BLOCK", str(block)), ("T", type_))
    return kernel(f"reduce<{type_}, {block}u>", aliases=(Alias(f"reduce<{type_},{block}>", variant),))


def variable(name):
    return (Variable(name, name, "global", 4),)


REDUCTIONS = [reduce(type_, block) for type_ in ("float", "unsigned int") for block in (128, 1280)]
IMAGES = [
    image("sm_80", kernel("ops::fill"), kernel("ops::pad<float, 8>"), kernel("ops::copy"), kernel("copy")),
    image("sm_80", kernel("a::twin"), kernel("b::twin"), source="twins.cu", variables=variable("a::count")),
    image("sm_80", kernel("scale", pointer(FLOAT)), kernel("scale", pointer(INT), INT), source="overloads.cu"),
    image("sm_80", kernel("step"), source="ops/one.cu", variables=variable("state")),
    image("sm_80", kernel("step"), source="ops/two.cu", variables=variable("state")),
    image("sm_80", kernel("step"), module="other"),
    image("sm_80", kernel("gemm", INT), module="ampere"),
    image("sm_90a", kernel("impl<int>", FLOAT, aliases=(Alias("gemm"),)), module="hopper"),
    *(image(target, *REDUCTIONS, module="reduce") for target in ("sm_80", "sm_90")),
    *(image("sm_80", kernel("tiled"), module="tiled", variant=(("FAST", fast),)) for fast in ("true", "false")),
    image("sm_80", kernel("tiled"), module="plain"),
]


@pytest.fixture(params=["by scanning", "by tables"])
def archive(request, monkeypatch):
    for scans in ("_ROW_SCANS", "_METADATA_SCANS"):
        monkeypatch.setattr(index, scans, 1000 if request.param == "by scanning" else 0)
    return PackageFile(package(*IMAGES))


def places(match):
    return [(each.module, each.source, each.variant, str(each.target), info.symbol) for each, info in match.holders]


def failure(find, *arguments):
    with pytest.raises(KernelLookupError) as caught:
        find(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("query", "keywords", "name"),
    [
        ("fill", {}, "ops::fill"),
        ("ops::fill", {}, "ops::fill"),
        (" ::ops :: fill ", {}, "ops::fill"),
        ("copy", {}, "copy"),
        ("pad", {}, "ops::pad<float, 8>"),
        ("pad<float,8>", {}, "ops::pad<float, 8>"),
        ("ops::pad < float , 8 >", {}, "ops::pad<float, 8>"),
        ("reduce<float, 128>", {}, "reduce<float, 128u>"),
        ("reduce", {"T": "unsigned  int", "BLOCK": 128}, "reduce<unsigned int, 128u>"),
        ("impl", {}, "impl<int>"),
    ],
)
def test_spellings_of_a_name(archive, query, keywords, name):
    assert {info.name for _, info in find_kernel(archive, query, keywords).holders} == {name}


def test_namesakes_with_disjoint_targets_are_one_kernel(archive):
    assert [each.module for each, _ in find_kernel(archive, "gemm").holders] == ["ampere", "hopper"]


def test_all_the_variants_of_a_name(archive):
    found = [dict(match.variant)["BLOCK"] for match in find_kernels(archive, "reduce", {"T": "float"})]
    assert found == ["128", "1280"]


def test_one_variant_among_hundreds():
    archive = PackageFile(package(image("sm_80", *(reduce("float", block) for block in range(300)))))
    assert find_kernel(archive, "reduce", {"T": "float", "BLOCK": 1}).name == "reduce<float, 1u>"
    assert find_kernel(archive, "reduce<float,299>").variant == (("BLOCK", "299"), ("T", "float"))
    assert len(find_kernels(archive, "reduce")) == 300


def test_each_variant_joins_its_namesake_in_a_module_for_other_targets():
    archive = PackageFile(package(*(image(target, *REDUCTIONS, module=target) for target in ("sm_80", "sm_90"))))
    assert [len(match.holders) for match in find_kernels(archive, "reduce")] == [2] * 4


def test_a_boolean_keyword(archive):
    assert find_kernel(archive, "tiled", {"FAST": False}).holders[0][0].variant == (("FAST", "false"),)


@pytest.mark.parametrize("query", ["scale(int*,int)", "scale(int * p0, int p1)", "m/overloads.cu/scale(int*, int)"])
def test_an_overload_is_found_by_its_parameters(archive, query):
    assert len(find_kernel(archive, query).holders[0][1].params) == 2


@pytest.mark.parametrize(
    ("query", "keywords", "listed"),
    [
        ("twin", {}, ["a::twin", "b::twin"]),
        ("scale", {}, ["scale(float*)", "scale(int*, int)"]),
        ("step", {}, ["m/ops/one.cu/step", "m/ops/two.cu/step", "other/step"]),
        ("tiled", {}, ["plain/tiled", "tiled  (FAST=false)", "tiled  (FAST=true)"]),
        (
            "reduce",
            {"T": "float"},
            ["reduce<float, 1280u>  (BLOCK=1280, T=float)", "reduce<float, 128u>  (BLOCK=128, T=float)"],
        ),
    ],
)
def test_an_ambiguous_name_lists_a_spelling_for_each_match(archive, query, keywords, listed):
    assert sorted(failure(find_kernel, archive, query, keywords).split("\n  ")[1:]) == listed


def test_each_kernels_spelling_finds_it_and_no_other(archive):
    kernels = all_kernels(archive)
    assert len(kernels) == 19
    for match in kernels:
        assert places(find_kernel(archive, match.spelling, dict(match.variant))) == places(match)


@pytest.mark.parametrize(
    ("query", "keywords", "hint"),
    [
        ("fil", {}, 'demo has no kernel "fil"; did you mean "fill"?'),
        ("reduce", {"T": "double"}, "with T=double; it has:\n  reduce<float,128"),
        ("scale(double*)", {}, "it has:\n  m/overloads.cu/scale(float*)"),
        ("wrong/fill", {}, "it has:\n  m/k.cu/ops::fill()"),
        ("", {}, "it has:\n  copy\n  fill"),
    ],
)
def test_an_unknown_name_shows_what_there_is(archive, query, keywords, hint):
    assert hint in failure(find_kernel, archive, query, keywords)


def test_overloads_in_a_bare_cubin_are_told_apart_by_their_symbols():
    archive = open_package(cubin_of("__global__ void f(int*) {} __global__ void f(float*) {}"))
    assert sorted(failure(find_kernel, archive, "f").split()[-2:]) == ["_Z1fPf", "_Z1fPi"]
    for query in ("_Z1fPi", "f(int*)"):
        assert find_kernel(archive, query).holders[0][1].symbol == "_Z1fPi"


def test_variables_are_found_like_kernels(archive):
    assert [found.name for _, found in find_variable(archive, "count")] == ["a::count"]
    assert [each.source for each, _ in find_variable(archive, "m/ops/two.cu/state")] == ["ops/two.cu"]
    assert "m/ops/one.cu/state\n  m/ops/two.cu/state" in failure(find_variable, archive, "state")
    assert 'no variable "fill"' in failure(find_variable, archive, "fill")


def instance(n):
    return kernel(f"k<{n}>", symbol=f"_Z1kILi{n}EEvv", aliases=(Alias(f"k<{n}>", (("N", str(n)),)),))


def overload(n):
    return kernel("k", replace(INT, name=f"t{n}"), symbol=f"_Z1k{len(str(n)) + 1}t{n}")


@pytest.mark.parametrize(
    ("member", "query"),
    [
        (lambda n: kernel(f"k{n}"), lambda n: (f"k{n}",)),
        (lambda n: kernel(f"space{n}::k"), lambda n: (f"space{n}::k",)),
        (instance, lambda n: (f"k<{n}>",)),
        (instance, lambda n: ("k", {"N": n})),
        (instance, lambda n: (f"_Z1kILi{n}EEvv",)),
        (overload, lambda n: (f"k(t{n})",)),
        (lambda n: variable(f"v{n}")[0], lambda n: (f"v{n}",)),
    ],
    ids=["names", "namespaces", "instances", "variants", "symbols", "overloads", "variables"],
)
def test_taking_everything_in_a_source_is_linear(monkeypatch, member, query):
    monkeypatch.setattr(index, "_ROW_SCANS", 2)

    def calls(count):
        members, seen = [member(n) for n in range(count)], []
        are_variables = isinstance(members[0], Variable)
        source = image("sm_80", variables=tuple(members)) if are_variables else image("sm_80", *members)
        archive, queries = PackageFile(package(source)), [query(n) for n in range(count)]
        sys.setprofile(lambda *_: seen.append(None))
        try:
            found = [find_variable(archive, *q) if are_variables else find_kernel(archive, *q).holders for q in queries]
        finally:
            sys.setprofile(None)
        assert [held.symbol for ((_, held),) in found] == [
            each.symbol for each in source[0].variables or source[0].kernels
        ]
        return len(seen)

    assert calls(200) < 6 * calls(50)


def typed(*values, dtypes=(), **labels):
    """An image of `k`, with an instance for each value of T."""
    kernels = (kernel(f"k<{value}>", aliases=(Alias("k", (("T", value),)),)) for value in values)
    return image("sm_80", *kernels, dtypes=dtypes and tuple(("T", *pair) for pair in dtypes.items()), **labels)


def value_for(archive, dtype, text=None):
    return dict(find_kernel(archive, "k", {"T": text or f"torch.{dtype}"}, {"T": dtype}).variant)["T"]


@pytest.mark.parametrize("scans", [0, 1000])
def test_a_dtype_finds_a_text_then_a_name_then_a_type(monkeypatch, scans):
    monkeypatch.setattr(index, "_ROW_SCANS", scans)
    dtypes = {"float16": "uint16", "half": "float16", "real": "float32", "char": "char", "long": "int64"}
    dtypes |= {"long long": "int64", "byte": "byte", "uint8_t": "uint8"}
    archive = PackageFile(package(typed(*dtypes, "torch.int64", "4", dtypes=dtypes)))
    asked = ("int64", "float16", "float32", "int8", "uint8")
    assert [value_for(archive, dtype) for dtype in asked] == ["torch.int64", "float16", "real", "char", "uint8_t"]
    assert failure(value_for, archive, "int64", "int64").split("\n  ") == [
        '"k" with T=int64 matches 2 kernels; ask for one of:',
        "k  (T=long long)",
        "k  (T=long)",
    ]
    miss = failure(value_for, archive, "float64")
    assert 'no kernel "k" with T=float64; it has:' in miss and "k  (T=real)" in miss and "rebuild" not in miss


def test_a_package_with_no_dtypes_answers_to_plain_spellings():
    archive = PackageFile(package(typed("unsigned long", "__half", "std::int8_t", "real", dtypes=None)))
    found = [value_for(archive, dtype) for dtype in ("uint64", "float16", "int8")]
    assert found == ["unsigned long", "__half", "std::int8_t"]
    assert "rebuild the package" in failure(value_for, archive, "float32")


def test_a_dtype_reads_one_metadata_file():
    types = {"float": "float32", "half": "float16"}
    variants = [(("N", str(n)), ("T", text)) for n in range(50) for text in types]
    every = [image("sm_80", kernel("k"), variant=v, dtypes=((*v[1], types[v[1][1]]),)) for v in variants]
    archive = PackageFile(package(*every))
    assert find_kernel(archive, "k", {"N": 7, "T": "float16"}, {"T": "float16"}).variant == (("N", "7"), ("T", "half"))
    assert len(archive._metadata) == 1


def test_each_match_has_the_alias_that_it_was_found_by():
    def alias(name, grid, **variant):
        return Alias(name, tuple(variant.items()), contract=Contract(grid=(grid,)))

    def grids(query, **keywords):
        match = find_kernel(archive, query, keywords)
        return [match.alias_in(*holder).contract.grid[0] for holder in match.holders]

    twice = kernel("impl", symbol="_Z4implv", aliases=(alias("a", 1), alias("b", 2)))
    own = kernel("k<int>", symbol="_Z1kIiEvv", aliases=(alias("fast", 3, T="int"), alias("k", 4, T="int")))
    tiled = kernel("tiled", aliases=(alias("other", 5), alias("gemm", 6, N="1"), alias("gemm", 7, N="2")))
    ampere = kernel("general", aliases=(alias("gemm", 8, N="2", M="1"),))
    images = [image("sm_90", twice, own, tiled), image("sm_80", ampere, module="ampere")]
    archive = PackageFile(package(*images))
    assert [grids(query) for query in ("a", "b", "fast", "k", "k<int>", "_Z1kIiEvv")] == [[1], [2], [3], [4], [4], [4]]
    assert (grids("gemm", N=1), sorted(grids("gemm", N=2)), grids("tiled", N=2)) == ([6], [7, 8], [7])
    for query in ("impl", "_Z4implv"):
        assert failure(find_kernel, archive, query).split("\n  ")[1:] == ["a", "b"]
    listed = [match.alias_in(*match.holders[0]).contract.grid[0] for match in all_kernels(archive)]
    assert sorted(listed) == list(range(1, 9))
