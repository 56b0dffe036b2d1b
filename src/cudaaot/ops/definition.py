"""An op apart from any library: running its body, and the rules for its results and its gradient."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cudaaot.errors import ArgumentError, StateError
from cudaaot.runtime.values.refusals import show
from .schema import Schema, checked_scalar
from .streams import Array, OpStream

_GRADIENT_NAMES = ("grad", "result")


class Definition:
    """`values` are always all of a call's arguments, in the order of `schema.parameters`."""

    def __init__(self, body: Callable[..., Any], schema: Schema, name: str | None) -> None:
        self.body, self.schema = body, schema
        self.name = name  # "library::op", if the user gave one
        self.gradient: Callable[..., Any] | None = None
        self.gradient_names: tuple[str, ...] = ()  # of its parameters

    def checked(self, values: Sequence[Any]) -> list[Any]:
        """The values, with each scalar as its parameter's own type."""
        return [
            value if parameter.kind is Array else checked_scalar(self.schema.name, parameter, value)
            for parameter, value in zip(self.schema.parameters, values, strict=True)
        ]

    def run(self, stream: OpStream, values: Sequence[Any]) -> Any:
        """Call the body on a library's own arrays, and give that library's results. This closes the stream."""
        try:
            lent = [
                stream._lend(value, is_writable=parameter.is_mutated)
                if parameter.kind is Array and value is not None
                else value
                for parameter, value in zip(self.schema.parameters, values, strict=True)
            ]
            return self.unwrapped(stream, self._call_body(stream, lent))
        finally:
            stream._close()

    def run_within(self, stream: OpStream, values: Sequence[Any]) -> Any:
        """The same, for an op that another's body calls with its Arrays. The results are Arrays too."""
        lent = list(values)
        for at, (parameter, value) in enumerate(zip(self.schema.parameters, values, strict=True)):
            if isinstance(value, Array):
                check = stream._require_writable if parameter.is_mutated else stream._require_own
                check(self.schema.name, value)
                lent[at] = stream._lend(value._value, is_writable=parameter.is_mutated)
        result = self._call_body(stream, lent)
        self.unwrapped(stream, result)
        return result

    def unwrapped(self, stream: OpStream, result: object) -> Any:
        """The library's arrays in what the body returned, which must be what its annotation says."""
        schema = self.schema
        if not schema.results:
            if result is not None:
                raise ArgumentError(f"{schema.name} is annotated to return None, but returned {show(result)}")
            return None
        items = result if schema.returns_tuple else (result,)
        if not isinstance(items, tuple) or len(items) != len(schema.results):
            count = len(schema.results)
            raise ArgumentError(f"{schema.name} must return a tuple of {count}, but returned {show(result)}")
        for at, (item, optional) in enumerate(zip(items, schema.results, strict=True)):
            if item is not None or not optional:
                stream._require_own("its result", item)
                if not item._is_new or any(item is earlier for earlier in items[:at]):
                    raise ArgumentError(
                        f"{schema.name}: each result must be a new array of its own from the stream, but one is an "
                        "argument, a slice or a repeat; return a copy"
                    )
        values = tuple(item and item._value for item in items)
        return values if schema.returns_tuple else values[0]

    def set_gradient(self, function: Callable[..., Any]) -> None:
        name, own = self.schema.name, [parameter.name for parameter in self.schema.parameters]
        if any(parameter.is_mutated for parameter in self.schema.parameters) or not self.schema.results:
            raise ArgumentError(f"{name}: an op that mutates an argument or has no result cannot have a gradient")
        declared = inspect.signature(function).parameters.values()
        for each in declared:
            is_known = (each.name in own) != (each.name in _GRADIENT_NAMES)
            if not is_known or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise ArgumentError(
                    f"{name}: its gradient's parameters are passed by name, and each is grad, result or one of the "
                    f"op's own ({', '.join(own)}) but not both; {each!s:.100} is not"
                )
        self.gradient, self.gradient_names = function, tuple(each.name for each in declared)

    def gradients(self, saved: Mapping[str, Any], needed: Sequence[str]) -> dict[str, Any]:
        """The gradient for each needed argument, or None for zero. `saved` has a value for each of `gradient_names`."""
        given = self.all_gradients(saved)
        if missing := [key for key in needed if key not in given]:
            raise StateError(self.why_no_gradient(missing[0]))
        return {key: given[key] for key in needed}

    def all_gradients(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the gradient returns, whichever keys that has."""
        name = self.schema.name
        if self.gradient is None:
            raise StateError(self.why_no_gradient(""))
        given = self.gradient(**{key: saved[key] for key in self.gradient_names})
        arrays = [parameter.name for parameter in self.schema.parameters if parameter.kind is Array]
        if not isinstance(given, Mapping) or any(key not in arrays for key in given):
            got = f"the keys {', '.join(map(show, given)):.200}" if isinstance(given, Mapping) else show(given)
            raise ArgumentError(
                f"{name}: its gradient must return a dict with keys of {', '.join(arrays)}, but got {got}"
            )
        return given

    def why_no_gradient(self, key: str) -> str:
        name = self.schema.name
        if self.gradient is None:
            return f"{name} has no gradient; define one with @{name}.gradient"
        return f"{name}: its gradient has no key {key!r}, which is needed; give None for zero"

    def _call_body(self, stream: OpStream, lent: Sequence[Any]) -> Any:
        keywords = self.schema.keywords
        count = len(lent) + 1 - len(keywords)
        return self.body(*lent[:count], **dict(zip(keywords, [*lent[count:], stream], strict=True)))
