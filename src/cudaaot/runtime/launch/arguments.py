"""Python values as the bytes of C++ parameters. The C launcher takes a subset of this, and gives the same bytes."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cudaaot.errors import ArgumentError, ClosedError
from cudaaot.image import KernelInfo
from cudaaot.signature import Field, Type, field_path
from ..core.lifetime import Resource
from ..core.stream_refs import StreamRef
from ..memory import array_refs, foreign
from ..memory.array_refs import ArrayRef, View
from ..values import pointees, scalars
from ..values.dtypes import DType
from ..values.pointees import Pointee
from ..values.refusals import Refusal, show
from . import mdspans, structs, tensor_maps
from .members import Members, Passed, under_rule
from .tensor_maps import DeclaredMap, TensorMap

if TYPE_CHECKING:
    from cudaaot.contract import ArrayRule

_NO_VIEW = array_refs.view(None)._parts
_CUPY_OBJECTS = {"TextureObject": "cudaSurfaceObject_t", "SurfaceObject": "cudaTextureObject_t"}  # and what each is not
_FLOAT_OF_SIZE = {4: "float32", 8: "float64"}


class Packer:
    """Converts the arguments of one launch, and gathers the memory that they refer to.

    With a `stream`, producers are asked to make their arrays ready for it.
    """

    def __init__(
        self, device: int, stream: StreamRef | None = None, members: Members | None = None, op: object = None
    ) -> None:
        self.device, self.stream, self.members, self.op = device, stream, members, op
        self.resources: list[Resource] = []
        self.owners: list[object] = []
        self.passed = Passed()

    def arguments(self, kernel: str, info: KernelInfo, values: Sequence[object]) -> list[bytearray]:
        params = info.params
        if len(values) != len(params):
            missing = (
                f"; argument {len(values) + 1} ({params[len(values)]}) is missing" if params[len(values) :] else ""
            )
            takes = f"{len(params)} argument{'' if len(params) == 1 else 's'} ({', '.join(map(str, params))})"
            raise ArgumentError(f"{kernel} takes {takes}, but got {len(values)}{missing}")
        packed: list[bytearray] = []
        try:
            for param, value in zip(params, values, strict=True):
                # The driver reads the parameter's whole size, whatever a package says of its type.
                packed.append(bytearray(self.pack(param.type, value, param.name).ljust(param.size, b"\0")))
        except Refusal as refusal:
            raise refusal.as_error(f"{kernel}: argument {len(packed) + 1} ({param})") from None
        except ClosedError as error:
            raise ClosedError(f"{kernel}: argument {len(packed) + 1} ({param}): {error}") from None
        return packed

    def pack(self, type_: Type, value: Any, path: str = "") -> bytes:
        """`path` is what a contract would call the value."""
        if members := self.members:
            if rule := members.rules.get(path):
                return self._under_rule(type_, value, rule)
            if path in members.sources and value is ...:
                return bytes(type_.size)
            if path in members.integers:
                self.passed.integers.add(path)
        if value is ...:
            raise Refusal("a value", "...", "that stands only for an integer which a contract takes from an array")
        kind = type_.kind
        if kind == "scalar" and (not type_.fields or isinstance(scalars.plain(value), int | float | complex)):
            return scalars.encode(type_.dtype or "", self._handle(type_, value))
        if kind == "pointer":
            return self._pointer(pointees.pointee_of(type_), value)
        if kind == "enum":
            return _enum(type_, value)
        if isinstance(value, bytes | bytearray):
            return self._whole(type_, bytes(value), path)
        if kind in ("vector", "array") and not self._is_opened(path):
            return self._elements(type_, value)
        if type_.mdspan and not isinstance(value, tuple | list) and structs.by_name(value) is None:
            return self._mdspan(type_, value)
        if kind in ("struct", "union", "scalar", "vector"):
            return self._members(type_, value, path)
        if kind == "tensor_map" or isinstance(value, TensorMap):
            return self._tensor_map(type_, value)
        return self._opaque(type_, value)

    def _under_rule(self, type_: Type, value: Any, rule: ArrayRule) -> bytes:
        if value is None and rule.optional:
            return bytes(type_.size)
        if isinstance(value, ctypes._Pointer) or isinstance(scalars.plain(value), int | float | bytes | None):
            needs = "an array or None" if rule.optional else "an array"
            raise Refusal(needs, show(scalars.plain(value)), "its contract can check nothing else")
        if type_.mdspan:
            return self._mdspan(type_, value, rule)
        if type_.kind == "tensor_map" or rule.box is not None:
            return self._tensor_map(type_, value, rule)
        return self._pointer(pointees.pointee_of(type_) if type_.kind == "pointer" else pointees.UNKNOWN, value, rule)

    def _is_opened(self, path: str) -> bool:
        """Whether the contract names a field of it."""
        return self.members is not None and path in self.members.structs

    def _whole(self, type_: Type, data: bytes, path: str) -> bytes:
        if self._is_opened(path):
            raise Refusal(structs.forms(type_), "its bytes", "its contract checks its fields")
        return _raw(type_, data)

    def _handle(self, type_: Type, value: Any) -> Any:
        """The number of a texture or surface object of CuPy's. Any other value is itself."""
        if type_.size != 8 or isinstance(value, int | float) or type_.dtype not in ("uint64", None):
            return value
        for name, other in _CUPY_OBJECTS.items():
            if foreign.is_a(value, "cupy.cuda.texture", name):
                if type_.name.removeprefix("const ") == other:
                    raise Refusal(f"a {other}", show(value))
                self.owners.append(value)
                return value.ptr
        return value

    def _pointer(self, pointee: Pointee, value: Any, rule: ArrayRule | None = None) -> bytes:
        if isinstance(value, ctypes._Pointer):
            value = ctypes.cast(value, ctypes.c_void_p)
        number = scalars.plain(value)
        if number is None:
            return bytes(8)
        if isinstance(number, int) and not isinstance(number, bool):
            return scalars.encode("uint64", number)
        needs = "an array" if rule else "an array, None or an address"
        if isinstance(number, int | float | complex):
            raise Refusal(needs, show(number))
        view, value = (value._parts, value._parts.array) if isinstance(value, View) else (_NO_VIEW, value)
        array = foreign.read(value, self.stream, needs, may_be_lent=True)
        address = self._use(array)
        if rule and view.dtype:
            array = array_refs.reinterpret(array, view.dtype)
        pointee = under_rule(pointee, rule)
        _require_dtype(pointee, view.dtype or array.dtype, address)
        if not view.strided and (not rule or rule.strides is None):
            array_refs.require_dense(array, "make a contiguous copy, or pass cudaaot.view(array, strided=True)")
        _require_access(pointee, array._replace(writable=True) if view.writable else array, address)
        if rule:
            _require_backed(array, rule)
            self.passed.arrays[rule.path] = array
        return address.to_bytes(8, "little")

    def _mdspan(self, type_: Type, value: Any, rule: ArrayRule | None = None) -> bytes:
        assert type_.mdspan
        array = foreign.read(value, self.stream, may_be_lent=True)
        pointee = under_rule(pointees.pointee_of(type_.mdspan.pointer), rule)
        address = self._use(array)
        _require_dtype(pointee, array.dtype, address)
        _require_access(pointee, array, address)
        if rule:
            self.passed.arrays[rule.path] = array
        return mdspans.pack(type_, array, address)

    def _use(self, array: ArrayRef) -> int:
        if array.op:
            array.op._require_open("an Array")
        if array.op is not self.op:
            got = f"an Array of a call of {array.op._name}" if array.op else "an array from outside the op"
            if not self.op:
                raise Refusal("an array that lasts", got, "launch it there, with stream=stream")
            raise Refusal("one of this op's Arrays", got, "make it an argument of the op")
        if array.resource:
            self.resources.append(array.resource)
        self.owners.append(array.owner)
        return array_refs.address_on(array, self.device)

    def _elements(self, type_: Type, value: Any) -> bytes:
        element = type_.element
        assert element
        if type_.kind == "vector":
            if structs.by_name(value) is not None:
                return self._members(type_, value)
            number = scalars.plain(value)
            if isinstance(number, complex) and type_.count == 2:
                value = (number.real, number.imag)
        if foreign.is_a(value, "numpy", "ndarray") and value.ndim:
            value = list(value)
        if not isinstance(value, tuple | list | ctypes.Array) or len(value) != type_.count:
            raise Refusal(f"a sequence of {type_.count} {element.name}", show(value))
        parts: list[bytes] = []
        try:
            for item in value:
                parts.append(self.pack(element, item))
        except Refusal as refusal:
            refusal.path = f"[{len(parts)}]{refusal.path}"
            raise
        return b"".join(parts).ljust(type_.size, b"\0")

    def _members(self, type_: Type, value: Any, path: str = "") -> bytes:
        named = structs.by_name(value)
        overlapping = type_.kind == "union" or any(not field.name for field in type_.fields)
        if overlapping and named is not None and not isinstance(value, Mapping):
            return self._whole(type_, structs.bytes_of(value) or b"", path)  # nothing says which member is meant
        given = structs.match_positions(type_, value) if named is None else structs.match_names(type_, named)
        if given is None or (not type_.fields and type_.size > 1):
            raise Refusal(structs.forms(type_), show(value))
        packed = bytearray(type_.size)
        for field, item in given:
            room = max(0, type_.size - field.offset)
            try:
                data = self._member(field, item, field_path(path, type_, field.name))[:room]
            except Refusal as refusal:
                refusal.path = f"{field.name and '.'}{field.name}{refusal.path}"
                raise
            # Bit-fields share bytes, and so may an empty member and its neighbour.
            place = slice(field.offset, field.offset + len(data))
            merged = int.from_bytes(packed[place], "little") | int.from_bytes(data, "little")
            packed[place] = merged.to_bytes(len(data), "little")
        return bytes(packed)

    def _member(self, field: Field, value: object, path: str) -> bytes:
        if not field.bits:
            return self.pack(field.type, value, path)
        low, high = structs.bit_field_range(field)
        number = scalars.integer(int.from_bytes(self.pack(field.type, value), "little", signed=low < 0), low, high)
        shifted = (number & (1 << field.bits) - 1) << field.bit_offset
        return shifted.to_bytes((field.bit_offset + field.bits + 7) // 8, "little")

    def _tensor_map(self, type_: Type, value: Any, rule: ArrayRule | None = None) -> bytes:
        given = value if isinstance(value, TensorMap) else None
        if not (given or type_.element or rule):
            raise Refusal(f"a cudaaot.TensorMap or {type_.size} bytes", show(value))
        array = (
            given._array
            if given
            else foreign.read(value, self.stream, "an array or a cudaaot.TensorMap", may_be_lent=True)
        )
        self._use(array)
        if rule:
            self.passed.arrays[rule.path] = array
        if type_.element:
            declared = DeclaredMap.by(type_)
            declared._replace(pointee=under_rule(declared.pointee, rule)).check_data(array)
            if not given:
                return _raw(type_, tensor_maps.for_box(array, self.device, declared.box, declared.swizzle))
            tensor_maps.require_same((given._box, given._swizzle), (declared.box, declared.swizzle))
        elif rule:
            pointee = under_rule(tensor_maps.UNDECLARED, rule)
            _require_dtype(pointee, array.dtype, array.address)
            _require_access(pointee, array, array.address)
            if given:
                self.passed.maps[rule.path] = (given._box, given._swizzle)
        return _raw(type_, bytes(given)) if given else bytes(type_.size)  # the contract makes it, once it has the box

    def _opaque(self, type_: Type, value: Any) -> bytes:
        """A parameter of which only the size, and perhaps that it is an integer, is known."""
        if not type_.dtype and (data := structs.bytes_of(value)) is not None:
            return _raw(type_, data)
        number, bits = scalars.plain(self._handle(type_, value)), 8 * type_.size
        if isinstance(number, int) and 0 < type_.size <= 8:
            return scalars.integer_bytes(scalars.integer(number, -(1 << bits - 1), (1 << bits) - 1), type_.size)
        if isinstance(number, float) and not type_.dtype and type_.size in _FLOAT_OF_SIZE:
            return scalars.encode(_FLOAT_OF_SIZE[type_.size], number)
        if type_.size == 8 and not isinstance(number, float):
            return self._pointer(pointees.UNKNOWN, value)
        needs = "an integer" if type_.dtype else f"bytes, a NumPy scalar or a ctypes object of {type_.size} bytes"
        raise Refusal(f"{needs} or an array" if type_.size == 8 else needs, show(number))


def pack_value(device: int, type_: Type, value: object) -> bytes:
    """The bytes of one value for a launch that keeps nothing alive."""
    return Packer(device).pack(type_, value)


def _require_dtype(pointee: Pointee, dtype: DType, address: int) -> None:
    if address or not pointee.records:  # any empty array stands for no structs
        pointees.require_dtype(pointee, dtype)


def _require_access(pointee: Pointee, array: ArrayRef, address: int) -> None:
    if pointee.written:
        array_refs.require_writable(array)
    if address % pointee.align:
        fix = "a slice must start at such a boundary"
        raise Refusal(f"data aligned to {pointee.align} bytes", f"an array at {address:#x}", fix)


def _require_backed(array: ArrayRef, rule: ArrayRule) -> None:
    """A strided view has no more memory than it spans, so a contract that does not say its strides needs that much."""
    if rule.strides is None and not array.dense:
        steps = (stride for length, stride in zip(array.shape, array.strides, strict=True) if length > 1)
        if array.span < array.nbytes or any(stride < 0 for stride in steps):
            got = f"one of shape {array.shape} with strides of {array.strides} bytes"
            raise Refusal("an array that spans as many elements as it has", got, "make a contiguous copy")


def _enum(type_: Type, value: object) -> bytes:
    if isinstance(value, enum.Enum):
        # Match by name if possible, since enum.auto() counts from 1 and C++ from 0.
        namesakes = [number for name, number in type_.values if name.lower() == str(value.name).lower()]
        value = namesakes[0] if len(namesakes) == 1 else value.value
    if isinstance(value, str):
        values = dict(type_.values)
        if value not in values:
            raise Refusal(f"an integer or one of {', '.join(values)}", show(value))
        value = values[value]
    return scalars.encode(type_.dtype or "", value)


def _raw(type_: Type, data: bytes) -> bytes:
    is_text = type_.kind == "array" and type_.element and type_.element.dtype == "char"
    if len(data) != type_.size and not (is_text and len(data) < type_.size):
        raise Refusal(f"{type_.size} bytes", f"{len(data)}")
    return data.ljust(type_.size, b"\0")
