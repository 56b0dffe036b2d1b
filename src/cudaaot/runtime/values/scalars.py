"""Numbers as the bytes of a C++ type. A value that does not fit is refused, never wrapped or clamped."""

import ctypes
import math
import struct
import sys
from typing import NamedTuple

from cudaaot.signature import DTYPE_SIZES, PART_OF_COMPLEX, Type
from .refusals import Refusal, show


class FloatFormat(NamedTuple):
    """A narrow float. `largest`, `infinity` and `nan` are bit patterns without the sign."""

    exponent_bits: int
    fraction_bits: int
    largest: int
    infinity: int | None = None
    nan: int | None = None
    one_zero: bool = False  # negative zero's pattern is its NaN, and its bias is one greater


NARROW = {
    "float16": FloatFormat(5, 10, 0x7BFF, 0x7C00, 0x7E00),
    "bfloat16": FloatFormat(8, 7, 0x7F7F, 0x7F80, 0x7FC0),
    "float8_e5m2": FloatFormat(5, 2, 0x7B, 0x7C, 0x7E),
    "float8_e4m3fn": FloatFormat(4, 3, 0x7E, nan=0x7F),
    "float8_e5m2fnuz": FloatFormat(5, 2, 0x7F, nan=0x80, one_zero=True),
    "float8_e4m3fnuz": FloatFormat(4, 3, 0x7F, nan=0x80, one_zero=True),
    "float6_e3m2fn": FloatFormat(3, 2, 0x1F),
    "float6_e2m3fn": FloatFormat(2, 3, 0x1F),
    "float4_e2m1fn": FloatFormat(2, 1, 0x7),
}


def plain(value: object) -> object:
    """A NumPy or ctypes scalar as the Python number that it holds, and anything else as it is."""
    if isinstance(value, (int, float)):  # `int | float` would make an object at each call
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and not isinstance(value, numpy.void):
        return value.item()
    return value.value if isinstance(value, ctypes._SimpleCData) else value


def integer_range(dtype: str) -> tuple[int, int] | None:
    """The least and greatest value of an integer dtype, or None for another."""
    bits = 8 * DTYPE_SIZES[dtype]
    if dtype == "bool":
        return 0, 1
    if dtype == "char":  # signed on x86 and unsigned on Arm
        return -128, 255
    if dtype == "byte" or dtype.startswith("uint"):
        return 0, (1 << bits) - 1
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.startswith("int") else None


def range_of(type_: Type) -> tuple[int, int]:
    """That of an integer type. PTX says no sign, so an untyped one takes either."""
    limits = integer_range(type_.dtype) if type_.dtype and type_.kind != "untyped" else None
    return limits or (-(1 << 8 * type_.size - 1), (1 << 8 * type_.size) - 1)


def integer(value: object, low: int, high: int) -> int:
    value = plain(value)
    if not isinstance(value, int):
        raise Refusal("True or False" if (low, high) == (0, 1) else "an integer", show(value))
    if not low <= value <= high:
        raise Refusal(f"an integer from {low:,} to {high:,}", show(value))
    return value


def checked(subject: str, value: object, low: int, high: int) -> int:
    """`integer`, for an argument that the error can name at once."""
    try:
        return integer(value, low, high)
    except Refusal as refusal:
        raise refusal.as_error(subject) from None


def integer_bytes(value: int, size: int) -> bytes:
    return value.to_bytes(size, "little", signed=value < 0)


def encode(dtype: str, value: object) -> bytes:
    value = plain(value)
    if limits := integer_range(dtype):
        if dtype == "char" and isinstance(value, bytes) and len(value) == 1:
            return value
        return integer_bytes(integer(value, *limits), DTYPE_SIZES[dtype])
    if part := PART_OF_COMPLEX.get(dtype):
        if not isinstance(value, int | float | complex):
            raise Refusal("a complex number", show(value))
        return encode(part, value.real) + encode(part, value.imag)
    if not isinstance(value, int | float):
        raise Refusal("a real number", show(value))
    try:
        return _real(dtype, float(value))
    except OverflowError:
        raise Refusal(f"a number that {dtype} can hold", show(value)) from None


def _real(dtype: str, value: float) -> bytes:
    if dtype in NARROW:
        return _narrow(NARROW[dtype], value).to_bytes(DTYPE_SIZES[dtype], "little")
    if dtype == "float8_e8m0fnu":
        fraction, exponent = math.frexp(value)
        if not math.isnan(value) and (fraction != 0.5 or abs(exponent - 1) > 127):
            raise Refusal("a power of two from 2**-127 to 2**127", show(value))
        return bytes([255 if math.isnan(value) else exponent + 126])
    return struct.pack("<f" if dtype == "float32" else "<d", value)


def _narrow(format_: FloatFormat, value: float) -> int:
    """Round to nearest, ties to even, in one step from the double."""
    sign = (math.copysign(1, value) < 0) << format_.exponent_bits + format_.fraction_bits
    if not math.isfinite(value):
        special = format_.nan if math.isnan(value) else format_.infinity
        if special is None:
            raise OverflowError
        return sign | special
    least_exponent = 2 - (1 << format_.exponent_bits - 1) - format_.one_zero
    exponent = max(math.frexp(value)[1] - 1, least_exponent) if value else least_exponent
    steps = round(math.ldexp(abs(value), format_.fraction_bits - exponent))
    # The leading bit of `steps` adds one to the exponent field, which subnormals lack and rounding up may carry into.
    bits = ((exponent - least_exponent) << format_.fraction_bits) + steps
    if bits > format_.largest:
        raise OverflowError
    return 0 if format_.one_zero and not bits else sign | bits
