"""How the front end spells a path, and a type that has no name. Reading these needs no DWARF library."""

import os
import re

_UNNAMED = re.compile(r"(?:.*::)?(?:__[CE]\d+|\{unnamed type#\d+\})|")


def is_unnamed(name: str) -> bool:
    """Whether the front end made the name up."""
    return _UNNAMED.fullmatch(name) is not None


def real_path(path: bytes) -> str:
    """Of one that is spelled as a C string."""
    return os.path.realpath(os.fsdecode(path.decode("unicode_escape").encode("latin-1")))
