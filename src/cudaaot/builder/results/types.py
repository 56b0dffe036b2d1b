"""Giving an image the C++ types of a signature job, where they fit it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from cudaaot.image import Image, KernelInfo
from cudaaot.signature import Param, Type
from cudaaot.toolchain.ptx_cleanup import may_have_a_type
from ..job import Output, Signatures, with_params
from ..manifest.matrix import cxx_text
from ..plan import Task
from ..sources import is_cxx

T = TypeVar("T")

# A type in a symbol that is no member of a template, which could be another type for each target.
_INDEPENDENT = re.compile(r"[\w *]+")


def compilers_of(image: Image) -> tuple[str, ...]:
    return tuple(tool.name for tool in image.compilers)


def covers(signatures: Signatures, image: Image, task: Task) -> bool:
    """Whether the signatures fit this image. Linked PTX and cubins bring kernels that have none."""
    all_cxx = all(map(is_cxx, task.job.sources))
    return signatures.compilers == compilers_of(image) and not (all_cxx and None in _typed_params(signatures, image))


def covers_variables(signatures: Signatures, image: Image) -> bool:
    """An outline lacks those that only a body declares or instantiates."""
    pairs = zip(image.variables, _variable_types(signatures, image), strict=True)
    return all(type_ or not may_have_a_type(variable.name) for variable, type_ in pairs)


def holds_for_any_target(signatures: Signatures, image: Image) -> bool:
    """Whether another target's types are this image's too, given that the project's own text does not test the target.

    They are if the compiler read nothing else that could, or if the image's symbols spell out every type.
    """
    spelled = (kernel.symbol in signatures.params and _spells_types(kernel, signatures) for kernel in image.kernels)
    has_variables = any(may_have_a_type(variable.name) for variable in image.variables)
    return not signatures.may_vary or (not has_variables and all(spelled))


def with_types(output: Output, signatures: Signatures, task: Task) -> Output:
    image = output.image
    kernels = tuple(map(with_params, image.kernels, _typed_params(signatures, image)))
    types = zip(image.variables, _variable_types(signatures, image), strict=True)
    variables = tuple(replace(variable, type=type_) if type_ else variable for variable, type_ in types)
    texts = {pair: cxx_text(value) for pair, value in task.unit.expansion.values().items()}
    dtypes = sorted((*pair, signatures.dtypes[text]) for pair, text in texts.items() if text in signatures.dtypes)
    return output._replace(image=replace(image, kernels=kernels, variables=variables, dtypes=tuple(dtypes)))


def _spells_types(kernel: KernelInfo, signatures: Signatures) -> bool:
    from cudaaot.binary.names import param_types

    def is_plain(type_: Type) -> bool:
        if type_.kind == "pointer" and type_.element:
            return is_plain(type_.element)
        return type_.kind in ("scalar", "vector", "void")

    spellings = param_types(kernel.symbol)
    plain = all(is_plain(param.type) for param in signatures.params[kernel.symbol])
    return plain and spellings is not None and all(map(_INDEPENDENT.fullmatch, spellings))


def _sizes(params: tuple[Param, ...]) -> tuple[int, ...]:
    return tuple(param.size for param in params)


def _by_symbol(known: Mapping[str, T], symbols: Sequence[str]) -> list[T | None]:
    """What is known of each symbol. That of a static one holds a hash, which can differ between compiles."""
    if all(symbol in known for symbol in symbols):
        return [known[symbol] for symbol in symbols]
    from cudaaot.binary.names import demangle

    def unique(among: Sequence[str]) -> dict[str, str]:
        names = {symbol: demangle(symbol) for symbol in among}
        counts = Counter(names.values())
        return {symbol: name for symbol, name in names.items() if counts[name] == 1}

    by_name, names = {name: known[symbol] for symbol, name in unique(list(known)).items()}, unique(symbols)
    return [known.get(symbol, by_name.get(names.get(symbol, ""))) for symbol in symbols]


def _typed_params(signatures: Signatures, image: Image) -> list[tuple[Param, ...] | None]:
    """The C++ parameters of each of the image's kernels, where they are known and of the same sizes."""
    pairs = zip(image.kernels, _by_symbol(signatures.params, [k.symbol for k in image.kernels]), strict=True)
    return [params if _sizes(params or ()) == _sizes(kernel.params) else None for kernel, params in pairs]


def _variable_types(signatures: Signatures, image: Image) -> list[Type | None]:
    pairs = zip(image.variables, _by_symbol(signatures.variables, [v.symbol for v in image.variables]), strict=True)
    return [type_ if type_ and type_.size == variable.size else None for variable, type_ in pairs]
