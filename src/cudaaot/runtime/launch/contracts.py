"""Holding one launch to its kernel's contract, and wording the refusal. c/core/contract.c accepts the same launches."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cudaaot.contract import SHAPE_NAMES, ArrayRule, Expression, Member, Source, names_in, spell
from cudaaot.errors import ArgumentError
from ..core.devices import limits_of
from ..memory.array_refs import ArrayRef
from ..values import scalars
from ..values.expressions import Undefined, evaluate
from ..values.refusals import Refusal
from . import tensor_maps
from .config import KEYWORD_CHECKS, LaunchConfig, require_fit, resident_blocks
from .loaded_kernel import LoadedKernel
from .members import Members, Passed, range_of


class Checker:
    """Completes the `packed` parameters with the integers and the tensor maps that the contract makes."""

    def __init__(
        self, kernel: LoadedKernel, passed: Passed, packed: list[bytearray], options: Mapping[str, object]
    ) -> None:
        assert kernel.members
        self._members: Members = kernel.members
        self._kernel, self._passed, self._packed, self._options = kernel, passed, packed, options
        self._contract = self._members.contract
        self._values = dict(self._contract.values)
        self._origins: dict[str, str] = {}  # of the names that the caller's arguments decide
        self._keywords: dict[str, Any] = {}

    def check(self) -> LaunchConfig:
        self._for_each_array(self._check_rank, required=True)
        self._take_values()
        self._for_each_array(self._check_array)
        for condition in self._contract.requires:
            if not self._value(condition):
                values = self._describe([condition]) or "that is false"
                raise ArgumentError(
                    f"{self._kernel.name} needs {spell(condition)}, but {values}{self._whence([condition], '; ')}"
                )
        config = LaunchConfig(*map(self._keyword, LaunchConfig._fields))
        require_fit(self._kernel, config)
        self._for_each_array(self._make_map)
        return config

    def _for_each_array(self, check: Callable[[ArrayRule, ArrayRef], None], required: bool = False) -> None:
        for rule in self._contract.arrays:
            try:
                if array := self._passed.arrays.get(rule.path):
                    check(rule, array)
                elif required and not rule.optional:
                    raise Refusal("an array", "none", "its contract does not make it optional")
            except Refusal as refusal:
                raise self._error(rule.path, self._members.arrays[rule.path], refusal) from None

    def _error(self, path: str, member: Member, refusal: Refusal) -> ArgumentError:
        refusal.path = path.partition(".")[2]
        param = self._kernel.info.params[member.param]
        return refusal.as_error(f"{self._kernel.name}: argument {member.param + 1} ({param})")

    def _check_rank(self, rule: ArrayRule, array: ArrayRef) -> None:
        items, rank = rule.strides if rule.shape is None else rule.shape, len(array.shape)
        if items is not None and (rank != len(items) if rule.starred is None else rank < len(items) - 1):
            what = "strides" if rule.shape is None else "shape"
            raise Refusal(f"the {what} {_spell_all(items, rule.starred)}", f"an array of shape {array.shape}")
        if rule.strides is not None and None in _strides(array):
            needs = f"strides that are whole elements of {array.dtype.itemsize} bytes"
            raise Refusal(needs, f"strides of {array.strides} bytes")

    def _take_values(self) -> None:
        sources = self._members.sources
        for name, source in sources.items():
            self._values[name], self._origins[name] = self._given_by(source), f"from {source.rule.path}"
        for path, member in self._members.integers.items():
            place = slice(member.offset, member.offset + member.type.size)
            if path in self._passed.integers or path not in sources:
                self._values[path] = int.from_bytes(
                    self._packed[member.param][place], "little", signed=member.is_signed
                )
                self._origins[path] = f"{'in ' if '.' in path else ''}argument {member.param + 1}"
                continue
            try:
                number = scalars.integer(self._values[path], *range_of(member))
            except Refusal as refusal:
                refusal.fix = self._whence([path])
                raise self._error(path, member, refusal) from None
            self._packed[member.param][place] = scalars.integer_bytes(number, member.type.size)

    def _given_by(self, source: Source) -> int:
        if not (array := self._passed.arrays.get(source.rule.path)):
            return 0
        return (_strides(array) if source.is_stride else _lengths(source.rule, array))[source.item] or 0

    def _check_array(self, rule: ArrayRule, array: ArrayRef) -> None:
        if rule.shape is not None and (shape := self._all(rule.shape)) != _lengths(rule, array):
            needs = _equation(_spell_all(rule.shape, rule.starred), shape)
            raise Refusal(f"the shape {needs}", str(array.shape), self._whence(rule.shape))
        if rule.strides is not None:
            wanted, strides = self._all(rule.strides), _strides(array)
            if array.address and any(n > 1 and a != b for n, a, b in zip(array.shape, wanted, strides, strict=True)):
                needs = _equation(_spell_all(rule.strides), wanted)
                raise Refusal(f"the strides {needs}", str(strides), self._whence(rule.strides))
        if rule.length is not None:
            length, has = self._value(rule.length), array.nbytes // self._members.unit(rule)
            if has < length:
                needs = f"a length of at least {_equation(spell(rule.length), length)}"
                raise Refusal(needs, str(has), self._whence([rule.length]))
        if rule.align is not None and ((align := self._value(rule.align)) < 1 or array.address % align):
            needs = f"data aligned to {_equation(spell(rule.align), align)} bytes"
            raise Refusal(needs, f"an array at {array.address:#x}", self._whence([rule.align]))

    def _make_map(self, rule: ArrayRule, array: ArrayRef) -> None:
        if rule.box is None:
            return
        box, swizzle = self._all(rule.box), 0 if rule.swizzle is None else self._value(rule.swizzle)
        if given := self._passed.maps.get(rule.path):
            return tensor_maps.require_same(given, (box, swizzle))
        member = self._members.arrays[rule.path]
        descriptor = tensor_maps.for_box(array, self._kernel.device, box, swizzle)
        self._packed[member.param][member.offset : member.offset + len(descriptor)] = descriptor

    def _keyword(self, keyword: str) -> Any:
        """A launch keyword's checked value."""
        if keyword not in self._keywords:
            self._keywords[keyword] = self._compute_keyword(keyword)
        return self._keywords[keyword]

    def _compute_keyword(self, keyword: str) -> Any:
        check, given, rule = KEYWORD_CHECKS[keyword], self._options.get(keyword), getattr(self._contract, keyword)
        if rule is None:
            return check(self._kernel, given)
        is_shape = keyword in ("grid", "block", "cluster")
        expressions = rule if is_shape else (rule,)
        numbers = self._all(expressions)
        spelled = spell(expressions[0]) if len(numbers) == 1 else _spell_all(expressions)
        says = f"its contract has {keyword} = {_equation(spelled, numbers[0] if len(numbers) == 1 else numbers)}"
        says += self._whence(expressions, "; ")
        try:
            if keyword == "cluster" and set(numbers) == {1}:
                value = None
            else:
                value = check(self._kernel, numbers if is_shape else numbers[0] if "_" in keyword else bool(numbers[0]))
        except ArgumentError as error:
            raise ArgumentError(f"{error}; {says}") from None
        if given is not None and (checked := check(self._kernel, given)) != ((1, 1, 1) if value is None else value):
            raise ArgumentError(f"{self._kernel.name} got {keyword}={checked}, which need not be passed: {says}")
        return value

    def _value_of(self, name: str) -> int:
        kernel = self._kernel
        if name not in self._values:
            if name in SHAPE_NAMES:
                keyword, axis = name.split(".")
                shape = self._keyword(keyword) or kernel.info.required_cluster or (1, 1, 1)
                self._values[name] = shape["xyz".index(axis)]
            elif name == "sms":
                self._values[name] = limits_of(kernel.device).multiprocessors
            else:
                self._values[name] = resident_blocks(kernel, *map(self._keyword, ("block", "shared_bytes", "cluster")))
        return self._values[name]

    def _value(self, expression: Expression) -> int:
        try:
            return evaluate(expression, self._value_of, lambda path: path not in self._passed.arrays)
        except Undefined as why:
            values = f", with {values}" if (values := self._describe([expression])) else ""
            raise ArgumentError(
                f"{self._kernel.name}: its contract's {spell(expression)} has no value, since {why}{values}"
                f"{self._whence([expression], '; ')}"
            ) from None

    def _all(self, expressions: Sequence[Expression]) -> tuple[int, ...]:
        return tuple(map(self._value, expressions))

    def _describe(self, expressions: Iterable[Expression]) -> str:
        """`d = 510, VEC = 4`"""
        values = [f"{name} = {self._values[name]}" for name in _names(expressions) if name in self._values]
        tested = (path for path in self._members.rules if any(f"{path} is None" in spell(each) for each in expressions))
        arrays = [f"{path} is {'an array' if path in self._passed.arrays else 'None'}" for path in tested]
        return ", ".join(values + arrays)

    def _whence(self, expressions: Iterable[Expression], prefix: str = "") -> str:
        """`rows is from x, d is argument 5`"""
        origins = [f"{name} is {self._origins[name]}" for name in _names(expressions) if name in self._origins]
        return prefix + ", ".join(origins) if origins else ""


def _names(expressions: Iterable[Expression]) -> Iterable[str]:
    return dict.fromkeys(name for expression in expressions for name in names_in(expression))


def _lengths(rule: ArrayRule, array: ArrayRef) -> tuple[int, ...]:
    """The array's shape, with the axes that the rule stars as one."""
    if rule.shape is None or rule.starred is None:
        return array.shape
    end = len(array.shape) - (len(rule.shape) - rule.starred - 1)
    return (*array.shape[: rule.starred], math.prod(array.shape[rule.starred : end]), *array.shape[end:])


def _strides(array: ArrayRef) -> tuple[int | None, ...]:
    """In elements, or None for one that is not. An axis that is never stepped along gives its dense stride."""
    size, shape = array.dtype.itemsize, array.shape
    return tuple(
        math.prod(shape[axis + 1 :]) if shape[axis] == 1 or not array.address else None if step % size else step // size
        for axis, step in enumerate(array.strides)
    )


def _spell_all(expressions: Sequence[Expression], starred: int | None = None) -> str:
    items = [("*" if at == starred else "") + spell(each) for at, each in enumerate(expressions)]
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def _equation(spelled: str, value: object) -> str:
    return spelled if spelled == str(value) else f"{spelled} = {value}"
