"""An op's gradient, as a `jax.custom_vjp`.

One function serves JAX and PyTorch, whose cotangents of complex numbers are each other's conjugates. It gets PyTorch's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy
from jax import numpy as jnp
from jax.custom_derivatives import SymbolicZero

from cudaaot.errors import ArgumentError, StateError
from cudaaot.runtime.values.refusals import show
from ..definition import Definition
from ..streams import Array


def with_gradient(
    definition: Definition, values: Sequence[Any], run: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """`run(*operands)`, which gives the result and the mutated operands. An Array's value is its operand's index."""
    name, parameters = definition.schema.name, definition.schema.parameters
    given = {parameter.name: value for parameter, value in zip(parameters, values, strict=True)}
    indices = {
        each.name: given[each.name] for each in parameters if each.kind is Array and given[each.name] is not None
    }
    types = [jax.typeof(operand) for operand in operands]
    result_types: Any = None
    differentiable = jax.custom_vjp(run)

    def forward(*primals: Any) -> tuple[Any, Any]:
        nonlocal result_types
        result, mutated = differentiable(*(primal.value for primal in primals))
        result_types = jax.tree.map(jax.typeof, result)
        arrays = {key: primals[index].value for key, index in indices.items()} | {"result": result}
        saved = {key: arrays[key] for key in definition.gradient_names if key in arrays}
        needed = [key for key, index in indices.items() if primals[index].perturbed and _is_inexact(types[index])]
        return (result, mutated), (saved, dict.fromkeys(needed))  # a dict's keys are static

    def backward(residuals: Any, cotangents: Any) -> tuple[Any, ...]:
        saved, needed = residuals
        found: list[Any] = [None] * len(types)
        if not needed or all(isinstance(each, SymbolicZero) for each in jax.tree.leaves(cotangents)):
            return tuple(found)
        if any(parameter.is_mutated for parameter in parameters):
            raise StateError(f"{name} mutates an argument, so it has no gradient, but {next(iter(needed))} needs one")
        grad = jax.tree.map(_incoming, cotangents[0], result_types)
        arguments = given | jax.tree.map(jnp.asarray, saved) | {"grad": grad}
        for key, value in definition.gradients(arguments, list(needed)).items():
            if value is not None:
                index, value = indices[key], _outgoing(f"{name}: its gradient for {key}", value, types[indices[key]])
                found[index] = value if found[index] is None else found[index] + value
        return tuple(found)

    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable(*operands)


def varying_axes(value: Any) -> frozenset[Any]:
    """The axes of the mesh along which it may differ, under `jax.shard_map`."""
    return frozenset(jax.typeof(value).manual_axis_type.varying)


def varying(value: Any, axes: frozenset[Any]) -> Any:
    missing = tuple(sorted(axes - varying_axes(value), key=str))
    return jax.lax.pcast(value, missing, to="varying") if missing else value


def placed_like(value: Any, type_: Any) -> Any:
    """With a mesh, how a value is spread over it is part of its type."""
    if type_.sharding.mesh.explicit_axes:
        value = jax.sharding.reshard(value, type_.sharding)
    return varying(value, type_.manual_axis_type.varying)


def _is_inexact(type_: Any) -> bool:
    return bool(jnp.issubdtype(type_.dtype, jnp.inexact))


def _incoming(cotangent: Any, result: Any) -> Any:
    if isinstance(cotangent, SymbolicZero) or not _is_inexact(result):
        return placed_like(jnp.zeros(result.shape, result.dtype), result)
    return jnp.conj(cotangent)


def _outgoing(what: str, value: Any, argument: Any) -> Any:
    if not isinstance(value, jax.Array | numpy.ndarray):
        raise ArgumentError(f"{what} must be an array of JAX or None, but is {show(value)}")
    if value.shape != argument.shape:
        raise ArgumentError(f"{what} must have the shape {argument.shape}, but has {value.shape}")
    value = jnp.conj(value) if jnp.issubdtype(argument.dtype, jnp.complexfloating) else jnp.real(value)
    return placed_like(value.astype(argument.dtype), argument)
