"""Arrays and streams of other libraries, over the stand-in's memory. The layouts are written from dlpack.h."""

import ctypes
import struct
from types import SimpleNamespace

import numpy as np

_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_EXCHANGE_API_NAME = b"dlpack_exchange_api"  # a capsule keeps only the address of its name
_TENSOR_POINTER = ctypes.POINTER(ctypes.py_object)
_TENSOR = "QiiiBBHQQQ"

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Described:
    """Strides are in elements, and `device` is DLPack's pair."""

    def __init__(self, address, dtype="float32", shape=(4,), strides=None, device=(2, 0), read_only=False):
        self.address, self.element, self.shape, self.place = address, np.dtype(dtype), shape, device
        self.read_only, self.streams = read_only, []
        self.steps = strides or tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        self._axes = np.array([*shape, *self.steps], np.int64)

    def tensor(self):
        code, bits, axes = _TYPE_CODES[self.element.kind], 8 * self.element.itemsize, self._axes.ctypes.data
        rank, offset = len(self.shape), self.address % 256
        return struct.pack(
            _TENSOR, self.address - offset, *self.place, rank, code, bits, 1, axes, axes + 8 * rank, offset
        )


class DLPackArray(Described):
    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        self._managed = ctypes.create_string_buffer(struct.pack("IIQQQ", 1, 0, 0, 0, self.read_only) + self.tensor())
        return new_capsule(self._managed, b"dltensor_versioned", None)


class LegacyDLPackArray(DLPackArray):
    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        self._managed = ctypes.create_string_buffer(self.tensor() + bytes(16))
        return new_capsule(self._managed, b"dltensor", None)


class InterfaceArray(Described):
    stream = None

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(step * self.element.itemsize for step in self.steps),
            "typestr": self.element.str,
            "data": (self.address, self.read_only),
            "stream": self.stream,
        }


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
def _describe(array, out):
    ctypes.memmove(out, array.tensor(), struct.calcsize(_TENSOR))
    return 0


current_streams = {}  # by library and device; the default stream where there is none


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
def _current_work_stream(device_type, device, out):
    stream = current_streams.get(("torch", device))
    out[0] = stream.__cuda_stream__()[1] if stream else 0
    return device_type != 2


_functions = (ctypes.cast(function, ctypes.c_void_p).value for function in (_describe, _current_work_stream))
_exchange_api = ctypes.create_string_buffer(struct.pack("IIQQQQQQ", 1, 3, 0, 0, 0, 0, *_functions))


class _TensorHead:
    __slots__ = ("_impl",)  # follows the object's head, as PyTorch's at::Tensor does


class Tensor(_TensorHead, Described):
    """As much of a PyTorch tensor as the runtime reads. `offset` is in elements."""

    __dlpack_c_exchange_api__ = new_capsule(_exchange_api, _EXCHANGE_API_NAME, None)

    def __init__(self, *arguments, storage_bytes=1 << 40, offset=0, negative=False, **keywords):
        super().__init__(*arguments, **keywords)
        self.storage_bytes, self.offset, self.negative, self.conjugate = storage_bytes, offset, negative, False
        self._impl = vars(self)
        self._cdata = id(self._impl)

    @property
    def device(self):
        return SimpleNamespace(type="cuda" if self.place[0] == 2 else "cpu", index=self.place[1])

    @property
    def dtype(self):
        return self.element

    def data_ptr(self):
        return self.address

    def detach(self):
        return self

    def stride(self):
        return self.steps

    def is_conj(self):
        return self.conjugate

    def is_neg(self):
        return self.negative

    def storage_offset(self):
        return self.offset

    def untyped_storage(self):
        return SimpleNamespace(nbytes=lambda: self.storage_bytes)


def _getter(attribute):
    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.py_object), ctypes.POINTER(ctypes.c_int64))
    def get(impl, out):
        out[0] = impl[0][attribute]
        return 0

    return get


_aliases = {}  # each `at::Tensor` that C has made, by its address


@ctypes.PYFUNCTYPE(ctypes.c_int, _TENSOR_POINTER, *[ctypes.c_int64] * 4, ctypes.POINTER(ctypes.c_void_p))
def _reinterpret(impl, ndim, sizes, strides, offset, out):
    alias = ctypes.py_object(impl[0])
    out[0] = ctypes.addressof(alias)
    _aliases[out[0]] = alias
    return 0


_TORCH_FUNCTIONS = {
    "reinterpret": _reinterpret,
    "delete": ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda alias: _aliases.pop(alias) is None),
    "data_ptr": _getter("address"),
    "storage_size": _getter("storage_bytes"),
    "storage_offset": _getter("offset"),
    "is_neg": ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.POINTER(ctypes.py_object))(lambda impl: impl[0]["negative"]),
}


def torch_functions():
    """In place of those that the runtime finds in PyTorch's library."""
    return {name: ctypes.cast(function, ctypes.c_void_p).value for name, function in _TORCH_FUNCTIONS.items()}


class TorchStream:
    """`torch.Stream`, which has no handle. Here its id is that of a `torch.cuda.Stream` that has one."""

    def __init__(self, stream_id, device_index=0, device_type=1):
        self.stream_id, self.device_index, self.device_type = stream_id, device_index, device_type


class TorchCudaStream(TorchStream):
    """`torch.cuda.Stream` as PyTorch 2.9 has it."""

    @property
    def cuda_stream(self):
        return self.stream_id >> 1


TorchStream.__module__, TorchCudaStream.__module__ = "torch", "torch.cuda.streams"
TorchStream.__name__ = TorchCudaStream.__name__ = "Stream"


class CuPyArray(DLPackArray):
    @property
    def device(self):
        return SimpleNamespace(id=self.place[1])


torch = SimpleNamespace(
    Tensor=Tensor,
    cuda=SimpleNamespace(
        is_initialized=lambda: False,
        Stream=TorchCudaStream,
        current_stream=lambda device: current_streams.get(("torch", device), 0),
    ),
)
cupy = SimpleNamespace(
    ndarray=CuPyArray, cuda=SimpleNamespace(get_current_stream=lambda device: current_streams.get(("cupy", device), 0))
)


class ForeignStream:
    """A stream that cudaaot did not make."""

    def __init__(self, device=0):
        from cuda.bindings import driver

        driver.cuCtxPushCurrent(driver.cuDevicePrimaryCtxRetain(device)[1])
        self.handle = int(driver.cuStreamCreateWithPriority(1, 0)[1])
        driver.cuCtxPopCurrent()

    def __cuda_stream__(self):
        return (0, self.handle)


# The runtime knows by its name that this type owns its handle.
CuPyStream = type("Stream", (ForeignStream,), {"__module__": "cupy.cuda.stream"})


def streams_without_the_protocol(handle):
    """This handle as each kind of stream that has no `__cuda_stream__`."""
    cupy_13 = [
        type(name, (), {"__module__": "cupy.cuda.stream", "ptr": handle}) for name in ("Stream", "ExternalStream")
    ]
    external = type("ExternalStream", (TorchCudaStream,), {})
    return [
        TorchStream(handle << 1),
        TorchCudaStream(handle << 1),
        external(handle << 1),
        *(kind() for kind in cupy_13),
    ]
