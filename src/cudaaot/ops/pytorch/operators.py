"""Registering ops with PyTorch's dispatcher, and the kernels that it calls."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from cudaaot.errors import ArgumentError, StateError
from .. import eager
from ..definition import Definition
from ..functions import function_with
from ..streams import Array
from . import compiling, gradients, schemas, streams

_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)

# Only ops/registration.py changes these, under its lock.
_operators: dict[Definition, "_Operator"] = {}
_by_name: dict[str, "_Operator"] = {}
_declarations: dict[str, tuple[str, Any]] = {}  # by name: the schema's text, and the Library that defines it
_spare_numbers = itertools.count(1)


def register(definition: Definition, front: Any, names: dict[str, Any]) -> None:
    """`front` is what makes the op's plain calls, and `names` are the globals of the function that users call."""
    name = schemas.name_of(definition)
    earlier = _by_name.get(name)
    if earlier and _origin(earlier.definition) != _origin(definition):
        _refuse_clash(definition, name, ".".join(_origin(earlier.definition)))
    if not earlier and torch._C._jit_get_schemas_for_operator(name):
        _refuse_clash(definition, name, "another library")
    operator = _Operator(definition, front, names)
    if earlier:
        # Whoever still holds the earlier function must get its own results, compiled too.
        earlier.take_name(f"{name}_replaced_{next(_spare_numbers)}")
        compiling.forget(earlier.definition)
    operator.take_name(name)
    _operators[definition] = _by_name[name] = operator


def refresh_gradient(definition: Definition) -> None:
    _operators[definition].take_gradient()
    compiling.forget(definition)


def call(definition: Definition, values: Sequence[Any]) -> Any:
    return _operators[definition].dispatch(*streams.checked(definition, values))


class _Operator:
    """Each of its methods for a call takes all of the op's values, and gives the results as the op is annotated."""

    def __init__(self, definition: Definition, front: Any, names: dict[str, Any]) -> None:
        self.definition, self._names, self._kernels = definition, names, None
        self._parameters = schemas.parameters_of(definition.schema)
        self._run = eager.in_c(definition, partial(streams.run, definition), is_guarded=False)
        self._shortcut = eager.in_c(definition, self._autograd, is_guarded=True)
        self._fronts = [each for each in (front, self._shortcut) if hasattr(each, "with_gradient")]
        self._mutates = any(each.is_mutated for each in definition.schema.parameters)
        self._is_one_tuple = definition.schema.returns_tuple and len(definition.schema.results) == 1
        self.take_gradient()
        compiling.keep_dynamo_out(definition.body, names["__in_python__"].func)

    def take_gradient(self) -> None:
        if self.definition.schema.results and not self._mutates:
            self._record = gradients.recorder(self.definition, self._forward)
            directly = gradients.recorder(self.definition, self._run)
            for front in self._fronts:
                front.with_gradient = directly

    def take_name(self, name: str) -> None:
        namespace, _, short = name.partition("::")
        if self._kernels:
            self._kernels._destroy()
        overload = _declare(self.definition, name)
        kernels: Any = torch.library.Library(namespace, "FRAGMENT")
        kernels.impl(short, self._kernel(self._run), "CompositeExplicitAutograd")  # so we word a wrong device's error
        kernels.impl(short, self._kernel(self._shortcut, "None"), "Autograd")
        if self._mutates:  # PyTorch's own handling of these takes the result for the mutated argument
            for key in ("Negative", "Conjugate"):
                kernels.impl(short, torch.library.fallthrough_kernel, key)
        torch.library.register_fake(name, self._kernel(self._fake), lib=kernels)
        self.name, self._kernels = name, kernels

        passed = [f"{it.name}={it.name}" if it.kind is it.KEYWORD_ONLY else it.name for it in self._parameters]
        line = f"return __call__({', '.join(passed)}){',' if self._is_one_tuple else ''}"
        bare = [each.replace(kind=each.POSITIONAL_ONLY, default=each.empty) for each in self._parameters]
        self.dispatch = function_with(bare, [line], {"__call__": overload}, self.definition.schema.name)
        self._names.update(__dispatch__=self.dispatch, __is_traceable__=compiling.is_traceable)
        self._names["__is_traced__"] = torch.compiler.is_dynamo_compiling

    def _kernel(self, target: Callable[..., Any], *more: str) -> Any:
        """The dispatcher leaves out arguments that equal their defaults, and has no tuple of one result."""
        passed = ", ".join([*(each.name for each in self._parameters), *more])
        line = f"return __call__({passed}){'[0]' if self._is_one_tuple else ''}"
        kernel = function_with(self._parameters, [line], {"__call__": target}, self.definition.schema.name)
        compiling.keep_dynamo_out(kernel)
        return kernel

    def _fake(self, *values: Any) -> Any:
        results = streams.run_dry(self.definition, *values)
        compiling.note_traced(self.definition, results, _operators)
        return results

    def _autograd(self, *given: Any) -> Any:
        values, schema = given[:-1], self.definition.schema
        pairs = zip(schema.parameters, values, strict=True)
        tensors = {each.name: value for each, value in pairs if each.kind is Array and value is not None}
        if forward_ad._current_level >= 0:
            for name, tensor in tensors.items():
                if forward_ad.unpack_dual(tensor).tangent is not None:
                    raise StateError(f"{schema.name}: an op has no forward-mode derivative, but {name} has a tangent")
        needy = [name for name, tensor in tensors.items() if tensor.requires_grad and torch.is_grad_enabled()]
        if needy and self._mutates:
            raise ArgumentError(
                f"{schema.name} mutates an argument, so it can have no gradient, but {needy[0]} requires one; "
                "detach it, or call the op under torch.no_grad()"
            )
        if needy and schema.results:
            with enable_single_level_autograd_function():
                return self._record(*values)
        # The kernel below marks what it writes, which for a subclass may be another tensor, or none.
        written = streams.mutated(self.definition, values)
        torch.autograd.graph.increment_version([each for each in written if type(each) not in streams.PLAIN_TYPES])
        with torch._C._AutoDispatchBelowAutograd():
            return self.dispatch(*values)

    def _forward(self, *values: Any) -> Any:
        """`autograd.Function` has turned both modes off, but the outer transforms of `torch.func` are yet to come."""
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), torch._C._AutoDispatchBelowAutograd():
            return self.dispatch(*values)


def _declare(definition: Definition, name: str) -> Any:
    """An operator that keeps its schema stays the same object, for the graphs that hold it."""
    namespace, _, short = name.partition("::")
    text = schemas.text_of(definition.schema)
    if name in _declarations and _declarations[name][0] != text:
        packet = getattr(getattr(torch.ops, namespace), short)
        packet._op = packet.default._op = partial(_refuse_stale, name)  # else a call of either would crash
        _declarations.pop(name)[1]._destroy()
    if name not in _declarations:
        library = torch.library.Library(namespace, "FRAGMENT")
        library.define(short + text, tags=_TAGS)
        _declarations[name] = (text, library)
    return getattr(getattr(torch.ops, namespace), short).default


def _origin(definition: Definition) -> tuple[str, str]:
    """Two definitions with one origin are of one function. So are a module's local functions of one name."""
    return schemas.module_of(definition), definition.body.__qualname__.rpartition("<locals>.")[2]


def _refuse_clash(definition: Definition, name: str, owner: str) -> NoReturn:
    raise ArgumentError(
        f"{'.'.join(_origin(definition))} would be PyTorch's operator {name}, but {owner} has that name; "
        'give it another with @cudaaot.op(name="library::op")'
    )


def _refuse_stale(name: str, /, *arguments: object, **keywords: object) -> NoReturn:
    raise StateError(f"{name} has been defined again with another signature; take it from torch.ops again")
