"""What is taken out of generated PTX before it is assembled or stored."""

import os
import re
from collections import Counter
from collections.abc import Callable

from cudaaot.binary.names import plain_name

_DEFINITION = re.compile(
    rb"^(?:\.weak |\.visible )?\.global [^;\n]*? (_Z[\w$]+)(?:\[\d*\])?(?: = [^;\n]*)?;\n", re.MULTILINE
)
_LIBRARY = re.compile(r"(cuda|cub|thrust|cooperative_groups|nvcuda|nv|std|cute|cutlass|__\w+)(::|<)")
_FILE = re.compile(rb'^(\s*\.file\s+\d+\s+)"([^"]*)".*$', re.MULTILINE)


def prune(ptx: bytes, declared: Callable[[], set[bytes]]) -> bytes:
    """Drop the constants that NVRTC emits for library headers and that nothing uses.

    A variable that only the host reads is unused too, and must stay. So only two kinds go: members of
    class templates, which cannot be `__device__`, and names in a library's namespace that are not among
    the words with which the project has `declared` device variables.
    """
    uses = Counter(re.findall(rb"_Z[\w$]+", ptx))

    def kept(definition: re.Match[bytes]) -> bytes:
        if uses[definition[1]] > 1:
            return definition[0]
        name = plain_name(definition[1].decode())
        last = name.partition("<")[0].rpartition("::")[2].encode()
        return b"" if is_template_member(name) or (_LIBRARY.match(name) and last not in declared()) else definition[0]

    return _DEFINITION.sub(kept, ptx)


def is_template_member(name: str) -> bool:
    return ">::" in name and not name.endswith(">")


def relative_paths(ptx: bytes, folder: str, rename: Callable[[str], str]) -> bytes:
    """Take this machine's paths and times out of line and debug information. `folder` is where it was compiled."""
    ptx = _FILE.sub(lambda file: b'%s"%s"' % (file[1], os.fsencode(rename(_unescaped(file[2])))), ptx)
    if b".debug_info" not in ptx:
        return ptx
    # DWARF holds the folder as a list of bytes. Offsets count those, so "." is spelled out to the same length.
    path = os.fsencode(folder)
    dots = b",".join(b"%d" % byte for byte in b".".ljust(len(path), b"/"))
    return re.sub(rb"(?<!\d)" + rb"(?:,|\s+\.b8 )".join(b"%d" % byte for byte in path) + rb"\b", dots, ptx)


def _unescaped(path: bytes) -> str:
    """PTX spells other bytes than ASCII in octal. The assembler takes no other spelling, so they become "_"."""
    return re.sub(rb"\\[0-7]{3}|\\.|[^ -~]", b"_", path).decode()
