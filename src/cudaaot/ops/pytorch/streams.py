"""Running an op's body on tensors: real ones, and the meta and fake ones of tracing."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from cudaaot.errors import ArgumentError
from cudaaot.runtime.memory import foreign
from cudaaot.runtime.memory.libraries import Library
from cudaaot.runtime.values import dtypes
from cudaaot.runtime.values.dtypes import DType
from cudaaot.runtime.values.refusals import show
from .. import eager
from ..definition import Definition
from ..schema import Parameter, checked_scalar
from ..streams import Array, Axes, OpStream, strides_in_order

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_DTYPES = {str(name): (ours, getattr(torch, name)) for name, ours in dtypes.BY_NAME.items() if hasattr(torch, name)}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size
_SYMBOLIC = {
    int: (torch.SymInt, torch.fx.Proxy),
    float: (torch.SymFloat, torch.SymInt, torch.fx.Proxy),
    bool: (torch.SymBool, torch.fx.Proxy),
    str: (torch.fx.Proxy,),
}


class TensorStream(OpStream):
    __slots__ = ()

    _like: Any  # an argument

    def _allocate(self, shape: Axes, dtype: DType, order: Axes) -> Any:
        if dtype not in _DTYPES:
            raise ArgumentError(f"{self._name}: PyTorch has no dtype {dtype}")
        like, theirs = self._like, _DTYPES[dtype][1]
        if list(order) == sorted(order):
            return like.new_empty(shape, dtype=theirs)
        return like.new_empty_strided(shape, strides_in_order(shape, order), dtype=theirs)

    def _address(self, value: Any) -> int:
        return int(value.data_ptr())

    def _copy(self, destination: Any, source: Any) -> None:
        _as_integers(destination).copy_(_as_integers(source))

    def _fill(self, destination: Any, value: Any, element: bytes) -> None:
        bits = int.from_bytes(element, "little", signed=True)
        _as_integers(destination).fill_(bits if len(element) in _INTEGERS else value)

    def _zero(self, destination: Any) -> None:
        _as_integers(destination).zero_()


class DryStream(TensorStream):
    """Sizes may be symbolic, and then each comparison of them that is not already known becomes a guard."""

    __slots__ = ()
    dry = True

    def _describe(self, value: Any) -> tuple[Axes, Axes, DType]:
        return tuple(value.shape), value.stride(), dtypes.dtype_of(value.dtype)

    def _length(self, given: Any) -> int:
        return given if isinstance(given, torch.SymInt) and not holds(given < 0) else super()._length(given)

    def _is_dense(self, array: Array) -> bool:
        packed = padded = 1  # PyTorch counts an axis that may be empty as one of length 1
        for length, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
            if not (holds(length == 1) or holds(stride == packed) or holds(stride == padded)):
                return holds(array.size == 0)
            packed, padded = packed * length, padded * torch.sym_max(length, 1)
        return True

    def _copy(self, destination: Any, source: Any) -> None:
        pass

    def _zero(self, destination: Any) -> None:
        pass


def run(definition: Definition, *values: Any) -> Any:
    """The whole of any call on real tensors that C declines."""
    with torch._C.DisableTorchFunctionSubclass():
        like = _first_tensor(definition, values)
        library = foreign.library_of(like)
        stream = TensorStream(definition.schema.name, _device_of(definition, like), library)
        stream._like = like
        if library and library.exchange_api and type(like) in PLAIN_TYPES:
            eager.frameworks.update(dict.fromkeys(PLAIN_TYPES, _framework(library)))
        checked = definition.checked(values)
        torch.autograd.graph.increment_version(mutated(definition, values))
        return definition.run(stream, checked)


def run_dry(definition: Definition, *values: Any) -> Any:
    like = _first_tensor(definition, values)
    stream = DryStream(definition.schema.name, like.device.index if like.is_cuda else None)
    stream._like = like
    return definition.run(stream, checked(definition, values))


def checked(definition: Definition, values: Sequence[Any]) -> list[Any]:
    """Like `Definition.checked`, but a scalar may be symbolic."""
    name = definition.schema.name
    return [_checked(name, *each) for each in zip(definition.schema.parameters, values, strict=True)]


def mutated(definition: Definition, values: Sequence[Any]) -> list[Any]:
    pairs = zip(definition.schema.parameters, values, strict=True)
    return [value for parameter, value in pairs if parameter.is_mutated and value is not None]


def _checked(op: str, parameter: Parameter, value: Any) -> Any:
    if parameter.kind is not Array:
        return value if isinstance(value, _SYMBOLIC[parameter.kind]) else checked_scalar(op, parameter, value)
    if value is None and not parameter.optional:  # the dispatcher takes it for an undefined tensor
        raise ArgumentError(f"{op}: {parameter.name} needs a tensor, but got {show(value)}")
    return value


def _first_tensor(definition: Definition, values: Sequence[Any]) -> Any:
    name = definition.schema.name
    pairs = zip(definition.schema.parameters, values, strict=True)
    tensors = {each.name: _checked(name, each, value) for each, value in pairs if each.kind is Array}
    if not (given := [each for each in tensors.items() if each[1] is not None]):
        raise ArgumentError(f"{name} needs a tensor, but got only None")
    (first, like), *others = given
    for other, tensor in others:
        if tensor.device != like.device:
            got = f"{first} is on {like.device} and {other} on {tensor.device}"
            raise ArgumentError(f"{name}: its tensors must be on one device, but {got}")
    return like


def _device_of(definition: Definition, tensor: Any) -> int:
    if not tensor.is_cuda:
        raise ArgumentError(f"{definition.schema.name} needs CUDA tensors, but got tensors on {tensor.device}")
    return int(tensor.device.index)


def _as_integers(tensor: Any) -> Any:
    """PyTorch has few kernels for some of its dtypes."""
    return tensor.view(_INTEGERS.get(tensor.element_size(), tensor.dtype))


def holds(condition: Any) -> bool:
    """False if it depends on data, where there can be no guard."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it is slow to import, and tracing already has

    return bool(guard_or_false(condition))


@cache
def _framework(library: Library) -> eager.Framework:
    has_cuda = torch.cuda.is_initialized()
    return eager.Framework(
        TensorStream,
        library,
        torch.Tensor.new_empty,
        _DTYPES,
        zeros=torch.Tensor.new_zeros,
        empty_strided=torch.Tensor.new_empty_strided,
        # It is what Inductor's code allocates with.
        direct_empty=getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None) if has_cuda else None,
        direct_device=torch._C._cuda_getDevice if has_cuda else None,
        guards=(
            torch._C._is_torch_function_mode_enabled,
            torch._C._len_torch_dispatch_stack,
            torch._C._are_functorch_transforms_active,
            torch._C._is_tracing,
        ),
        forward_ad=torch.autograd.forward_ad,
        is_grad_enabled=torch.is_grad_enabled,
        mark_mutated=torch._C._increment_version,
    )
