"""An op's name and schema, as PyTorch's dispatcher spells them."""

import inspect
import math
import re
import sys

from ..definition import Definition
from ..schema import NO_DEFAULT, Parameter, Schema
from ..streams import Array

_TYPES = {Array: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}


def name_of(definition: Definition) -> str:
    return definition.name or f"{_spelled(module_of(definition).partition('.')[0])}::{_spelled(definition.schema.name)}"


def module_of(definition: Definition) -> str:
    """A process that `multiprocessing` spawns has the script under another name."""
    module = definition.body.__module__
    return "__main__" if module in (None, "", "__mp_main__") else module


def parameters_of(schema: Schema) -> list[inspect.Parameter]:
    """A default that PyTorch cannot spell is left out, and if it is positional, so are those before it."""
    parameters: list[inspect.Parameter] = []
    for each in schema.parameters:
        is_positional = each.passing is not inspect.Parameter.KEYWORD_ONLY
        default = each.default if _literal(each.default) else NO_DEFAULT
        if is_positional and default is NO_DEFAULT:
            parameters = [earlier.replace(default=NO_DEFAULT) for earlier in parameters]
        parameters.append(inspect.Parameter(_spelled(each.name), each.passing, default=default))
    return parameters


def text_of(schema: Schema) -> str:
    items: list[str] = []
    for at, (ours, theirs) in enumerate(zip(schema.parameters, parameters_of(schema), strict=True)):
        if theirs.kind is theirs.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        default = "" if theirs.default is NO_DEFAULT else f"={_literal(theirs.default)}"
        items.append(f"{_type_of(ours, at)} {theirs.name}{default}")
    # `torch.compile` takes no `Tensor?` from an op that mutates. The dispatcher lets a `Tensor` be None as well.
    mutates = any(each.is_mutated for each in schema.parameters)
    results = ("Tensor?" if optional and not mutates else "Tensor" for optional in schema.results)
    return f"({', '.join(items)}) -> ({', '.join(results)})"


def _type_of(parameter: Parameter, at: int) -> str:
    return _TYPES[parameter.kind] + (f"(a{at}!)" if parameter.is_mutated else "") + ("?" if parameter.optional else "")


def _literal(value: object) -> str | None:
    if isinstance(value, str):
        return f'"{value}"' if re.fullmatch(r"[ !#-\[\]-~]*", value) else None
    if isinstance(value, float) and value and not (math.isfinite(value) and abs(value) >= sys.float_info.min):
        return None
    return None if value is NO_DEFAULT else repr(value)


def _spelled(name: str) -> str:
    """The dispatcher's names are ASCII identifiers, while a module's can be any text."""
    name = re.sub(r"\W", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):04x}", name, flags=re.ASCII)
    return name if name.isidentifier() else f"_{name}"
