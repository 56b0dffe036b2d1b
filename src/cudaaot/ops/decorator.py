"""`cudaaot.op`: the function that users call, and handing each call to the library of its arrays."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from importlib import import_module
from typing import Any, Protocol, TypeVar, overload

from cudaaot.errors import ArgumentError
from cudaaot.runtime.memory import foreign
from cudaaot.runtime.memory.buffers import Buffer
from cudaaot.runtime.values.refusals import show
from . import eager
from .definition import Definition
from .schema import Schema, schema_of
from .streams import Array

F = TypeVar("F", bound=Callable[..., Any])

_MODULES = {"PyTorch": "pytorch", "JAX": "jax", "CuPy": "cupy", "cudaaot's Buffers": "buffers"}
_WITHIN = "an op's Arrays"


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
    definition = Definition(function, schema_of(function, list(mutates)), name)
    wrapper = _function_for(definition.schema, eager.in_c(definition, partial(_call, definition), is_guarded=True))
    update_wrapper(wrapper, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    del wrapper.__wrapped__

    def gradient(backward: F, /) -> F:
        definition.set_gradient(backward)
        return backward

    wrapper.gradient = gradient
    return wrapper  # type: ignore[no-any-return]


def _function_for(schema: Schema, call: Callable[..., Any]) -> Any:
    """One with the op's own parameters. Dynamo needs it to be Python, with a code object of its own for each op."""
    declared = [inspect.Parameter(each.name, each.passing, default=each.default) for each in schema.parameters]
    declared.append(inspect.Parameter("stream", inspect.Parameter.KEYWORD_ONLY, default=None))
    bare = inspect.Signature([each.replace(default=each.empty) for each in declared])  # whose names are identifiers
    names: dict[str, Any] = {"__call__": call}
    text = f"def op{bare}:\n    return __call__({', '.join(bare.parameters)})\n"
    exec(compile(text, f"<the op {schema.name}>", "exec"), names)
    function = names["op"]
    defaults = [each for each in declared if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    function.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    return function


def _call(definition: Definition, *given: Any) -> Any:
    """The whole of any call that C declines. The caller's `stream` is last."""
    *values, stream = given
    name, library = definition.schema.name, _library_for(definition.schema, values)
    if library == _WITHIN:
        own = next(value._stream for value in values if isinstance(value, Array))
        if stream not in (None, own):
            raise ArgumentError(f"{name}: inside another op it runs on that op's stream, but got {show(stream)}")
        return definition.run_within(own, values if own.dry else definition.checked(values))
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
    if foreign.is_a(value, "torch", "Tensor"):
        return "PyTorch"
    if foreign.is_a(value, "cupy", "ndarray"):
        return "CuPy"
    return "JAX" if type(value).__module__.partition(".")[0] in ("jax", "jaxlib") else None
