"""What `torch.compile` must see of an op, and what it must not."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch._C._dynamo import eval_frame

from ..definition import Definition
from . import fingerprints

_traced: "WeakSet[Definition]" = WeakSet()
_keys: "WeakKeyDictionary[Any, tuple[int, Any]]" = WeakKeyDictionary()  # for each compile in progress


def is_traceable(stream: object, arrays: list[object], scalars: list[object]) -> bool:
    """Dynamo traces this. Any other call is a graph break, and is made or refused as it would be without compiling."""
    given = [array for array in arrays if array is not None]
    return (
        (stream is None or (isinstance(stream, str) and stream == "current"))
        and len(given) > 0
        and all(isinstance(array, torch.Tensor) for array in given)
        and all(scalar is None or isinstance(scalar, (int, float, str)) for scalar in scalars)
    )


def keep_dynamo_out(*functions: Callable[..., Any]) -> None:
    """Dynamo then compiles neither these nor what they call. `torch.compiler.disable` would add to each call's cost."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def note_traced(definition: Definition, results: Any, operators: Mapping[Definition, Any]) -> None:
    """Add to the keys of Inductor's and AOTAutograd's disk caches, which know an operator only by its name.

    They are taken once Dynamo has traced a graph, so the forward pass can be keyed by its results. The backward pass is
    traced only on a miss, and may call any op, so it is keyed by the code of them all.
    """
    if not (context := torch._guards.TracingContext.try_get()):
        return
    _traced.add(definition)
    if context not in _keys:
        ops = {operator.name: each for each, operator in list(operators.items())}
        functions = {name: each.body for name, each in ops.items()}
        functions |= {f"{name} gradient": each.gradient for name, each in ops.items() if each.gradient}
        _keys[context] = (id(context.fake_mode), hashlib.sha256(fingerprints.of(functions).encode()))
    dynamos_mode, key = _keys[context]
    if id(context.fake_mode) == dynamos_mode:  # later stages have their own, and a hit skips them
        from torch._inductor import config

        for tensor in results if isinstance(results, tuple) else (results,):
            key.update(repr(tensor is not None and (tensor.shape, tensor.stride(), tensor.dtype)).encode())
        marked = config.unsafe_marked_cacheable_functions  # whose values are there to be in the keys
        config.unsafe_marked_cacheable_functions = {**marked, "cudaaot.op": key.hexdigest()}


def forget(definition: Definition) -> None:
    """Drop the compiled code of this process, if some may have been traced from this definition as it was."""
    if definition in _traced:
        _traced.clear()
        torch.compiler.reset()
