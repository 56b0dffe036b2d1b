"""Source files: their kinds, the names that jobs know them by, and their text."""

import json
import re
from typing import NamedTuple

CUDA_SUFFIXES = (".cu", ".cuh", ".h", ".hpp")
OBJECT_SUFFIXES = (".o", ".a")  # only a linked module takes them
# Other builds leave these beside their sources, so a glob takes them only if it ends in their suffix.
CONTAINER_SUFFIXES = (".fatbin", *OBJECT_SUFFIXES)
GLOBBED_SUFFIXES = (*CUDA_SUFFIXES, ".ptx", ".cubin")
SOURCE_SUFFIXES = (*GLOBBED_SUFFIXES, *CONTAINER_SUFFIXES)

# Include folders outside the project get a name under this folder, which keeps their paths out of cache keys.
OUTSIDE = ".cudaaot"
IN_PACKAGES = f"{OUTSIDE}/packages/"

HEADER_NAME = rb'(?P<header>"[^"\n]+"|<[^>\n]+>)'
_GAP = rb"(?:[ \t]|\\\n|/\*(?:[^*]|\*(?!/))*\*/)*"
# It matches in comments and under a false #if too. There is no `header` where a macro names it.
INCLUDE = re.compile(rb"#%b(?P<directive>include(?:_next)?|embed)\b%b(?:%b|\w)" % (_GAP, _GAP, HEADER_NAME))


class Place(NamedTuple):
    """A file or folder: the `name` that compilers and cache keys see, and its `path` on this machine."""

    name: str
    path: str


def is_cxx(name: str) -> bool:
    return name.lower().endswith(CUDA_SUFFIXES)


def is_container(name: str) -> bool:
    """Whether it is a file with fatbins in it."""
    return name.lower().endswith(CONTAINER_SUFFIXES)


def is_archive(name: str) -> bool:
    return name.lower().endswith(".a")


def is_binary(name: str, data: bytes) -> bool:
    """Whether a file's bytes must stay as they are, and hold no includes."""
    return data.startswith((b"\x7fELF", b"!<arch>\n")) or is_container(name)


def clean_text(data: bytes) -> bytes:
    """The text with no byte-order mark and with LF line ends, as UTF-8 if it was UTF-16 or UTF-32.

    Other bytes stay as they are, since compilers take Latin-1 in comments and pass it through in strings.
    """
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    return text.replace("\r\n", "\n").replace("\r", "\n").encode(errors="surrogateescape")
