"""`cudaaot.op`: the function that users call, and handing each call to the library of its arrays."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from importlib import import_module
from typing import Any, Protocol, TypeVar, overload

from cudaaot.errors import ArgumentError
from cudaaot.runtime.memory import foreign
from cudaaot.runtime.memory.buffers import Buffer
from cudaaot.runtime.values.refusals import show
from . import eager, registration
from .definition import Definition
from .functions import function_with
from .schema import Schema, schema_of
from .streams import Array

F = TypeVar("F", bound=Callable[..., Any])

_MODULES = {"PyTorch": "pytorch", "JAX": "jax", "CuPy": "cupy", "cudaaot's Buffers": "buffers"}
_WITHIN = "an op's Arrays"
_NAME = re.compile(r"[A-Za-z_]\w*::[A-Za-z_]\w*", re.ASCII)


class Op(Protocol):
    """Its arrays are those of any library, so a type checker sees them as Any."""

    __name__: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

    def gradient(self, function: F, /) -> F: ...


@overload
def op(function: Callable[..., Any], /, *, mutates: Sequence[str] = (), name: str | None = None) -> Op: ...


@overload
def op(*, mutates: Sequence[str] = (), name: str | None = None) -> Callable[[Callable[..., Any]], Op]: ...


def op(
    function: Callable[..., Any] | None = None, /, *, mutates: Sequence[str] = (), name: str | None = None
) -> Op | Callable[[Callable[..., Any]], Op]:
    """Make a function that allocates and launches an operator of PyTorch, JAX and CuPy, and of `Buffer`s.

    `mutates` names the arguments that it writes, and `name` is PyTorch's for it, as "library::op".
    """
    if function is None:
        return partial(op, mutates=mutates, name=name)
    if not inspect.isfunction(function):
        raise ArgumentError(f"op needs a Python function, but got {show(function)}")
    if not isinstance(mutates, list | tuple | set | frozenset):
        raise ArgumentError(
            f'{function.__name__}: mutates needs a list of names such as ["x"], but got {show(mutates)}'
        )
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        needs = 'two ASCII identifiers, as in "library::op"'
        raise ArgumentError(f"{function.__name__}: name needs {needs}, but got {show(name)}")
    definition = Definition(function, schema_of(function, list(mutates)), name)
    in_python = partial(_call, definition)
    front = eager.in_c(definition, in_python, is_guarded=True)
    names = {"__call__": front, "__in_python__": in_python, "__is_traced__": bool}  # `bool()` is False
    wrapper = _function_for(definition.schema, names)
    update_wrapper(wrapper, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    del wrapper.__wrapped__

    def gradient(backward: F, /) -> F:
        definition.set_gradient(backward)
        registration.refresh_gradient(definition)
        return backward

    wrapper.gradient = gradient
    registration.add(definition, front, names)
    return wrapper  # type: ignore[no-any-return]


def _function_for(schema: Schema, names: dict[str, Any]) -> Any:
    """Dynamo needs it to be Python, with a code object of its own for each op. `pytorch.register` completes `names`."""
    declared = [inspect.Parameter(each.name, each.passing, default=each.default) for each in schema.parameters]
    values = ", ".join(each.name for each in schema.parameters)
    arrays = ", ".join(each.name for each in schema.parameters if each.kind is Array)
    scalars = ", ".join(each.name for each in schema.parameters if each.kind is not Array)
    lines = [
        f"if __is_traced__() and __is_traceable__(stream, [{arrays}], [{scalars}]): return __dispatch__({values})",
        f"return __call__({values}, stream)",
    ]
    stream = inspect.Parameter("stream", inspect.Parameter.KEYWORD_ONLY, default=None)
    return function_with([*declared, stream], lines, names, schema.name)


def _call(definition: Definition, *given: Any) -> Any:
    """The whole of any call that C declines. The caller's `stream` is last."""
    *values, stream = given
    name, library = definition.schema.name, _library_for(definition.schema, values)
    if library == _WITHIN:
        own = next(value._stream for value in values if isinstance(value, Array))
        if stream not in (None, own):
            raise ArgumentError(f"{name}: inside another op it runs on that op's stream, but got {show(stream)}")
        return definition.run_within(own, values if own.dry else definition.checked(values))
    if library == "PyTorch":
        registration.require(definition)
    module = import_module(f".{_MODULES[library]}", __package__)
    if _MODULES[library] == "buffers":
        return module.call(definition, values, stream)
    if stream is not None and not (isinstance(stream, str) and stream == "current"):
        raise ArgumentError(f"{name} runs on the stream that {library} has current, so it takes no stream= here")
    return module.call(definition, values)


def _library_for(schema: Schema, values: Sequence[object]) -> str:
    first_of: dict[str, str] = {}  # by library, the parameter
    for parameter, value in zip(schema.parameters, values, strict=True):
        if parameter.kind is Array and (value is not None or not parameter.optional):
            if not (library := _library_of(value)):
                needs = "an array of PyTorch, JAX or CuPy, or a Buffer"
                raise ArgumentError(f"{schema.name}: {parameter.name} needs {needs}, but got {show(value)}")
            first_of.setdefault(library, parameter.name)
    if len(first_of) != 1:
        got = " and ".join(f"{library} for {name}" for library, name in first_of.items()) or "only None"
        raise ArgumentError(f"{schema.name} needs arrays of one library, but got {got}")
    return next(iter(first_of))


def _library_of(value: object) -> str | None:
    if isinstance(value, Array | Buffer):
        return _WITHIN if isinstance(value, Array) else "cudaaot's Buffers"
    if foreign.is_a(value, "torch", "Tensor") or foreign.is_a(value, "torch.fx", "Proxy"):
        return "PyTorch"
    if foreign.is_a(value, "cupy", "ndarray"):
        return "CuPy"
    return "JAX" if type(value).__module__.partition(".")[0] in ("jax", "jaxlib") else None
