"""What is changed in generated PTX before it is assembled or stored."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping

_DEFINITION = re.compile(
    rb"^(?P<linkage>\.weak |\.visible )?\.(?P<space>global|const) (?P<managed>\.attribute\S* )?\.align (?P<align>\d+) "
    rb"\.\w+ (?P<symbol>[A-Za-z_][\w$]*)(?:\[\d*\])?(?: = [^;\n]*)?;\n",
    re.MULTILINE,
)
_SYMBOL = re.compile(rb"(?<![\w$%.])[A-Za-z_][\w$]*")
_FILE = re.compile(rb'^(\s*\.file\s+\d+\s+)"([^"]*)".*$', re.MULTILINE)


def unused_variables(ptx: bytes) -> list[str]:
    """The symbols of the plain global variables that nothing in the PTX uses, and that no other source can."""
    found = [
        each["symbol"]
        for each in _DEFINITION.finditer(ptx)
        if each["space"] == b"global" and each["linkage"] != b".visible " and not each["managed"]
    ]
    uses = Counter(_SYMBOL.findall(ptx) if found else ())
    return [symbol.decode() for symbol in found if uses[symbol] == 1]


def alignments(ptx: bytes) -> dict[str, int]:
    return {each["symbol"].decode(): int(each["align"]) for each in _DEFINITION.finditer(ptx)}


def without_variables(ptx: bytes, symbols: Collection[str]) -> bytes:
    return _DEFINITION.sub(lambda each: b"" if each["symbol"].decode() in symbols else each[0], ptx) if symbols else ptx


def private_symbol(source: str, symbol: str) -> str:
    """The symbol of a static variable with its source in it, as nvcc has it in relocatable code."""
    file_id = "_" + re.sub(r"\W", "_", source[-100:], flags=re.ASCII) + f"_{zlib.crc32(os.fsencode(source)):08x}"
    return f"__nv_static_{len(file_id)}_{file_id}_{symbol}"


def with_distinct_statics(codes: Mapping[str, bytes]) -> dict[str, bytes]:
    """The PTX of linked sources. NVRTC gives static variables of one name one symbol, which would find either."""
    defined = {source: list(_DEFINITION.finditer(ptx)) for source, ptx in codes.items()}
    counts = Counter(each["symbol"] for found in defined.values() for each in found)

    def renamed(source: str) -> bytes:
        clashing = [each["symbol"] for each in defined[source] if not each["linkage"] and counts[each["symbol"]] > 1]
        names = {symbol: private_symbol(source, symbol.decode()).encode() for symbol in clashing}
        return _SYMBOL.sub(lambda symbol: names.get(symbol[0], symbol[0]), codes[source]) if names else codes[source]

    return {source: renamed(source) for source in codes}


def is_template_member(name: str) -> bool:
    return ">::" in name and not name.endswith(">")


def may_have_a_type(variable: str) -> bool:
    """Debug information is not read for a class template's members, and has nothing of `assert`'s strings."""
    return not is_template_member(variable) and not re.fullmatch(r"__unnamed_\d+", variable)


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
