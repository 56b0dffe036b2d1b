"""What `torch.compile` must see of an op, and what it must not."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch._C._dynamo import eval_frame

from ..definition import Definition
from . import fingerprints

_traced: "WeakSet[Definition]" = WeakSet()
_keyed: "WeakSet[Any]" = WeakSet()  # the fake modes, of which each compile has its own, that the cache key is set for


def are_tensors(stream: object, *arrays: object) -> bool:
    """Dynamo traces this. Any other call is a graph break, and is made or refused as it would be without compiling."""
    is_current = stream is None or (isinstance(stream, str) and stream == "current")
    given = [array for array in arrays if array is not None]
    return is_current and len(given) > 0 and all(isinstance(array, torch.Tensor) for array in given)


def keep_dynamo_out(*functions: Callable[..., Any]) -> None:
    """Dynamo then compiles neither these nor what they call. `torch.compiler.disable` would add to each call's cost."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def note_traced(definition: Definition, values: Sequence[Any], operators: Mapping[str, Any]) -> None:
    """Put the ops' code in the keys of Inductor's and AOTAutograd's disk caches, which know an operator only by name.

    Dynamo has traced a graph before either key is taken. The key is of all ops, since a gradient may call any.
    """
    mode = next((value.fake_mode for value in values if hasattr(value, "fake_mode")), None)
    if mode is None or "torch._dynamo" not in sys.modules:
        return
    _traced.add(definition)
    if mode not in _keyed:
        from torch._inductor import config

        functions = [(name, each.definition.body, each.definition.gradient) for name, each in sorted(operators.items())]
        key = fingerprints.of(functions)
        config.unsafe_marked_cacheable_functions = {**config.unsafe_marked_cacheable_functions, "cudaaot.op": key}
        _keyed.add(mode)


def forget(definition: Definition) -> None:
    """Drop the compiled code of this process, if some may have been traced from this definition as it was."""
    if definition in _traced:
        _traced.clear()
        _keyed.clear()
        torch.compiler.reset()
