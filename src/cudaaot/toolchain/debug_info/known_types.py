"""The classes of CUDA, CUTLASS and PyTorch that stand for a number, a vector of numbers or a tensor map.

Since CUDA 13, DWARF gives a class's name without its namespace. So a name only says which class it may be. The header
that declares it, or else the compiler's spelling of its whole name, says whether it is.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from cudaaot.signature import DTYPE_SIZES, Field, Type

_OF_CUDA = {
    "__half": "float16",
    "__half_raw": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_bfloat16_raw": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "__nv_fp8_e8m0": "float8_e8m0fnu",
    "__nv_fp6_e2m3": "float6_e2m3fn",
    "__nv_fp6_e3m2": "float6_e3m2fn",
    "__nv_fp4_e2m1": "float4_e2m1fn",
    "__nv_fp4x2_e2m1": "float4_e2m1fn",
}
_OF_CUTLASS = {
    "half_t": "float16",
    "bfloat16_t": "bfloat16",
    "tfloat32_t": "float32",
    "float_e4m3_t": "float8_e4m3fn",
    "float_e5m2_t": "float8_e5m2",
    "float_ue8m0_t": "float8_e8m0fnu",
    "float_e2m1_t": "float4_e2m1fn",
}
_OF_TORCH = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e4m3fnuz": "float8_e4m3fnuz",
    "Float8_e5m2": "float8_e5m2",
    "Float8_e5m2fnuz": "float8_e5m2fnuz",
    "Float8_e8m0fnu": "float8_e8m0fnu",
    "Float4_e2m1fn_x2": "float4_e2m1fn",
}
_COMPLEX = {
    "complex<float>": "complex64",
    "complex<double>": "complex128",
    "complex<__half>": "complex32",
    "complex<half_t>": "complex32",
    "complex<Half>": "complex32",
}
_SCALARS = _OF_CUDA | _OF_CUTLASS | _OF_TORCH | _COMPLEX
_TORCH_SCOPES = ("c10::", "at::", "torch::headeronly::")
_COMPLEX_SCOPES = ("cuda::std::", "std::", "thrust::", "cutlass::", *_TORCH_SCOPES)
_INLINE_NAMESPACE = re.compile(r"(?<=::)(?:__\w+|THRUST_\w+)::")
_SCOPE = re.compile(r"(?:\w+::)+")
_CUTLASS_HEADER = re.compile(r"(?:.*/)?cutlass/(?:half|bfloat16|tfloat32|float8|float_subbyte)\.h")
_CUDA_MEMBERS = (["__x"], ["opaque"], *(list("xyzw"[:count]) for count in range(5)))

_ELEMENTS = {
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "longlong": "int64",
    "float": "float32",
    "double": "float64",
}
_VECTOR = re.compile(rf"(u?)({'|'.join(_ELEMENTS)})([1-4])(?:_(16|32)a)?")
_PACKED = re.compile(r"(__nv_fp[68])x([24])(_\w+)")
_TENSOR_MAP_OF = re.compile(r"(?:\w+::)*TensorMapOf<.*,\s*(\d+)[uUlL]*>")
_OTHER_VECTORS = {
    "dim3": ("unsigned int", "uint32", 3),
    "__half2": ("__half", "float16", 2),
    "__half2_raw": ("__half", "float16", 2),
    "__nv_bfloat162": ("__nv_bfloat16", "bfloat16", 2),
    "__nv_bfloat162_raw": ("__nv_bfloat16", "bfloat16", 2),
    "__nv_fp4x4_e2m1": ("__nv_fp4x2_e2m1", "float4_e2m1fn", 2),
}


def known_type(name: str) -> Type | None:
    """What a library's class of this name stands for."""
    if name == "CUtensorMap_st":
        return Type(name, "tensor_map", 128, 64)
    if dtype := _SCALARS.get(_bare(name)):
        return _scalar(name, dtype)
    if name in _OTHER_VECTORS:
        return _vector(name, *_OTHER_VECTORS[name])
    if (packed := _PACKED.fullmatch(name)) and (element := packed[1] + packed[3]) in _SCALARS:
        return _vector(name, element, _SCALARS[element], int(packed[2]))
    if (vector := _VECTOR.fullmatch(name)) and (dtype := vector[1] + _ELEMENTS[vector[2]]) in DTYPE_SIZES:
        element = ("unsigned " if vector[1] else "") + vector[2].replace("longlong", "long long")
        return _vector(name, element, dtype, int(vector[3]), int(vector[4] or 16))
    return None


def qualified_names(name: str) -> list[str]:
    """The whole names that libraries have for a class that `known_type` knows."""
    name = _bare(name)
    if name == "complex<Half>":
        return [f"{scope}complex<{scope}Half>" for scope in _TORCH_SCOPES]
    if name in _COMPLEX:
        return [scope + name.replace("half_t", "cutlass::half_t") for scope in _COMPLEX_SCOPES]
    scopes = _TORCH_SCOPES if name in _OF_TORCH else ("cutlass::",) if name in _OF_CUTLASS else ("",)
    return [scope + name for scope in scopes]


def is_library_header(name: str, file: str | None, toolkit: Sequence[str]) -> bool:
    """Whether a class that `known_type` knows is the library's by where it is declared. `toolkit` lists folders."""
    if _bare(name) in ("complex<half_t>", "complex<Half>"):  # the argument may be anyone's
        return False
    if file is None or file.endswith("/__nv_nvrtc_builtin_header.h") or file.startswith(tuple(toolkit)):
        return True
    return _bare(name) in _OF_CUTLASS and _CUTLASS_HEADER.fullmatch(file) is not None


def is_library_class(qualified: str, members: Sequence[str]) -> bool:
    """Whether a class that `known_type` knows is the library's by its whole name.

    CUDA's classes are in no namespace. A source with a copy of one has the same members as well.
    """
    qualified = without_inline_namespaces(qualified)
    if qualified not in qualified_names(qualified):
        return False
    return "::" in qualified or list(members) in _CUDA_MEMBERS


def without_inline_namespaces(qualified: str) -> str:
    return _INLINE_NAMESPACE.sub("", qualified)


def keeps_fields(name: str) -> bool:
    """Whether the number may be given by its class's fields too."""
    return _bare(name) in (*_OF_TORCH, "complex<Half>")


def declared_tensor_map(name: str, members: Sequence[Type]) -> Type | None:
    """`union TensorMapOf<Box, Swizzle> { CUtensorMap map; Box* box; }`, by which a source says what map it expects."""
    match _TENSOR_MAP_OF.fullmatch(name), members:
        case re.Match() as named, [Type(kind="tensor_map") as plain, Type(element=Type(kind="array") as box)]:
            return replace(plain, name=name, element=box, swizzle=int(named[1]))
    return None


def _bare(name: str) -> str:
    return _SCOPE.sub("", name)


def _scalar(name: str, dtype: str) -> Type:
    return Type(name, "scalar", DTYPE_SIZES[dtype], DTYPE_SIZES[dtype], dtype=dtype)


def _vector(name: str, element_name: str, dtype: str, count: int, max_align: int = 16) -> Type:
    element = _scalar(element_name, dtype)
    size = count * element.size
    fields = tuple(Field(axis, element, n * element.size) for n, axis in enumerate("xyzw"[:count]))
    align = element.size if count == 3 else min(size, max_align)
    return Type(name, "vector", size, align, element=element, count=count, fields=fields)
