"""Comparing C++ names however they are spelled."""

import re
from functools import lru_cache

_SPACE = re.compile(r"\s+(?!\w)|(?<!\w)\s+")
_INTEGER_SUFFIX = re.compile(r"\b(\d+)[uUlL]{1,3}\b")
_ANONYMOUS = "(anonymous namespace)::"


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """One spelling for `pad<float, 8u>`, `pad< float,8 >` and `::pad<float, 8>`."""
    name = " ".join(name.replace(_ANONYMOUS, "").split())
    return _INTEGER_SUFFIX.sub(r"\1", _SPACE.sub("", name)).removeprefix("::")


def stem(name: str) -> str:
    """`pad`, for the canonical name `ops::pad<float,8>` or `pad(float*)`."""
    return name.partition("<")[0].partition("(")[0].rpartition("::")[2]
