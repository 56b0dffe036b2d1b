"""Which classes are spans and mdspans, and where they keep their arrays."""

import subprocess

import pytest
from building import build, kernels, needs_nvcc

from cudaaot.builder.cache.local import Cache
from cudaaot.builder.cache.stat_memo import StatMemo
from cudaaot.builder.inputs.tools import find_tools
from cudaaot.toolchain.discovery import host_compiler

pytestmark = pytest.mark.slow

N = None
# By parameter: the layout, the element, the index, and the extents.
CASES = {
    "mixed": ("right", "const float", "int", (3, N, 5, N)),
    "left": ("left", "double", "unsigned long", (N, N)),
    "strided": ("stride", "float", "short", (N, 4, N)),
    "fixed": ("left", "float", "long long", (2, 3)),
    "fixed_strided": ("stride", "int", "unsigned char", (2, 3)),
    "narrow": ("right", "char", "signed char", (N, N, N)),
    "scalar": ("right", "float", "unsigned int", ()),
    "scalar_strided": ("stride", "float", "int", ()),
    "records": ("right", "geo::Cell", "long", (N,)),
    "span": ("span", "const int", "unsigned long", (N,)),
    "fixed_span": ("span", "float", "unsigned long", (4,)),
}


def spelled(layout, element, index, extents):
    numbers = "".join(f", {'s::dynamic_extent' if extent is None else extent}" for extent in extents)
    if layout == "span":
        return f"s::span<{element}{numbers}>"
    return f"s::mdspan<{element}, s::extents<{index}{numbers}>, s::layout_{layout}>"


TYPES = """
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>
namespace s = cuda::std;
namespace geo { struct alignas(32) Cell { float v[8]; }; }
"""
PARAMS = ", ".join(f"{spelled(*case)} {name}" for name, case in CASES.items())
SOURCE = f"""{TYPES}
using Row = s::dextents<int, 1>;
namespace own {{
template <class T, unsigned long N> struct span {{ T* data; unsigned long size; }};
struct layout_right {{ template <class E> struct mapping : s::layout_right::mapping<E> {{
    using layout_type = layout_right; }}; }};
template <class T> struct default_accessor : s::default_accessor<T> {{}};
}}
struct Tagged : s::span<float> {{ int tag; }};
struct Inner {{ {PARAMS.replace(", s::mdspan", "; s::mdspan").replace(", s::span", "; s::span")}; }};
class Outer {{ int first; Inner inner[2]; }};

__global__ void mangled({PARAMS}) {{}}
extern "C" __global__ void unmangled({PARAMS}) {{}}
__global__ void nested(Outer outer) {{}}
template <class T, int R> __global__ void generic(const s::mdspan<T, s::dextents<short, R>> m, s::span<s::byte> b) {{}}
__global__ void others(own::span<float, 4> span, s::mdspan<float, Row, own::layout_right> layout, Tagged derived,
                       s::mdspan<float, Row, s::layout_right, own::default_accessor<float>> accessor) {{}}

#if __has_include(<cuda/__mdspan/host_device_mdspan.h>)
#include <cuda/mdspan>
__global__ void wrapped(cuda::restrict_mdspan<float, Row> restricted, cuda::device_mdspan<float, Row> device,
                        cuda::managed_mdspan<float, Row> managed, cuda::host_mdspan<float, Row> host) {{}}
#endif
"""


@pytest.fixture(scope="module", params=["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])
def types(request, tmp_path_factory):
    module = 'sources = ["k.cu"]\nkernels = ["generic<unsigned, 2>"]'
    result = build(tmp_path_factory.mktemp("mdspans"), SOURCE, module, compiler=request.param)
    return {name: {param.name: param.type for param in kernel.params} for name, kernel in kernels(result).items()}


ADDRESS = 0x1122334455667700


def numbers(extents):
    """The dynamic extents and the strides that the host's object is given."""
    return [7 + at for at in range(extents.count(None))], [1, 11, 55][: len(extents)]


@pytest.fixture(scope="module")
def host_bytes(tmp_path_factory):
    """Each case as the host's compiler builds it, in zeroed memory."""
    folder, lines = tmp_path_factory.mktemp("host"), []
    for layout, element, index, extents in CASES.values():
        dynamic, strides = (", ".join(map(str, each)) for each in numbers(extents))
        shape = f"T::extents_type{{{dynamic}}}"
        if layout == "stride":
            shape = f"T::mapping_type({shape}, s::array<{index}, {len(extents)}>{{{strides}}})"
        elif layout == "span":
            shape = dynamic or extents[0]
        lines.append(
            f"{{ using T = {spelled(layout, element, index, extents)}; alignas(8) static unsigned char b[sizeof(T)];"
            f"new (b) T(({element}*){ADDRESS}, {shape});"
            'for (int x : b) printf("%02x", x); puts(""); }\n'
        )
    (folder / "main.cpp").write_text(f"#include <cstdio>\n#include <new>\n{TYPES}int main() {{\n{''.join(lines)}}}")
    places = find_tools(Cache(folder / "cache"), StatMemo(None, [])).system[1:]
    command = [host_compiler(), "-O1", "-std=c++17", *(f"-I{place.path}" for place in places), "main.cpp"]
    subprocess.run(command, cwd=folder, check=True)
    dumped = subprocess.check_output([folder / "a.out"], text=True).split()
    return dict(zip(CASES, map(bytes.fromhex, dumped), strict=True))


@pytest.mark.parametrize("place", ["mangled", "unmangled", "nested"])
def test_an_mdspan_is_described_as_the_host_lays_it_out(types, host_bytes, place):
    found = types[place]
    if place == "nested":
        found = {field.name: field.type for field in found["outer"].fields[1].type.element.fields}
    for name, (layout, element, index, extents) in CASES.items():
        mdspan, data = found[name].mdspan, host_bytes[name]
        assert mdspan, name
        assert (mdspan.layout, mdspan.index.name, mdspan.extents) == (layout, index, extents)
        assert (mdspan.pointer.name, mdspan.pointer.element.const) == (f"{element}*", "const" in element)
        dynamic, strides = numbers(extents)
        offsets = (*mdspan.extent_offsets, *mdspan.stride_offsets)
        held = [int.from_bytes(data[at:][: mdspan.index.size], "little") for at in offsets]
        assert held == dynamic + (strides if layout == "stride" else []), name
        assert int.from_bytes(data[mdspan.pointer_offset :][:8], "little") == ADDRESS


def test_an_element_has_its_alignment_and_fields(types):
    cell = types["unmangled"]["records"].mdspan.pointer.element
    assert (cell.align, [field.name for field in cell.fields]) == (32, ["v"])


def test_the_mdspans_of_a_template(types):
    m, b = (type_.mdspan for type_ in types["generic<unsigned int, 2>"].values())
    assert (m.pointer.element.dtype, m.index.dtype, m.extents) == ("uint32", "int16", (None, None))
    assert b.pointer.element.dtype == "byte"


def test_anothers_class_layout_or_accessor_is_a_plain_struct(types):
    assert [(type_.kind, type_.mdspan) for type_ in types["others"].values()] == [("struct", None)] * 4


def test_cccls_own_accessors_of_device_memory(types):
    if "wrapped" not in types:
        pytest.skip("this toolkit has none")
    found = {name: type_.mdspan and type_.mdspan.extents for name, type_ in types["wrapped"].items()}
    assert found == {"restricted": (None,), "device": (None,), "managed": (None,), "host": None}
