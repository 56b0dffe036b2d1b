"""C++ types as Python annotations that allow what a launch accepts.

Text from the package appears only inside `ascii()`, which makes a string literal of anything.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cudaaot.binary import limits
from cudaaot.contract import ArrayRule
from cudaaot.signature import Field, Type, stands_for_first_member
from . import names

# NumPy may not be installed, so its types are described by what they have.
PRELUDE = """\
_T = _t.TypeVar("_T", covariant=True)

class _CTypesScalar(_t.Protocol[_T]):
    @property
    def value(self) -> _T: ...

class _NumPyInteger(_t.Protocol):
    def __index__(self) -> int: ...
    def bit_count(self) -> int: ...

class _NumPyFloat(_t.Protocol):
    def as_integer_ratio(self) -> tuple[int, int]: ...

class _NumPyValue(_t.Protocol):
    @property
    def __array_interface__(self) -> _t.Any: ...

class _DLPackArray(_t.Protocol):
    def __dlpack_device__(self) -> _t.Any: ...

class _CudaArray(_t.Protocol):
    @property
    def __cuda_array_interface__(self) -> _t.Any: ...

class _Handle(_t.Protocol):
    @property
    def ptr(self) -> int: ...

_Integer: _t.TypeAlias = int | _NumPyInteger | _CTypesScalar[int]
_Bool: _t.TypeAlias = _Integer | _NumPyValue
_Real: _t.TypeAlias = float | _NumPyInteger | _NumPyFloat | _CTypesScalar[float]
_Complex: _t.TypeAlias = complex | _Real | _NumPyValue
_Array: _t.TypeAlias = _DLPackArray | _CudaArray | _cudaaot.View
_Pointer: _t.TypeAlias = _Array | _Integer | _ctypes.c_void_p | None
_Raw: _t.TypeAlias = bytes | _NumPyValue | _ctypes.Structure | _ctypes.Union | _ctypes.Array[_t.Any]
_Extent: _t.TypeAlias = _Integer | _t.Sequence[_Integer]
"""

OR_ELLIPSIS = " | _types.EllipsisType"

_SCALARS = {"bool": "_Bool", "char": "_Integer | bytes", "float": "_Real", "bfloat": "_Real", "complex": "_Complex"}
_MAX_TUPLE_LENGTH = 8  # a longer array's length is checked only at the launch
# Many structs can share one anonymous member, whose names are then spelled out for each of them.
_MAX_ANONYMOUS_BYTES = 5_000_000


class _Record(NamedTuple):
    """A struct or union, with the annotations of its members."""

    name: str  # "" if it has none in C++
    members: str  # the text of a dict
    others: str  # the union of the forms that it takes besides a dict
    shape: tuple[object, ...]  # what tells it from a namesake, in terms that do not depend on the other types


def struct_name(type_: Type) -> str:
    return type_.name.removeprefix("const ")


class Annotations:
    """Gives each compound type an alias, so that the text grows with the number of types and not with their depth.

    `inferred` has each field that some contract takes from an array, with the name of its struct. A struct is one
    TypedDict for all kernels, so such a field takes `...` in each.
    """

    def __init__(self, inferred: Collection[tuple[str, str]] = ()) -> None:
        self._inferred = inferred
        self._by_identity: dict[int, str] = {}  # to hash a type is to walk all of it
        self._aliases: dict[str | _Record, str] = {}
        self._anonymous_bytes = 0

    def of(self, type_: Type) -> str:
        """The type must live as long as this object."""
        if id(type_) not in self._by_identity:
            self._by_identity[id(type_)] = self._annotate(type_)
        return self._by_identity[id(type_)]

    def under(self, rule: ArrayRule, type_: Type) -> str:
        """Of a parameter that a contract lists, which takes neither an address nor bytes."""
        self.of(type_)  # the structs that it names are exported with or without a contract
        forms = ["_cudaaot.TensorMap"] if type_.kind == "tensor_map" else []
        if type_.kind != "tensor_map" or type_.element or rule.box:
            forms.append("_Array")
        return " | ".join([*forms, "None"] if rule.optional else forms)

    def definitions(self, taken: Collection[str]) -> tuple[list[str], list[str]]:
        """The lines that define the aliases so far, and the names that they give to structs."""
        records = [meaning for meaning in self._aliases if isinstance(meaning, _Record) and meaning.name]
        alike: Counter[object] = Counter()  # structs may differ only in what their members' types hold
        claims = []
        for record in records:
            alike[record.shape] += 1
            claims.append(names.Claim(record.name, (), (record.shape, alike[record.shape])))
        structs = dict(zip(records, names.settle(claims, taken), strict=True))
        lines = []
        for meaning, alias in self._aliases.items():
            if isinstance(meaning, _Record):
                name = structs.get(meaning, f"{alias}Members")
                lines.append(f'{name} = _t.TypedDict("{name}", {meaning.members})')
                meaning = f"{name} | {meaning.others}"
            lines.append(f"{alias}: _t.TypeAlias = {meaning}")
        return lines, list(structs.values())

    def _annotate(self, type_: Type) -> str:
        match type_.kind:
            case "scalar":
                family = (type_.dtype or "").partition("_")[0].rstrip("0123456789")
                number = "_Integer | _Handle" if type_.dtype == "uint64" else _SCALARS.get(family, "_Integer")
                return self._alias(f"{number} | {self._alias(self._record(type_))}") if type_.fields else number
            case "pointer":
                return "_Pointer"
            case "enum":
                literal = ", ".join(ascii(name) for name, _ in type_.values)
                return self._alias(f"_Integer | _enum.Enum | _t.Literal[{literal}]") if literal else "_Integer"
            case "tensor_map":
                return f"_cudaaot.TensorMap | bytes{' | _Array' if type_.element else ''}"
            case "vector" | "array":
                return self._alias(self._elements(type_))
            case "struct" | "union":
                record = self._alias(self._record(type_)) if type_.fields else "tuple[()] | _Raw"
                return self._alias(f"_Array | {record}") if type_.mdspan else record
        if type_.dtype:  # PTX declares an integer, and eight bytes of one may be an address
            return "_Pointer" if type_.size == 8 else "_Integer"
        return "object"

    def _alias(self, meaning: str | _Record) -> str:
        return self._aliases.setdefault(meaning, f"_Type{len(self._aliases)}")

    def _elements(self, type_: Type) -> str:
        assert type_.element
        element = self.of(type_.element)
        items = [element] * type_.count if 0 < type_.count <= _MAX_TUPLE_LENGTH else [element, "..."]
        forms = [f"tuple[{', '.join(items)}]", "list[_t.Any]", "_Raw"]
        if type_.kind == "vector":
            forms += [f"_t.Mapping[str, {element}]", *(["complex"] if type_.count == 2 else [])]
        return " | ".join(forms)

    def _record(self, type_: Type) -> _Record:
        spelled = struct_name(type_)

        def of_field(field: Field) -> str:
            return self.of(field.type) + (OR_ELLIPSIS if (spelled, field.name) in self._inferred else "")

        members = {
            field.name: f"_t.NotRequired[{of_field(field)}]" if overlaps else of_field(field)
            for field, overlaps in self._members(type_)
        }
        others = "_cudaaot.zeroed | _Raw"
        if type_.kind != "union":
            others = f"tuple[{', '.join(map(of_field, type_.fields))}] | {others}"
        if stands_for_first_member(type_):
            others += f" | {self.of(type_.fields[0].type)}"
        name = "" if spelled.startswith("(unnamed") else names.identifier(spelled, "Struct")
        text = ", ".join(f"{key!a}: {annotation}" for key, annotation in members.items())
        return _Record(name, f"{{{text}}}", others, (name, *((f.name, f.type.size) for f in type_.fields)))

    def _members(self, type_: Type) -> Iterator[tuple[Field, bool]]:
        """Each with whether it overlaps another. Those of an anonymous struct or union count as their parent's."""
        pending = [(field, type_.kind == "union") for field in reversed(type_.fields)]
        while pending:
            field, overlaps = pending.pop()
            if field.name:
                yield field, overlaps
                continue
            pending += [(inner, overlaps or field.type.kind == "union") for inner in reversed(field.type.fields)]
            self._anonymous_bytes += sum(len(inner.name) + 10 for inner in field.type.fields)
            limits.check("the size of the anonymous members of structs", self._anonymous_bytes, _MAX_ANONYMOUS_BYTES)
