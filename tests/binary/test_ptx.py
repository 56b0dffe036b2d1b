import pytest
from samples import KERNELS, assembled, ptx_of

from cudaaot.binary.cubin import read_cubin
from cudaaot.binary.ptx import read_ptx
from cudaaot.errors import PackageError

BY_HAND = b"""/* .entry in_a_comment( */ .version 8.0 // {
.target sm_90a
.address_size 64
.file 1 "a{.entry b.cu"
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 values);
.extern .shared .align 16 .b8 dynamic[];
.global .attribute(.managed) .align 8 .v2 .u32 pairs[] = {{1, 2}, {3, 4}};
.const .u16 grid[0x2][010], two[2] = {1, 2}, one;
.func helper() { ret; }
.visible .entry scale(
    .param .u64 .ptr .global .align 16 data,  // }
    .param .u8 scale_param_1, .param .align 8 .b8 scale_param_2[24], /* , */ .param .f32 factor, .param .f64 bias
) .reqntid 128, 1 .pragma "nounroll";
{
    .reg .b32 a, b; .reg .b64 p;
    { /* } */ ld.param.u64 p, [data]; ld.global.v2.b32 {a, b}, [p]; }  // }
  }
.entry bare { ret; }
"""


def layout(image):
    kernels = {
        (k.name, k.symbol, k.max_threads, k.required_block, tuple((p.offset, p.size) for p in k.params))
        for k in image.kernels
    }
    return kernels, {(v.name, v.space, v.size) for v in image.variables}


@pytest.mark.parametrize("options", [(), ("-G",), ("-lineinfo",)], ids=str)
def test_a_compilers_ptx_reads_as_its_cubin_does(options):
    ptx = ptx_of(KERNELS, "compute_75", *options)
    assert layout(read_ptx(ptx)) == layout(read_cubin(assembled(ptx_of(KERNELS))[0]))


def test_ptx_written_by_hand_reads_as_its_cubin_does():
    image = read_ptx(BY_HAND)
    assert layout(image) == layout(read_cubin(assembled(BY_HAND, "sm_90a")[0]))
    assert (str(image.target), image.kind, image.ptx_version) == ("compute_90a", "ptx", "8.0")


def test_parameters_are_what_the_ptx_declares():
    params = read_ptx(BY_HAND).kernels[0].params
    assert [(p.name, p.type.kind, p.type.dtype, p.type.align) for p in params] == [
        ("data", "pointer", None, 8),
        ("arg1", "untyped", "uint8", 1),
        ("arg2", "untyped", None, 8),
        ("factor", "scalar", "float32", 4),
        ("bias", "scalar", "float64", 8),
    ]
    assert (params[0].type.element.kind, params[0].type.element.align) == ("untyped", 16)


def test_what_is_only_declared_is_not_listed():
    ptx = b".version 8.0 .target sm_80 .extern .entry a(); .visible .entry b(.param .u32 n); .extern .global .u32 c;"
    image = read_ptx(ptx)
    assert (image.kernels, image.variables) == ((), ())


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert layout(read_ptx(b"\xef\xbb\xbf" + BY_HAND.replace(b"\n", b"\r\n"))) == layout(read_ptx(BY_HAND))


@pytest.mark.parametrize(
    ("ptx", "reason"),
    [
        (b"__global__ void k() {}", "does not start with"),
        (b".version 8.0 .target sm_80 .entry k() { {", "never closed"),
        (b".version 8.0 .target sm_80 .entry k(.param .u32", "cut short"),
        (b".version 8.0 .target sm_80 .entry k(.param n) {}", "has no type"),
        (b".version 8.0 .target sm_80 .global .b8 a[N];", "where a number should"),
    ],
)
def test_broken_ptx_is_refused_with_the_reason(ptx, reason):
    with pytest.raises(PackageError, match=reason):
        read_ptx(ptx)
