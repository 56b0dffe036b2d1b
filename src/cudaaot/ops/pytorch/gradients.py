"""An op's gradient as an `autograd.Function`."""

import copy
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, NoReturn

import torch

from cudaaot.errors import ArgumentError, StateError
from cudaaot.runtime.values.refusals import show
from ..definition import Definition
from ..streams import Array
from . import compiling
from .streams import PLAIN_TYPES, holds


def recorder(definition: Definition, run: Callable[..., Any]) -> Callable[..., Any]:
    """A callable of an op's values that gives `run`'s results, with the op's present gradient in their history."""
    definition = copy.copy(definition)  # a later gradient may need other things saved
    schema, names = definition.schema, definition.gradient_names
    wanted = [(at, each) for at, each in enumerate(schema.parameters) if each.name in names]
    tensors = {each.name: at for at, each in wanted if each.kind is Array}
    scalars = {each.name: at for at, each in wanted if each.kind is not Array}
    arrays = [(at, each.name) for at, each in enumerate(schema.parameters) if each.kind is Array]
    has_optional = any(schema.parameters[at].optional for at, _ in arrays)
    is_tuple, saves_results = schema.returns_tuple, "result" in names
    places, scalar_places = tuple(tensors.values()), tuple(scalars.values())

    def forward(context: Any, *values: Any) -> Any:  # this is on the way of every call, and so is all in one piece
        result = run(*values)
        if is_tuple:
            context.strides = [None if each is None else each.stride() for each in result]
        else:
            context.strides = (result.stride(),)
        if saves_results:
            context.save_for_backward(*map(values.__getitem__, places), *(result if is_tuple else (result,)))
        elif places:
            context.save_for_backward(*map(values.__getitem__, places))
        if scalars:
            context.scalars = [*map(values.__getitem__, scalar_places)]
        if has_optional:
            context.types = [*map(type, values)]
        return result

    def backward(context: Any, *grads: Any) -> tuple[Any, ...]:
        kept = context.saved_tensors  # checkpointing lets them be read only once
        saved = dict(zip(tensors, kept, strict=False))
        if scalars:
            saved.update(zip(scalars, context.scalars, strict=True))
        if saves_results:
            saved["result"] = kept[len(tensors) :] if is_tuple else kept[-1]
        if "grad" in names:
            laid_out = tuple(map(_with_strides, grads, context.strides))
            saved["grad"] = laid_out if is_tuple else laid_out[0]
        given = definition.all_gradients(saved) if definition.gradient else {}
        needs, edges, gradients = context.needs_input_grad, context.next_functions, [None] * len(schema.parameters)
        present = [each for each in arrays if context.types[each[0]] is not NoneType] if has_optional else arrays
        for edge, (at, name) in enumerate(present):  # a node has an edge for each tensor
            if needs[at] and given.get(name) is None:
                refusal = None if name in given else definition.why_no_gradient(name)
                gradients[at] = _stand_in(edges[edge], grads, refusal)
            elif needs[at]:
                gradients[at] = _outgoing(f"{schema.name}: its gradient for {name}", given[name], edges[edge])
        return tuple(gradients)

    compiling.keep_dynamo_out(forward, backward)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(schema.name, (torch.autograd.Function,), methods)
    # `Function.apply` would cost several microseconds more, to do for `torch.func` what the dispatcher does here.
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def _with_strides(grad: Any, strides: Sequence[Any] | None) -> Any:
    if grad is None or strides is None or _are_same(grad.stride(), strides):
        return grad
    return grad.new_empty_strided(grad.shape, strides).copy_(grad)


def _are_same(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    if all(type(each) is int for each in (*ours, *theirs)):
        return ours == theirs
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import, and tracing already has

    return all(statically_known_true(one == other) for one, other in zip(ours, theirs, strict=True))


def _outgoing(what: str, value: Any, edge: tuple[Any, int]) -> Any:
    """The engine casts all but complex to real. It would sum a gradient that is too large down to its argument."""
    node, index = edge
    argument = node._input_metadata[index]
    if not isinstance(value, torch.Tensor):
        raise ArgumentError(f"{what} must be a tensor or None, but is {show(value)}")
    shape, given = tuple(argument.shape), tuple(value.shape)
    if len(shape) != len(given) or any(holds(ours != theirs) for ours, theirs in zip(shape, given, strict=True)):
        raise ArgumentError(f"{what} must have the shape {shape}, but has {given}")
    return value.real if value.is_complex() and not argument.dtype.is_complex else value


def _stand_in(edge: tuple[Any, int], grads: Sequence[Any], refusal: str | None) -> Any:
    """For an argument that was given no gradient: zeros, or else the refusal once that gradient is computed."""
    node, index = edge
    like = next(grad for grad in grads if grad is not None)
    if refusal and not _is_asked_for(node):
        return None
    if refusal and type(like) in PLAIN_TYPES and not torch._is_functional_tensor(like):
        raise StateError(refusal)
    argument = node._input_metadata[index]
    zeros = like.new_zeros(argument.shape, dtype=argument.dtype)
    # `torch.compile` traces backward for graphs that never run it, so there the refusal is an operator.
    return torch.ops.cudaaot.no_gradient.default(zeros, like, refusal) if refusal else zeros


def _is_asked_for(node: Any) -> bool:
    """`needs_input_grad` is also true of the arguments that a call of `autograd.grad` leaves out."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # for a leaf whose gradient `autograd.grad` returns
        return True


def _refuse(zeros: Any, grad: Any, refusal: str) -> NoReturn:
    """It takes `grad` so that the compiler cannot move it into the forward pass."""
    raise StateError(refusal)


_library = torch.library.Library("cudaaot", "FRAGMENT")
_library.define("no_gradient(Tensor zeros, Tensor grad, str refusal) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("no_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("cudaaot::no_gradient", lambda zeros, *_: torch.empty_like(zeros), lib=_library)
