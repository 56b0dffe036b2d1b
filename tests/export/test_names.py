import keyword

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import FLOAT, INT, image, kernel, package

from cudaaot.export import names
from cudaaot.export.stub import stub
from cudaaot.image import Alias
from cudaaot.package.lookup import all_kernels
from cudaaot.package.reader import PackageFile
from cudaaot.signature import Field, Type


def named(*images):
    kernels = all_kernels(PackageFile(package(*images)))
    return dict(zip(names.kernel_names(kernels), (match.holders[0][1].symbol for match in kernels), strict=True))


@pytest.mark.parametrize(
    ("cpp", "python"),
    [
        ("add_", "add_"),
        ("add__kernel", "add__kernel"),
        ("ops::pad<__half, 8>", "ops_pad_half_8"),
        ("copy<float const*, true>", "copy_float_const_ptr_true"),
        ("class", "class_"),
        ("2d-blur", "kernel_2d_blur"),
        ("données", "donnees"),
        ("$$", "kernel"),
    ],
)
def test_a_kernel_is_named_by_the_words_of_its_cpp_name(cpp, python):
    assert list(named(image("sm_90", kernel(cpp)))) == [python]


def test_namesakes_are_told_apart_by_what_differs():
    assert list(
        named(
            image("sm_90", kernel("scan"), module="fast"),
            image("sm_90", kernel("scan"), module="exact"),
            image("sm_90", kernel("sort"), source="gpu/radix.cu"),
            image("sm_90", kernel("sort"), source="gpu/merge.cu"),
            image("sm_90", kernel("put", INT), kernel("put", FLOAT), kernel("put")),
        )
    ) == ["scan_fast", "scan_exact", "sort_radix", "sort_merge", "put_int", "put_float", "put_void"]


@pytest.mark.parametrize(
    ("alias", "python"), [("tile", "tile_N_16_T_int"), ("tile_{}", "tile_16_T_int"), ("t<int, {}>", "t_int_16")]
)
def test_adding_a_matrix_value_renames_nothing(alias, python):
    def variant(n):
        return kernel(f"t<int, {n}>", aliases=(Alias(alias.format(n), (("N", str(n)), ("T", "int"))),))

    alone, together = named(image("sm_90", variant(16))), named(image("sm_90", variant(16), variant(32)))
    assert list(alone) == [python] and alone.items() < together.items()


def test_a_named_value_is_in_the_name_before_another_shares_its_text():
    variant = (("T", "bfloat16"),)
    only = kernel("copy<unsigned short>", aliases=(Alias("copy<uint16_t>", variant),))
    assert list(named(image("sm_90", only, named=variant))) == ["copy_unsigned_short_T_bfloat16"]
    assert list(named(image("sm_90", only))) == ["copy_unsigned_short"]


def test_reordering_a_package_changes_no_name():
    long = "gemm<" + "cute::C<128>, " * 20
    kernels = [kernel(name) for name in ("a::b", "a_b", f"{long}float>", f"{long}double>", "in", "in_")]
    forward = named(image("sm_90", *kernels))
    assert forward == named(image("sm_90", *reversed(kernels)))
    assert len(forward) == len(kernels) and max(map(len, forward)) == 100


def test_structs_that_share_a_name_with_each_other_or_a_kernel_get_their_own():
    def struct(name, member):
        return Type(name, "struct", 4, 4, fields=(Field("value", member, 0),))

    made = image("sm_90", kernel("Tile", struct("Tile", INT)), kernel("k", struct("P", INT), struct("P", FLOAT)))
    _, structs = stub({match.name: match for match in all_kernels(PackageFile(package(made)))})
    assert structs[0] == "Tile_" and len(set(structs)) == 3


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("a1_:<-* \n'é") | st.sampled_from(["if", "if_", "package"]), max_size=8))
def test_any_texts_get_distinct_public_identifiers(texts):
    claims = [names.Claim(names.identifier(text, "kernel"), (), text) for text in texts]
    settled = names.settle(claims, names.RESERVED)
    assert len(set(settled)) == len(texts)
    for name in settled:
        assert name.isidentifier() and name.isascii() and not keyword.iskeyword(name) and name[0] != "_"


@pytest.mark.parametrize(
    ("source", "stem"),
    [
        ("a/one.cu+two.cu", "m.one_two"),
        ("c++/k.cu", "m.c_k"),
        (
            "+".join(f"kernels/solver/stage{n}.cu" for n in range(40)),
            "m.e20_stage21_stage22_stage23_stage24_stage25_stage26_stage27_stage28_stage29_stage30_stage_61b42bff",
        ),
    ],
    ids=["linked", "a plus in its name", "long"],
)
def test_files_keep_their_released_names(source, stem):
    assert names.file_stems(PackageFile(package(image("sm_90", kernel("k"), source=source))).images()) == [stem]
