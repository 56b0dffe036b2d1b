"""Ops on JAX's arrays. Every call goes through `jax.jit`, so the body runs once for each set of shapes and scalars."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy

from cudaaot.errors import ArgumentError
from cudaaot.runtime.values.refusals import show
from ..definition import Definition
from ..schema import Parameter, checked_scalar
from ..streams import Array
from . import gradients, tracing

MAX_COMPILED = 512  # sets of an op and its scalars. JAX bounds the shapes that it keeps for each


def call(definition: Definition, values: Sequence[Any]) -> Any:
    name = definition.schema.name
    arrays: list[Any] = []
    static: list[Any] = []  # each scalar, and each Array's index in `arrays`
    refs: dict[int, int] = {}  # `jax.jit` takes a Ref only once, and the kernels must see one address for it
    for parameter, value in zip(definition.schema.parameters, values, strict=True):
        if parameter.kind is not Array:
            static.append(_static(name, parameter, value))
        elif value is None:
            static.append(None)
        else:
            index = refs.setdefault(id(value), len(arrays)) if _is_ref(name, parameter, value) else len(arrays)
            static.append(index)
            if index == len(arrays):
                arrays.append(value)
    return _jitted(definition, definition.gradient, tuple(static), _device_for(name, arrays))(*arrays)


def _static(op: str, parameter: Parameter, value: Any) -> object:
    """A float is kept as its bytes, since -0.0 equals 0.0 and a NaN does not equal itself."""
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(
            f"{op}: {parameter.name} is a scalar, which must be known when the op is traced, but JAX is tracing it; "
            "list it in jit's static_argnames, or make it an Array"
        )
    checked = checked_scalar(op, parameter, value)
    return struct.pack("d", checked) if isinstance(checked, float) else checked


def _is_ref(op: str, parameter: Parameter, value: object) -> bool:
    if isinstance(value, jax.Ref):
        return True
    if not isinstance(value, jax.Array | numpy.ndarray):  # JAX keeps a constant in a subclass of NumPy's array
        raise ArgumentError(f"{op}: {parameter.name} needs a jax.Array or a jax.Ref, but got {show(value)}")
    if parameter.is_mutated:
        raise ArgumentError(f"{op} mutates {parameter.name}, and a jax.Array never changes; pass jax.new_ref(array)")
    return False


def _gpus() -> dict[Any, int]:
    """This process's CUDA devices in JAX, with CUDA's numbers for them."""
    try:
        return {device: device.local_hardware_id for device in jax.local_devices(backend="cuda")}
    except RuntimeError:
        return {}


def _device_for(op: str, arrays: Sequence[Any]) -> int:
    """The one to trace for: where JAX will run the call if that can be known, and else its default."""
    gpus = _gpus()
    if not gpus:
        raise ArgumentError(f"{op}: its arrays must be on a CUDA device, but JAX has none; install JAX's CUDA plugin")
    if not any(isinstance(array, jax.core.Tracer | numpy.ndarray) for array in arrays):
        first, *others = [array.sharding.device_set for array in arrays if array.committed] or [arrays[0].devices()]
        if other := next((devices for devices in others if devices != first), None):
            raise ArgumentError(f"{op}: its arrays must be on one device, but got {_named(first)} and {_named(other)}")
        if first.isdisjoint(gpus):
            raise ArgumentError(f"{op}: its arrays must be on a CUDA device, but are on {_named(first)}")
        if any(array.committed for array in arrays):
            return next(gpus[device] for device in gpus if device in first)
    return gpus.get(jax.default_device.value, next(iter(gpus.values())))


def _named(devices: set[Any]) -> str:
    return "+".join(sorted(map(str, devices)))


@lru_cache(MAX_COMPILED)
def _jitted(definition: Definition, gradient: object, static: tuple[Any, ...], device: int) -> Callable[..., Any]:
    """The gradient is part of the key, since JAX keeps what it has traced of an earlier one."""
    values = [struct.unpack("d", each)[0] if isinstance(each, bytes) else each for each in static]

    def run(*operands: Any) -> Any:
        outputs = tracing.custom_call(definition, values, operands, device, list(_gpus().values()))
        return jax.tree.map(lambda each: gradients.varying(each, gradients.varying_axes(operands[0])), outputs)

    def op(*arrays: Any) -> Any:
        operands = [array[...] if isinstance(array, jax.Ref) else array for array in arrays]
        # Under shard_map this makes JAX sum the gradient of an argument that all devices share.
        axes = frozenset().union(*map(gradients.varying_axes, operands))
        operands = [gradients.varying(operand, axes) for operand in operands]
        result, mutated = gradients.with_gradient(definition, values, run, operands)
        for index, value in mutated.items():
            arrays[index][...] = gradients.placed_like(value, jax.typeof(operands[index]))
        return result

    op.__name__ = op.__qualname__ = run.__name__ = definition.schema.name
    return jax.jit(op, inline=True)  # type: ignore[no-any-return]
