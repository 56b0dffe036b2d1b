"""An op's parameters and results, from its function's annotations."""

import inspect
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cudaaot.contract import MAX_VALUE, MIN_VALUE
from cudaaot.errors import ArgumentError
from cudaaot.runtime.values import scalars
from cudaaot.runtime.values.refusals import show
from .streams import Array, OpStream

MAX_PARAMETERS = 64  # PyTorch's dispatcher takes no more
NO_DEFAULT: Any = inspect.Parameter.empty

_KINDS = (Array, int, float, bool, str)
_NEEDS = {int: "an integer of 64 bits", float: "a real number", bool: "True or False", str: "a string"}


class Parameter(NamedTuple):
    name: str
    kind: type  # one of _KINDS
    optional: bool
    is_mutated: bool
    default: Any
    passing: Any  # positional-only, keyword-only or either, as `inspect.Parameter.kind` has it


class Schema(NamedTuple):
    name: str  # the function's
    parameters: tuple[Parameter, ...]  # without `stream`
    results: tuple[bool, ...]  # whether each is optional
    returns_tuple: bool

    @property
    def keywords(self) -> tuple[str, ...]:
        """The parameters that the body takes only by name, which are its last."""
        return (*(each.name for each in self.parameters if each.passing is inspect.Parameter.KEYWORD_ONLY), "stream")


def schema_of(function: Callable[..., object], mutates: Sequence[str]) -> Schema:
    name = function.__name__
    try:
        hints = typing.get_type_hints(function, localns=_ANNOTATION_NAMES | function.__globals__)
    except Exception as error:  # the annotation's own
        raise ArgumentError(f"{name}: its annotations cannot be evaluated ({error!r:.200})") from None
    declared = dict(inspect.signature(function, follow_wrapped=False).parameters)
    stream = declared.pop("stream", None)
    if not stream or stream.kind is not stream.KEYWORD_ONLY or hints.get("stream") is not OpStream:
        raise ArgumentError(f"{name}: an op's parameters must end with `*, stream: cudaaot.OpStream`")
    parameters = tuple(_parameter(name, each, hints, mutates) for each in declared.values())
    arrays = [each.name for each in parameters if each.kind is Array]
    if not arrays:
        raise ArgumentError(f"{name}: an op needs a parameter that is an Array, whose library and device it runs on")
    if len(parameters) > MAX_PARAMETERS:
        raise ArgumentError(f"{name}: an op has at most {MAX_PARAMETERS} parameters, but this has {len(parameters)}")
    if unknown := [each for each in mutates if each not in arrays]:
        raise ArgumentError(f"{name}: mutates has {show(unknown[0])}, but its Arrays are {', '.join(arrays)}")
    return Schema(name, parameters, *_results(name, hints.get("return", NO_DEFAULT)))


def checked_scalar(op: str, parameter: Parameter, value: object) -> object:
    """The value as its parameter's own type. NumPy's scalars count as the numbers that they hold."""
    kind, plain = parameter.kind, scalars.plain(value)
    if value is None and parameter.optional:
        return None
    if kind is int and isinstance(plain, int) and MIN_VALUE <= plain <= MAX_VALUE:
        return operator.index(plain) + 0  # of no subclass
    if kind is float and (isinstance(plain, float) or (isinstance(plain, int) and plain.bit_length() < 1024)):
        return float(plain)
    if kind is bool and isinstance(plain, int) and plain in (0, 1):
        return bool(plain)
    if kind is str and isinstance(plain, str):
        return str.__str__(plain)
    needs = _NEEDS[kind] + (" or None" if parameter.optional else "")
    raise ArgumentError(f"{op}: {parameter.name} needs {needs}, but got {show(value)}")


# For annotations that are strings, in a function whose imports are local.
_ANNOTATION_NAMES = {"Array": Array, "OpStream": OpStream}


def _without_none(hint: Any) -> tuple[Any, bool]:
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else ()
    if len(members) == 2 and type(None) in members:
        return next(member for member in members if member is not type(None)), True
    return hint, False


def _spelled(hint: Any) -> str:
    return "no annotation" if hint is NO_DEFAULT else f"{inspect.formatannotation(hint):.100}"


def _parameter(op: str, declared: inspect.Parameter, hints: dict[str, Any], mutates: Sequence[str]) -> Parameter:
    if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
        raise ArgumentError(f"{op}: an op must name each of its parameters, but this has {declared!s:.100}")
    hint = hints.get(declared.name, NO_DEFAULT)
    kind, optional = _without_none(hint)
    if not any(kind is each for each in _KINDS):
        needs = "cudaaot.Array, int, float, bool or str, perhaps with `| None`"
        raise ArgumentError(f"{op}: {declared.name} must be annotated as {needs}, but has {_spelled(hint)}")
    parameter = Parameter(declared.name, kind, optional, declared.name in mutates, declared.default, declared.kind)
    if declared.default is NO_DEFAULT or (declared.default is None and optional):
        return parameter
    if kind is Array:
        raise ArgumentError(f"{op}: {declared.name} can have only None as its default, and then is `Array | None`")
    return parameter._replace(default=checked_scalar(op, parameter, declared.default))


def _results(op: str, hint: Any) -> tuple[tuple[bool, ...], bool]:
    if hint is type(None) or hint is Array:
        return (False,) * (hint is Array), False
    items = [_without_none(item) for item in typing.get_args(hint)] if typing.get_origin(hint) is tuple else []
    if not items or any(kind is not Array for kind, _ in items):
        needs = "None, cudaaot.Array, or a tuple such as tuple[Array, Array | None]"
        raise ArgumentError(f"{op}: its result must be annotated as {needs}, but has {_spelled(hint)}")
    return tuple(optional for _, optional in items), True
