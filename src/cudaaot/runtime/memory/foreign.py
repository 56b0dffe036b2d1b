"""Reading an array from whichever library made it."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

from cudaaot.errors import ArgumentError, ClosedError, Error
from ..core import stream_refs
from ..core.stream_refs import StreamRef
from ..values import dtypes
from ..values.refusals import Refusal, show
from . import array_refs, dlpack, libraries, torch_tensors
from .array_refs import HOST, MANAGED, ArrayRef, View
from .borrowed import Borrowed, Lender
from .buffers import Buffer
from .libraries import Library

_LETTER_OF_FORMAT = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQNPc", "u"),
    **dict.fromkeys("efd", "f"),
    "?": "b",
}


def read(value: Any, stream: StreamRef | None, needs: str = "an array", *, may_be_lent: bool = False) -> ArrayRef:
    """Describe an array. With a `stream`, its producer makes it ready for work on that stream, as its protocol asks."""
    try:
        if not may_be_lent and lender_of(value):
            raise Refusal(needs, "an op's Array", "only kernels, tensor maps, other ops and the op's stream take those")
        return _read(value, stream, needs)
    except ClosedError:
        raise
    except ArgumentError as error:
        raise Refusal(needs, show(value), str(error)) from None


def _read(value: Any, stream: StreamRef | None, needs: str) -> ArrayRef:
    if isinstance(value, Buffer):
        array = value._if_open(value._array)
        array_refs.require_unmoved(array)
        return array
    if isinstance(value, Borrowed):
        return value._ref()
    if isinstance(value, View):
        view = value._parts
        array = _read(view.array, stream, needs)
        array = array_refs.reinterpret(array, view.dtype) if view.dtype else array
        return array._replace(writable=True) if view.writable else array
    if is_a(value, "numpy", "ndarray"):
        return _from_numpy(value)
    try:
        if is_a(value, "torch", "Tensor"):
            return _from_torch(value)
        if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
            try:
                return _from_dlpack(value, stream)
            except BufferError:  # DLPack has no records, for one
                if not hasattr(value, "__cuda_array_interface__"):
                    raise
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _from_interface(value, interface, stream)
    except (Refusal, Error):
        raise
    except Exception as error:  # the producer's own, which may be of any kind
        raise Refusal(needs, f"{show(value)} that cannot be exported ({type(error).__name__}: {error})") from None
    try:
        memory = memoryview(value)
    except (TypeError, ValueError):
        raise Refusal(needs, show(value)) from None
    return _from_host_buffer(memory)


def lender_of(value: object) -> Lender | None:
    """The stream of an op's Array, or of a view of one."""
    array = value._parts.array if isinstance(value, View) else value
    return array._stream if isinstance(array, Borrowed) else None


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing the library."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def library_of(value: Any) -> Library | None:
    """PyTorch or CuPy, for one of their device arrays."""
    if is_a(value, "torch", "Tensor") and value.device.type == "cuda":
        return libraries.pytorch(torch_tensors.exchange_api(value))
    return libraries.cupy() if is_a(value, "cupy", "ndarray") else None


def _from_numpy(value: Any) -> ArrayRef:
    address, read_only = value.__array_interface__["data"]
    dtype = dtypes.dtype_of(value.dtype)
    return array_refs.make(
        address, dtype, value.shape, HOST, strides=value.strides, writable=not read_only, owner=value
    )


def _from_torch(tensor: Any) -> ArrayRef:
    """Not through `__dlpack__`, which refuses `requires_grad` and orders streams."""
    if tensor.device.type not in ("cuda", "cpu"):
        raise Refusal("a tensor with data", f"one on the {tensor.device.type} device")
    dtype = dtypes.dtype_of(tensor.dtype)
    alias = torch_tensors.checked_alias(tensor, dtype.itemsize)
    device = tensor.device.index if tensor.device.type == "cuda" else HOST
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    array = array_refs.make(alias.address if alias else 0, dtype, tensor.shape, device, strides=strides, owner=alias)
    library = library_of(tensor)
    if library and library.exchange_api:
        libraries.array_types[type(tensor)] = library
    return array._replace(library=library)


def _from_dlpack(value: Any, stream: StreamRef | None) -> ArrayRef:
    # JAX arrays are immutable, which their capsules do not say, and JAX takes NO_ORDERING for a stream's handle.
    is_jax = is_a(value, "jax", "Array")
    handle = None
    if value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        handle = stream.handle if stream else None if is_jax else dlpack.NO_ORDERING
    try:
        capsule = value.__dlpack__(stream=handle, max_version=dlpack.VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = value.__dlpack__(stream=handle)
    if (contents := dlpack.read(capsule)) is None:
        raise Refusal("a DLPack capsule of version 0 or 1", show(capsule))
    tensor, flags = contents
    places = {dlpack.CUDA: tensor.device_id, dlpack.CUDA_MANAGED: MANAGED, dlpack.CPU: HOST, dlpack.CUDA_HOST: HOST}
    if tensor.device_type not in places:
        raise Refusal("CUDA or host memory", f"an array of DLPack device type {tensor.device_type}")
    dtype = dtypes.BY_CODE.get(tensor.code << 8 | tensor.bits)
    if not dtype or tensor.bits * tensor.lanes != 8 * dtype.itemsize:
        raise Refusal("a known dtype", f"DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits")
    if flags is None:
        writable = not is_jax and not _interface_says_read_only(value)
    elif flags & dlpack.IS_COPY:
        raise Refusal("the array's own memory", "a copy that its library made for the export")
    else:
        writable = not is_jax and not flags & dlpack.READ_ONLY
    array = array_refs.make(
        tensor.data and tensor.data + tensor.byte_offset,
        dtype,
        tensor.shape[: tensor.ndim],
        places[tensor.device_type],
        strides=[stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None,
        writable=writable,
        owner=(value, capsule),
    )
    library = library_of(value)
    if flags is not None and tensor.device_type == dlpack.CUDA and not is_jax:
        libraries.array_types[type(value)] = library or libraries.OTHER
    return array._replace(library=library)


def _interface_says_read_only(value: Any) -> bool:
    return bool(getattr(value, "__cuda_array_interface__", {"data": (0, False)})["data"][1])


def _from_interface(value: object, interface: Mapping[str, Any], stream: StreamRef | None) -> ArrayRef:
    if interface.get("mask") is not None:
        raise Refusal("an array without a mask", "a masked one")
    address, read_only = interface["data"]
    dtype = dtypes.from_typestr(interface["typestr"], interface.get("descr"))
    device = array_refs.locate(address) if address else MANAGED
    shape, strides = interface["shape"], interface.get("strides")
    array = array_refs.make(address, dtype, shape, device, strides=strides, writable=not read_only, owner=value)
    if stream and interface.get("stream") is not None:
        stream_refs.order(
            stream_refs.resolve(interface["stream"], lambda: device if device >= 0 else stream.device), stream
        )
    return array._replace(library=library_of(value))


def _from_host_buffer(memory: memoryview) -> ArrayRef:
    """bytes, bytearray, array.array, mmap and ctypes arrays. The memoryview stops them from being resized."""
    if not memory.c_contiguous:
        raise Refusal("a contiguous buffer", "a strided memoryview")
    order, letter = memory.format[:-1], _LETTER_OF_FORMAT.get(memory.format[-1])
    if letter and order in ("", "@", "=", "<", ">", "!"):
        dtype = dtypes.from_typestr(f"{'>' if order in ('>', '!') else '<'}{letter}{memory.itemsize}")
    else:
        dtype = dtypes.described_record(memory.itemsize, memory.obj)
    shape = memory.shape or ()
    return array_refs.make(_address_of(memory), dtype, shape, HOST, writable=not memory.readonly, owner=memory)


_get_buffer = dlpack.python_api("PyObject_GetBuffer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
_release_buffer = dlpack.python_api("PyBuffer_Release", None, ctypes.c_void_p)


def _address_of(memory: memoryview) -> int:
    """ctypes' own `from_buffer` refuses read-only memory."""
    py_buffer = (ctypes.c_uint64 * 16)()  # room for a Py_buffer, which starts with the address
    _get_buffer(memory, py_buffer, 0)
    address = int(py_buffer[0])
    _release_buffer(py_buffer)
    return address
