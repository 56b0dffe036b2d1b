"""The interface to c/python/ops.c and op_streams.c, which make an op's plain calls on PyTorch's and CuPy's arrays."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cudaaot.runtime import extension
from cudaaot.runtime.memory.libraries import Library
from cudaaot.runtime.values.dtypes import DType
from .definition import Definition
from .streams import Array, OpStream


class Framework(NamedTuple):
    """What C needs for the arrays of one type."""

    stream_type: type[OpStream]  # C makes one without its `__init__`
    library: Library
    # `empty(like, shape, dtype=...)` for PyTorch, and `empty(shape, dtype)` for CuPy.
    empty: Callable[..., Any]
    dtypes: dict[str, tuple[DType, Any]]  # by plain name: ours and the library's
    zeros: Callable[..., Any] | None = None  # called as `empty` is
    empty_strided: Callable[..., Any] | None = None  # the same, with strides after the shape
    current_device: Callable[[], int] | None = None  # where `empty` allocates, if not beside `like`
    # `direct_empty(shape, strides, dtype)` takes half the time of those two, but allocates on `direct_device()`.
    direct_empty: Callable[..., Any] | None = None
    direct_device: Callable[[], int] | None = None
    guards: tuple[Callable[[], object], ...] = ()  # while one is true, a call must go through the library's own ways
    forward_ad: Any = None  # PyTorch's module. So must a call while its `_current_level` is not -1
    is_grad_enabled: Callable[[], bool] | None = None  # for arrays that have `requires_grad`
    mark_mutated: Callable[[tuple[Any, ...]], object] | None = None


# By the exact type of the arrays. A library adds itself once Python has made a call with one.
frameworks: dict[type, Framework] = {}

_LETTERS: dict[type, str] = {Array: "a", int: "i", float: "f", bool: "b", str: "s"}


def in_c(definition: Definition, fallback: Callable[..., Any], *, is_guarded: bool) -> Any:
    """A callable of all an op's values, which C makes if the call is plain, and else passes to `fallback`.

    One that `is_guarded` takes the caller's `stream` last, and also steps aside for a Framework's guards and for arrays
    that need a gradient. Those go to its attribute `with_gradient`, if that is set and all else is plain.
    """
    if not extension.available:
        return fallback
    _connect()
    schema = definition.schema
    return extension.native.Eager(
        body=definition.body,
        fallback=fallback,
        unwrapped=definition.unwrapped,
        name=schema.name,
        keywords=schema.keywords,
        kinds="".join("m" if each.is_mutated else _LETTERS[each.kind] for each in schema.parameters).encode(),
        optional=bytes(each.optional for each in schema.parameters),
        results=bytes(schema.results),
        returns_tuple=schema.returns_tuple,
        is_guarded=is_guarded,
    )


@cache
def _connect() -> None:
    types = {kind.__name__: kind for kind in (Array, OpStream, Framework)}
    extension.native.connect_ops(extension.locator(types), Array, frameworks)
