"""An array as a `cuda::std::span` or `mdspan`. c/core/packing.c gives the same bytes."""

import math

from cudaaot.signature import Mdspan, Type
from ..memory import array_refs
from ..memory.array_refs import ArrayRef
from ..values.refusals import Refusal


def pack(type_: Type, array: ArrayRef, address: int) -> bytes:
    """The array's dtype and alignment have been checked."""
    mdspan = type_.mdspan
    assert mdspan
    extents, strides = _in_elements(mdspan, array)
    if len(extents) != len(mdspan.extents) or any(
        static not in (None, extent) for static, extent in zip(mdspan.extents, extents, strict=True)
    ):
        wanted = ", ".join("any" if static is None else str(static) for static in mdspan.extents)
        raise Refusal(f"an array with the extents ({wanted})", f"({', '.join(map(str, extents))})")
    strides = _checked_strides(mdspan, array, extents, strides)

    span = sum((extent - 1) * stride for extent, stride in zip(extents, strides, strict=True)) + 1
    numbers = [extent for static, extent in zip(mdspan.extents, extents, strict=True) if static is None]
    numbers += strides if mdspan.layout == "stride" else []
    if (largest := max([*numbers, span if address else 0])) > mdspan.max_index:
        raise Refusal(f"an array that {mdspan.index.name} can index", f"one that needs {largest:,}")
    packed = bytearray(type_.size)
    packed[mdspan.pointer_offset : mdspan.pointer_offset + 8] = address.to_bytes(8, "little")
    for offset, number in zip((*mdspan.extent_offsets, *mdspan.stride_offsets), numbers, strict=True):
        packed[offset : offset + mdspan.index.size] = number.to_bytes(mdspan.index.size, "little")
    return bytes(packed)


def element_size(mdspan: Mdspan) -> int:
    assert mdspan.pointer.element
    return max(1, mdspan.pointer.element.size)


def _in_elements(mdspan: Mdspan, array: ArrayRef) -> tuple[list[int], list[int]]:
    """The array's extents and strides. For an element such as float4, its last axis may be the four floats."""
    size, itemsize = element_size(mdspan), array.dtype.itemsize
    if mdspan.layout == "span":
        array_refs.require_dense(array)
        if array.nbytes % size:
            raise Refusal(f"whole elements of {size} bytes", f"an array of {array.nbytes:,} bytes")
        return [array.nbytes // size], [1]
    shape, strides = array.shape, array.strides
    if itemsize != size:
        if not shape or shape[-1] * itemsize != size or (array.address and strides[-1] != itemsize):
            needs = f"items of {size} bytes, or a dense last axis of that many"
            raise Refusal(needs, f"{array.dtype} of shape {shape}")
        shape, strides = shape[:-1], strides[:-1]
    if array.address and any(length > 1 and stride % size for length, stride in zip(shape, strides, strict=True)):
        raise Refusal(f"strides that are multiples of {size} bytes", f"strides of {array.strides} bytes")
    return list(shape), [stride // size for stride in strides]


def _checked_strides(mdspan: Mdspan, array: ArrayRef, extents: list[int], strides: list[int]) -> list[int]:
    """An axis that is never stepped along gets its dense stride."""
    lengths = [max(1, extent) for extent in extents]
    is_left = mdspan.layout == "left"
    dense = [math.prod(lengths[:axis] if is_left else lengths[axis + 1 :]) for axis in range(len(lengths))]
    strides = [
        stride if array.address and length > 1 else packed
        for length, stride, packed in zip(lengths, strides, dense, strict=True)
    ]
    got = f"one of shape {array.shape} with strides of {array.strides} bytes"
    if mdspan.layout != "stride" and strides != dense:
        order, layout = ("Fortran", "layout_left") if is_left else ("C", "layout_right")
        raise Refusal(f"an array that is dense in {order} order", got, f"make such a copy, since the type is {layout}")
    if any(stride < 0 for stride in strides):
        raise Refusal("an array with no negative stride", got, "make a contiguous copy")
    return strides
