"""The matrix values of a lookup that are more than text: dtypes, and tuples that give a choice."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cudaaot.errors import ArgumentError, KernelLookupError
from cudaaot.package import lookup
from cudaaot.package.reader import PackageFile
from .dtypes import dtype_of

MAX_CHOICES = 256


def concrete(variant: Mapping[str, object]) -> dict[str, object]:
    """With PyTorch's symbolic sizes as their present values, which makes `torch.compile` guard on those."""

    def value_of(value: Any) -> object:
        if type(value) is tuple:
            return tuple(map(value_of, value))
        return {"SymInt": int, "SymBool": bool}.get(type(value).__name__, lambda same: same)(value)

    return {key: value_of(value) for key, value in variant.items()}


def dtypes_among(variant: Mapping[str, object]) -> dict[str, str]:
    """Python's own `float` and `int` do not count, since C++ has other types of those names."""
    found = {}
    for key, value in variant.items():
        with suppress(ArgumentError):
            if value is not float and value is not int and not (dtype := dtype_of(value)).is_record:
                found[key] = str(dtype)
    return found


def find_choices(file: PackageFile, name: str, variant: Mapping[str, object]) -> list[lookup.Match]:
    """One kernel, or those that the tuples list, with the last keyword changing fastest."""
    axes = {key: value for key, value in variant.items() if isinstance(value, tuple)}
    axes = {key: values for key, values in axes.items() if not _has(file, name, {key: values})}
    if not 1 <= (count := math.prod(map(len, axes.values()))) <= MAX_CHOICES:
        raise ArgumentError(f"{name}: a choice needs 1 to {MAX_CHOICES} kernels, but the tuples give {count:,}")
    combinations = [{**variant, **dict(zip(axes, each, strict=True))} for each in itertools.product(*axes.values())]
    if len(axes) > 1:  # a matrix need not have every combination, but each value must be in one
        present = [each for each in combinations if _has(file, name, each)]
        if all(any(each[key] is value for each in present) for key in axes for value in axes[key]):
            combinations = present
    return [lookup.find_kernel(file, name, each, dtypes_among(each)) for each in combinations]


def _has(file: PackageFile, name: str, variant: Mapping[str, object]) -> bool:
    with suppress(KernelLookupError):
        return bool(lookup.find_kernels(file, name, variant, dtypes_among(variant)))
    return False
