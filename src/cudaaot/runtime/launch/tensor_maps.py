"""Descriptors for the tensor memory accelerator (TMA)."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

from cudaaot import driver
from cudaaot.signature import Type, declared_box, innermost
from cudaaot.targets import capability
from .. import extension
from ..core import contexts
from ..memory import array_refs, foreign
from ..memory.array_refs import ArrayRef
from ..values import pointees, scalars
from ..values.refusals import Refusal, show, with_article

SIZE = 128
_MAP_DTYPES = ("int32", "int64", "float16", "bfloat16", "float32", "float64")  # the rest move as unsigned integers
_BLACKWELL = range(100, 130)
_SMALL_TENSOR_BYTES = 128 << 10
_SWIZZLES = (0, 32, 64, 128)
_L2_PROMOTIONS = (0, 64, 128, 256)

UNDECLARED = pointees.Pointee((), 1, written=True)  # of a plain CUtensorMap that a contract lists


class TensorMap(extension.Encodable):
    """A `CUtensorMap` for tiles of an array, which it keeps alive.

    `box` and `steps` are in the array's own order of axes. A kernel gives coordinates in the reverse order.
    """

    __slots__ = ("_array", "_box", "_bytes", "_device", "_swizzle")

    def _encode(
        self,
        array: Any,
        box: Sequence[int],
        *,
        swizzle: Literal[0, 32, 64, 128] = 0,
        l2_promotion: Literal[0, 64, 128, 256] | None = None,
        steps: Sequence[int] | None = None,
        fill_nan: bool = False,
    ) -> None:
        if (lender := foreign.lender_of(array)) and lender.dry:
            return  # nothing will be launched with it
        try:
            source = foreign.read(array, None, may_be_lent=True)
            device = source.device if source.device >= 0 else contexts.current_device()
            self._bytes = encode(source, device, box, swizzle, l2_promotion, steps, fill_nan)
            self._array, self._device, self._box, self._swizzle = source, device, tuple(map(int, box)), int(swizzle)
        except Refusal as refusal:
            raise refusal.as_error("TensorMap") from None

    _encode.__qualname__ = "TensorMap"  # for Python's own message about a wrong call

    if TYPE_CHECKING:  # the base class does this, in C where it can
        __init__ = _encode

    def __bytes__(self) -> bytes:
        return self._bytes

    def __deepcopy__(self, memo: object = None) -> "TensorMap":
        """It never changes."""
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        self._array.__reduce__()

    def __repr__(self) -> str:
        return f"<cudaaot.TensorMap of {self._array.dtype}{list(self._array.shape)}>"


class DeclaredMap(NamedTuple):
    """The map that a `TensorMapOf` parameter declares."""

    box: tuple[int, ...]
    swizzle: int
    itemsize: int
    pointee: pointees.Pointee

    @classmethod
    def by(cls, type_: Type) -> "DeclaredMap":
        itemsize = innermost(type_.element).size if type_.element else 0
        return cls(declared_box(type_), type_.swizzle, itemsize, pointees.pointee_of(type_))

    def check_data(self, array: ArrayRef) -> None:
        pointees.require_dtype(self.pointee, array.dtype)
        if array.dtype.itemsize != self.itemsize:
            raise Refusal(f"elements of {self.itemsize} bytes", with_article(f"{array.dtype} array"))
        if self.pointee.written:
            array_refs.require_writable(array)


def require_same(given: tuple[tuple[int, ...], int], wanted: tuple[tuple[int, ...], int]) -> None:
    """Each is a box and a swizzle."""
    if given != wanted:
        needs, got = ("box={} and swizzle={}".format(*each) for each in (wanted, given))
        raise Refusal(f"a map with {needs}", f"one with {got}", "pass the array itself")


def for_box(array: ArrayRef, device: int, box: tuple[int, ...], swizzle: int) -> bytes:
    """The map that a launch makes."""
    if len(array.shape) != len(box):
        raise Refusal(f"an array with as many axes as the box {box}", f"one of shape {array.shape}")
    return encode(array, device, box, swizzle)


def encode(
    array: ArrayRef,
    device: int,
    box: Sequence[int],
    swizzle: int,
    l2_promotion: int | None = None,
    steps: Sequence[int] | None = None,
    fill_nan: bool = False,
) -> bytes:
    address = array_refs.address_on(array, device)
    strides = _outer_strides(array, address)
    box = _per_axis(array, "box", box, 256)
    steps = _per_axis(array, "steps", steps or [1] * len(box), 8)
    if steps[-1] != 1:
        raise Refusal("a last step of 1, since CUDA ignores any other", f"steps={tuple(steps)}")
    if l2_promotion is None:
        # Fetching 256 bytes at a time costs more than it gains where rows do not start at such a boundary.
        starts = (stride for length, stride in zip(array.shape[:-1], array.strides, strict=False) if length > 1)
        l2_promotion = 128 if math.gcd(address, *starts) % 256 else 256
    _check_options(array, box, swizzle, l2_promotion, fill_nan)
    if (sm := driver.capability(device)) < 90:
        raise Refusal("compute capability 9.0", f"device {device}, which has {capability(sm)}")
    api = driver.api()
    name = array.dtype.upper() if array.dtype in _MAP_DTYPES else f"UINT{8 * array.dtype.itemsize}"
    with contexts.current(device):
        encoded = driver.call(
            "cuTensorMapEncodeTiled",
            getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}"),
            len(box),
            address,
            [api.cuuint64_t(length) for length in reversed(array.shape)],
            [api.cuuint64_t(stride) for stride in strides or [0]],  # the driver wants an array even for one axis
            [api.cuuint32_t(length) for length in reversed(box)],
            [api.cuuint32_t(step) for step in reversed(steps)],
            api.CUtensorMapInterleave(0),
            api.CUtensorMapSwizzle(_SWIZZLES.index(swizzle)),
            api.CUtensorMapL2promotion(_L2_PROMOTIONS.index(l2_promotion)),
            api.CUtensorMapFloatOOBfill(int(bool(fill_nan))),
        )
    descriptor = bytearray(ctypes.string_at(encoded.getPtr(), SIZE))
    if sm in _BLACKWELL and not array.dense and array.span < _SMALL_TENSOR_BYTES:
        # The driver sets bit 85 for some such tensors, and reading them then faults now and then. NVIDIA's release
        # notes for driver 595.71.05 say to clear it.
        descriptor[85 // 8] &= ~(1 << 85 % 8)
    return bytes(descriptor)


def _outer_strides(array: ArrayRef, address: int) -> list[int]:
    """The strides of all axes but the last, innermost first."""
    shape, size = array.shape, array.dtype.itemsize
    if not 1 <= len(shape) <= 5 or not address:
        raise Refusal("an array of one to five axes that is not empty", f"one of shape {shape}")
    if size not in (1, 2, 4, 8):
        raise Refusal("elements of 1, 2, 4 or 8 bytes", array.dtype, "pass cudaaot.view(array, dtype=...)")
    if address % 16:
        raise Refusal("data aligned to 16 bytes", f"an array at {address:#x}")
    # An axis of length 1 may have any stride, and is never stepped along.
    strides = [stride if length > 1 else 16 for length, stride in zip(shape[:-1], array.strides, strict=False)]
    if (shape[-1] > 1 and array.strides[-1] != size) or any(stride < 0 or stride % 16 for stride in strides):
        needs = "a dense last axis, and other strides that are multiples of 16 bytes"
        raise Refusal(needs, f"strides of {array.strides} bytes", "pad the rows")
    return strides[::-1]


def _per_axis(array: ArrayRef, keyword: str, given: object, limit: int) -> list[int]:
    needs = f"{keyword} to be {len(array.shape)} integers from 1 to {limit}, one for each axis"
    if not isinstance(given, tuple | list) or len(given) != len(array.shape):
        raise Refusal(needs, show(given))
    try:
        return [scalars.integer(length, 1, limit) for length in given]
    except Refusal:
        raise Refusal(needs, show(given)) from None


def _check_options(array: ArrayRef, box: Sequence[int], swizzle: int, l2_promotion: int, fill_nan: bool) -> None:
    row = box[-1] * array.dtype.itemsize
    for keyword, given, choices in (("swizzle", swizzle, _SWIZZLES), ("l2_promotion", l2_promotion, _L2_PROMOTIONS)):
        if given not in choices:
            raise Refusal(f"{keyword} to be one of {choices} bytes", show(given))
    if row % 16:
        raise Refusal("a box whose rows are a multiple of 16 bytes", f"rows of {row}")
    if swizzle and row > swizzle:
        raise Refusal(f"a box whose rows are at most the swizzle's {swizzle} bytes", f"rows of {row}")
    if fill_nan and not (array.dtype in _MAP_DTYPES and "float" in array.dtype):
        raise Refusal("floating-point data of 16 bits or more for fill_nan", array.dtype)
