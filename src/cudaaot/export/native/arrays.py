"""One array of a contract, which C knows only as a pointer and a length.

Its shape and strides are the contract's own values, so what is left to check is that they stay within that length. A
span, an mdspan or a tensor map is made from them, as runtime/launch/mdspans.py and tensor_maps.py make it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from cudaaot.contract import MAX_VALUE, ArrayRule, Expression, Operation
from cudaaot.errors import BuildError
from cudaaot.package.contract_checks import ARRAY_DTYPE_SIZES
from cudaaot.signature import Mdspan, Type, declared_box, innermost
from .expressions import Writer, equation, listed, shown
from .host_types import HostTypes, Pointer, size_of
from .steps import Term, Value, apply, every, fold, product
from .text import printable

# CUtensorMapDataType. Any other dtype moves as unsigned integers.
_MAP_TYPES = {"int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_MAP_TYPES_BY_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}
_SMALL_TENSOR_BYTES = 128 << 10

Values = Sequence[int | Value]


class Place(NamedTuple):
    """Where a value lies: in which of a function's arguments, and how far in."""

    argument: int
    offset: int = 0


class Elements(NamedTuple):
    """What an array holds. The sizes are in bytes."""

    pointer: Pointer
    size: int  # of what the caller's length counts
    item: int  # of what `shape` and `strides` count
    unit: int  # of what the contract's `length` counts
    align: int
    dtype: str | None


def is_made(type_: Type) -> bool:
    """Whether the kernel takes something that is made from the array, and not just its address."""
    return type_.kind == "tensor_map" or type_.mdspan is not None


def elements_of(rule: ArrayRule, type_: Type, types: HostTypes) -> Elements:
    declared = (type_.mdspan.pointer if type_.mdspan else type_).element
    element = innermost(declared) if declared else None
    host = types.pointee(element, rule.path) if element else None
    # These take the pointee whole, where a pointer or a span to a float4 takes an array of floats.
    is_whole = type_.kind == "tensor_map" or (type_.mdspan is not None and type_.mdspan.layout != "span")
    named = ARRAY_DTYPE_SIZES[rule.dtype] if rule.dtype else 0
    if rule.dtype and (not host or (element and element.dtype in ("char", "byte") and not is_whole)):
        host = types.of_dtype(rule.dtype)
    size = size_of(host) if host else 1
    number = element.element if element and element.kind == "vector" else None
    item = size if is_whole else named or (number.size if number else 0) or size
    is_counted = declared and declared.size and declared.kind not in ("void", "untyped") and type_.kind != "tensor_map"
    dtype = rule.dtype or (element.dtype if element else None)
    if type_.kind == "tensor_map" and not (host and size in _MAP_TYPES_BY_SIZE):
        raise BuildError(
            f"{printable(rule.path)} is a tensor map, which needs elements of 1, 2, 4 or 8 bytes, and a pointer does "
            "not say which; give it a dtype in its contract"
        )
    return Elements(
        pointer=Pointer(host, not rule.written or bool(element and element.const)),
        size=size,
        item=item,
        unit=declared.size if declared and is_counted else size,
        align=16 if type_.kind == "tensor_map" else max(1, declared.align & -declared.align) if declared else 1,
        dtype=dtype,
    )


def with_every_axis(rule: ArrayRule, type_: Type) -> tuple[ArrayRule, list[Expression], list[str]]:
    """The rule with a `shape` that has each axis, if any is needed; what that requires; and the new sizes in it."""
    extents: Sequence[int | None] | None = None
    if type_.mdspan and type_.mdspan.layout != "span":
        extents = type_.mdspan.extents
    elif type_.kind == "tensor_map":
        extents = [None] * len(rule.box or declared_box(type_))
    elif rule.strides is not None:
        extents = [None] * len(rule.strides)
    if extents is None or (rule.shape is not None and rule.starred is None):
        return rule, [], []
    shape, star = rule.shape or (), rule.starred or 0
    axes = range(star, len(extents) - len(shape[star + 1 :]))
    if shape and len(axes) == 1:
        return replace(rule, starred=None), [], []
    new: list[Expression] = [
        f"{rule.path} extent{axis}" if extents[axis] is None else extents[axis] or 0 for axis in axes
    ]
    total = reduce(lambda a, b: Operation("*", (a, b)), new or [1])
    requires: list[Expression] = [Operation("==", (total, shape[star]))] if shape else []
    whole = replace(rule, shape=(*shape[:star], *new, *shape[star + 1 :]), starred=None)
    return whole, requires, [name for name in new if isinstance(name, str)]


class ArraySteps:
    """`pointer` and `length` are where the caller's are, and `place` is where the kernel's parameter or field is."""

    def __init__(
        self,
        writer: Writer,
        rule: ArrayRule,
        type_: Type,
        elements: Elements,
        place: Place,
        pointer: Place,
        length: int,
    ) -> None:
        self._writer, self._rule, self._type, self._elements, self._place = writer, rule, type_, elements, place
        self._name = printable(rule.path)
        self._address = writer.addresses[rule.path] = writer.keep(apply("load", *pointer, 8, 0))
        self._length = writer.keep(apply("capped", apply("load", length, 0, 8, 0), MAX_VALUE // elements.size))
        self._too_large = f"the size of {self._name}"
        self._shape: Values = ()
        self._strides: Values = ()
        self._is_filled: int | Value = 1
        self._reach: int | Value = 0  # in items, up to and with the farthest

    def check(self) -> None:
        writer, rule, name = self._writer, self._rule, self._name
        others = [each for each in (rule.length, rule.align) if each is not None]
        writer.prepare([*(rule.shape or ()), *(rule.strides or ()), *others])
        if is_made(self._type):
            writer.do("clear", *self._place, self._type.size)
        if not rule.optional:
            is_there = apply("or", self._address, apply("eq", self._length, 0))
            writer.require(is_there, f"{name} is null, and its contract does not make it optional")
        with writer.when(self._address if rule.optional else None):
            self._require_aligned(self._elements.align, str(self._elements.align))
            if rule.shape is not None:
                self._check_reach(rule.shape)
            if rule.length is not None:
                self._check_length(rule.length)
            if rule.align is not None:
                align = writer.value(rule.align)
                self._require_aligned(align, equation([rule.align], [align]))
            if self._type.mdspan:
                self._make_mdspan(self._type.mdspan)

    def _require_aligned(self, align: int | Value, spelled: str) -> None:
        message = f"{self._name} needs data aligned to {spelled} bytes, but is at {{{self._address.slot}x}}"
        self._writer.require(1 if align == 1 else apply("divides", align, self._address), message)

    def _check_reach(self, shape: Sequence[Expression]) -> None:
        writer, rule, name = self._writer, self._rule, self._name
        self._shape = [writer.value(each) for each in shape]
        layout = f"the shape {equation(shape, self._shape)}"
        writer.require(every([apply("le", 0, n) for n in self._shape]), f"{name} cannot have {layout}")
        self._is_filled = writer.let(every([apply("lt", 0, n) for n in self._shape]))
        reach = product(self._shape)
        if rule.strides is not None:
            self._strides = [writer.value(each) for each in rule.strides]
            layout += f" and the strides {equation(rule.strides, self._strides)}"
            forwards = self._on_stepped_axes([apply("le", 0, stride) for stride in self._strides])
            writer.require(forwards, f"{name} needs no negative stride, but has {layout}")
            steps = [apply("mul", apply("sub", n, 1), s) for n, s in zip(self._shape, self._strides, strict=True)]
            reach = fold("add", [1, *steps])
        self._reach = writer.let(apply("if", self._is_filled, reach, 0), self._too_large)
        needs = writer.let(
            self._rescaled(self._reach, self._elements.item, self._elements.size, "cdiv"), self._too_large
        )
        message = f"{name} needs a length of at least {shown(needs)} for {layout}, but got {shown(self._length)}"
        writer.require(apply("le", needs, self._length), message)

    def _on_stepped_axes(self, conditions: Sequence[Term]) -> Term:
        """An axis of length 1, like any axis of an empty array, may have any stride."""
        held = [apply("or", each, apply("eq", n, 1)) for each, n in zip(conditions, self._shape, strict=False)]
        return 1 if every(held) == 1 else apply("if", self._is_filled, every(held), 1)

    @staticmethod
    def _rescaled(count: Term, size: int, new_size: int, divide: str = "quotient") -> Term:
        return count if size == new_size else apply(divide, apply("mul", count, size), new_size)

    def _count(self, unit: int) -> int | Value:
        """How many things of that size the array has: by its shape, if it has one."""
        if self._rule.shape is None:
            count = self._rescaled(self._length, self._elements.size, unit)
        else:
            items = self._reach if self._rule.strides is None else apply("if", self._is_filled, product(self._shape), 0)
            count = self._rescaled(items, self._elements.item, unit)
        return self._writer.let(count, self._too_large)

    def _check_length(self, length: Expression) -> None:
        needs, has = self._writer.value(length), self._count(self._elements.unit)
        message = f"{self._name} needs a length of at least {equation([length], [needs])}, but got {shown(has)}"
        self._writer.require(apply("le", needs, has), message + self._writer.describe([length], ", with "))

    def _dense_strides(self, is_left: bool = False) -> Values:
        strides: list[int | Value] = [1]
        for length in (self._shape if is_left else self._shape[::-1])[:-1]:
            strides.append(self._writer.let(apply("mul", strides[-1], apply("most", length, 1)), self._too_large))
        return (strides if is_left else strides[::-1])[: len(self._shape)]

    def _is_dense(self, is_left: bool = False) -> Term:
        if self._rule.strides is None:
            return 1
        pairs = zip(self._strides, self._dense_strides(is_left), strict=True)
        return self._on_stepped_axes([apply("eq", stride, dense) for stride, dense in pairs])

    def _make_mdspan(self, mdspan: Mdspan) -> None:
        writer, name, is_left = self._writer, self._name, mdspan.layout == "left"
        extents, strides = self._shape, []
        if mdspan.layout == "stride":
            for axis, dense in enumerate(self._dense_strides()):
                is_stepped = every([self._is_filled, apply("lt", 1, extents[axis])])
                strides.append(
                    writer.let(apply("if", is_stepped, self._strides[axis], dense)) if self._strides else dense
                )
        else:
            got = listed(map(shown, self._strides))
            order = "Fortran" if is_left else "C"
            writer.require(self._is_dense(is_left), f"{name} must be dense in {order} order, but has the strides {got}")
        if mdspan.layout == "span":
            extents = [self._span_extent(mdspan.extents[0])]
        statics = [
            apply("eq", n, static) for n, static in zip(extents, mdspan.extents, strict=True) if static is not None
        ]
        wanted = listed("any" if static is None else str(static) for static in mdspan.extents)
        writer.require(every(statics), f"{name} needs the extents {wanted}, but got {listed(map(shown, extents))}")

        numbers = [*(n for n, static in zip(extents, mdspan.extents, strict=True) if static is None), *strides]
        if mdspan.index.size < 8:
            fits = every([apply("le", number, mdspan.max_index) for number in (*numbers, self._reach)])
            writer.require(fits, f"{name} is too large for {printable(mdspan.index.name)} to index")
        argument, start = self._place
        writer.do("store", argument, start + mdspan.pointer_offset, 8, self._address)
        for offset, number in zip((*mdspan.extent_offsets, *mdspan.stride_offsets), numbers, strict=True):
            writer.do("store", argument, start + offset, mdspan.index.size, number)

    def _span_extent(self, static: int | None) -> int | Value:
        """A span has the whole length, unless its shape or its type says less."""
        unit, has_shape = self._elements.unit, self._rule.shape is not None
        count = self._count(unit)
        if static is not None and not has_shape:
            return self._writer.let(apply("least", count, static))
        if (self._elements.item if has_shape else self._elements.size) % unit:
            message = f"{self._name} needs whole elements of {unit} bytes"
            self._writer.require(apply("divides", unit, self._count(1)), message)
        return count

    def make_map(self) -> None:
        """This is last, since it calls the driver."""
        writer, rule, name, item = self._writer, self._rule, self._name, self._elements.item
        expressions = rule.box or declared_box(self._type)
        swizzle_rule = self._type.swizzle if rule.swizzle is None else rule.swizzle
        if not 1 <= len(expressions) <= 5:
            raise BuildError(f"{name} is a tensor map of {len(expressions)} axes, and the limit is 1 to 5")
        writer.prepare([*expressions, swizzle_rule])
        with writer.when(self._address if rule.optional else None):
            shape = listed(map(shown, self._shape))
            writer.require(self._is_filled, f"{name} is a tensor map, which cannot have the empty shape {shape}")
            box, swizzle = [writer.value(each) for each in expressions], writer.value(swizzle_rule)
            self._check_box(box, swizzle, f"box = {equation(expressions, box)} and swizzle = {shown(swizzle)}")
            *outer, last = self._strides or self._dense_strides()
            # An axis of length 1 may have any stride, and is never stepped along.
            starts = [
                writer.let(apply("if", apply("lt", 1, n), apply("mul", stride, item), 0), self._too_large)
                for n, stride in zip(self._shape, outer, strict=False)
            ]
            is_dense_row = apply("or", apply("eq", last, 1), apply("eq", self._shape[-1], 1))
            writer.require(
                every([is_dense_row, *(apply("divides", 16, start) for start in starts)]),
                f"{name} needs a dense last axis, and other strides that are multiples of 16 bytes, but has the "
                f"strides {listed(map(shown, [*outer, last]))} in elements of {item} bytes",
            )
            strides = [apply("if", apply("lt", 1, n), start, 16) for n, start in zip(self._shape, starts, strict=False)]
            rows_are_aligned = every([apply("divides", 256, start) for start in (self._address, *starts)])
            is_small = apply("lt", self._reach, _SMALL_TENSOR_BYTES // item)
            options = [self._address, swizzle, apply("if", rows_are_aligned, 256, 128)]
            options.append(apply("if", self._is_dense(), 0, is_small))
            first, *_ = [writer.keep(each) for each in (*options, *self._shape[::-1], *box[::-1], *strides[::-1])]
            data_type = _MAP_TYPES.get(self._elements.dtype or "", _MAP_TYPES_BY_SIZE[item])
            numbers = Value(first.slot, onwards=True)
            writer.do("encode", *self._place, data_type, len(box), numbers, message=f", for the tensor map {name}")

    def _check_box(self, box: Values, swizzle: int | Value, has: str) -> None:
        def require(condition: Term, needs: str) -> None:
            self._writer.require(condition, f"{self._name} needs {needs}, but has {has}")

        require(every([each for n in box for each in (apply("le", 1, n), apply("le", n, 256))]), "a box of 1 to 256")
        choices = [apply("eq", swizzle, each) for each in (0, 32, 64, 128)]
        require(fold("or", choices), "a swizzle of 0, 32, 64 or 128")
        row = self._writer.let(apply("mul", box[-1], self._elements.item), self._too_large)
        require(apply("divides", 16, row), "a box whose rows are a multiple of 16 bytes")
        require(apply("or", apply("eq", swizzle, 0), apply("le", row, swizzle)), "a box whose rows fit its swizzle")
