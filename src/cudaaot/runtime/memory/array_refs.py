"""A description of an array of any library, and views that waive some of its checks."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from cudaaot import driver
from cudaaot.errors import ArgumentError
from ..core import contexts
from ..core.lifetime import Resource
from ..values.dtypes import DType, dtype_of
from ..values.refusals import Refusal
from .libraries import Library
from .torch_tensors import TensorAlias

# Where memory is, when that is not on one device. HOST memory may be pinned too: only the driver knows.
PINNED, MANAGED, HOST = -1, -2, -3


class ArrayRef(NamedTuple):
    address: int  # 0 if it is empty
    code: int  # this and the next are the dtype's, where C can read them
    itemsize: int
    device: int
    dense: bool
    writable: bool
    resource: Resource | None  # if the memory is ours
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    owner: object  # what keeps foreign memory valid
    library: Library | None = None  # that made it, if it is a device array of PyTorch or CuPy
    op: Any = None  # the OpStream, if it is one of an op's Arrays

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def on_host(self) -> bool:
        return self.device in (PINNED, HOST)

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.itemsize + sum((length - 1) * stride for length, stride in steps)

    def __deepcopy__(self, memo: object) -> "ArrayRef":
        return self

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("an array's address belongs to this process, so what holds one cannot be pickled")


def make(
    address: int,
    dtype: DType,
    shape: Sequence[int],
    device: int,
    *,
    strides: Sequence[int] | None = None,
    writable: bool = True,
    resource: Resource | None = None,
    owner: object = None,
) -> ArrayRef:
    shape = tuple(shape)
    packed = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    strides = packed if strides is None else tuple(strides)
    empty = 0 in shape
    if not address and not empty:
        raise Refusal("an array with data", "one with a null address")
    dense = empty or all(length == 1 or a == b for length, a, b in zip(shape, strides, packed, strict=True))
    return ArrayRef(
        address=0 if empty else address,
        code=dtype.code,
        itemsize=dtype.itemsize,
        device=device,
        dense=dense,
        writable=writable,
        resource=resource,
        dtype=dtype,
        shape=shape,
        strides=strides,
        owner=owner,
    )


class ViewParts(NamedTuple):
    array: object
    dtype: DType | None
    code: int | None  # this and the next are the dtype's
    itemsize: int | None
    strided: bool
    writable: bool


class View:
    """An array with some of its checks waived. `cudaaot.view` makes one."""

    __slots__ = ("_parts",)

    def __init__(self, array: object, dtype: DType | None, strided: bool, writable: bool) -> None:
        code, itemsize = (dtype.code, dtype.itemsize) if dtype else (None, None)
        self._parts = ViewParts(array, dtype, code, itemsize, strided, writable)


def view(array: Any, *, strided: bool = False, dtype: Any = None, writable: bool = False) -> View:
    """Pass an array that a check would refuse. Nothing is copied, and the checks not named still hold.

    `strided` allows any strides, `dtype` takes its bytes as that type, and `writable` allows a read-only array.
    """
    dtype = None if dtype is None else dtype_of(dtype)
    if isinstance(array, View):
        inner = array._parts
        array, dtype = inner.array, dtype or inner.dtype
        strided, writable = strided or inner.strided, writable or inner.writable
    return View(array, dtype, bool(strided), bool(writable))


def reinterpret(array: ArrayRef, dtype: DType) -> ArrayRef:
    """The same bytes as another dtype, which changes the length of the last axis."""
    shape, strides = array.shape, array.strides
    if dtype.itemsize != array.dtype.itemsize:
        if array.dense and (not shape or shape[-1] * array.dtype.itemsize % dtype.itemsize):
            shape, strides = (math.prod(shape),), (array.dtype.itemsize,)
        length, left_over = divmod(shape[-1] * array.dtype.itemsize, dtype.itemsize)
        if left_over or (shape[-1] > 1 and strides[-1] != array.dtype.itemsize and array.address):
            raise Refusal(f"rows that are dense and hold whole {dtype} values", f"{array.dtype} of shape {array.shape}")
        shape, strides = (*shape[:-1], length), (*strides[:-1], dtype.itemsize)
    return array._replace(code=dtype.code, itemsize=dtype.itemsize, dtype=dtype, shape=shape, strides=strides)


def require_dense(array: ArrayRef, fix: str = "make a contiguous copy") -> None:
    if not array.dense:
        got = f"one of shape {array.shape} with strides of {array.strides} bytes"
        raise Refusal("an array that is dense in C order", got, fix)


def require_writable(array: ArrayRef) -> None:
    if not array.writable and array.op:
        fix = "add it there, or pass cudaaot.view(array, writable=True) if the kernel only reads it"
        raise Refusal("a writable array", f"an argument that is not in the mutates=[...] of {array.op._name}", fix)
    if not array.writable:
        raise Refusal("a writable array", "a read-only one", "pass a copy, or cudaaot.view(array, writable=True)")


def require_unmoved(array: ArrayRef) -> None:
    """For a description that was made earlier, as a tensor map's and a pinned tensor's are."""
    if isinstance(array.owner, TensorAlias) and array.owner.has_moved():
        got = "one whose tensor has since lost that memory, as resize_ does to it"
        raise Refusal("a map or a buffer of memory that is still there", got, "make it again")


def address_on(array: ArrayRef, device: int) -> int:
    """Where a kernel on this device finds the array."""
    require_unmoved(array)
    if array.device in (device, PINNED, MANAGED) or not array.address:
        return array.address
    needs = f"memory that device {device} can reach"
    if array.device != HOST:
        if locate(array.address) == MANAGED:
            return array.address
        raise Refusal(needs, f"an array on device {array.device}", "copy it over, or use a stream of that device")
    steps = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    first, last = sum(s for s in steps if s < 0), sum(s for s in steps if s > 0) + array.dtype.itemsize - 1
    with contexts.current(device):
        mapped = [_attribute(array.address + offset, "DEVICE_POINTER") for offset in (first, last)]
    if not all(mapped):
        raise Refusal(needs, "a host array", "copy it with stream.upload(array), or pin it with cudaaot.pin(array)")
    return mapped[0] - first


def locate(address: int) -> int:
    """The device that an address is on, or MANAGED or HOST."""
    if _attribute(address, "IS_MANAGED"):
        return MANAGED
    on_device = _attribute(address, "MEMORY_TYPE") == driver.api().CUmemorytype.CU_MEMORYTYPE_DEVICE
    return _attribute(address, "DEVICE_ORDINAL") if on_device else HOST


def _attribute(address: int, name: str) -> int:
    """0 for memory that CUDA does not know. cuda.bindings 13.2 would give 0 for every device."""
    attribute = getattr(driver.api().CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    value = ctypes.c_uint64()
    status = driver.direct("cuPointerGetAttribute", 4000)(ctypes.byref(value), int(attribute), address)
    return value.value if status == driver.SUCCESS else 0
