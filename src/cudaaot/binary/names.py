"""C++ names from linker symbols."""

import ctypes
import re
from functools import cache, lru_cache

# nvcc prefixes a static symbol of relocatable code with the length and text of an id of its file.
_STATIC = re.compile(r"__nv_static_(\d{1,4})_")
# Scopes that the compilers invent, and name differently in each file.
_PRIVATE_SCOPE = re.compile(r"\(anonymous namespace\)::|\b(?:_INTERNAL_|_GLOBAL__N_|_NV_ANON_NAMESPACE)\w*::")


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")
    library["__cxa_demangle"].restype = ctypes.c_void_p
    return library


def demangle(symbol: str) -> str:
    """The C++ declaration that a symbol stands for, or the symbol if it is not mangled."""
    if static := _STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :] or symbol
    if not symbol.startswith("_Z"):
        return symbol
    function = _library()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(errors="replace"), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    _library().free(ctypes.c_void_p(address))
    return _PRIVATE_SCOPE.sub("", text)


@lru_cache(maxsize=1 << 16)
def plain_name(symbol: str) -> str:
    """The C++ name without return type and parameters: `ops::pad<float, 8>`."""
    text = demangle(symbol)
    if text == symbol or not text.endswith(")"):
        return text
    depth = 0
    for at in range(len(text) - 1, 0, -1):
        depth += (text[at] == ")") - (text[at] == "(")
        if depth == 0:
            # Only templates spell out a return type, and that of a kernel is void.
            return text[:at].removeprefix("void ")
    return text
