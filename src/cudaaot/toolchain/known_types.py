"""The classes of CUDA's libraries that stand for a number, a vector of numbers or a tensor map."""

import re
from dataclasses import replace

from cudaaot.signature import DTYPE_SIZES, Field, Type

_SCALARS = {
    "__half": "float16",
    "__half_raw": "float16",
    "half_t": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_bfloat16_raw": "bfloat16",
    "bfloat16_t": "bfloat16",
    "tfloat32_t": "float32",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "float_e4m3_t": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "float_e5m2_t": "float8_e5m2",
    "__nv_fp8_e8m0": "float8_e8m0fnu",
    "float_ue8m0_t": "float8_e8m0fnu",
    "__nv_fp6_e2m3": "float6_e2m3fn",
    "__nv_fp6_e3m2": "float6_e3m2fn",
    "__nv_fp4_e2m1": "float4_e2m1fn",
    "__nv_fp4x2_e2m1": "float4_e2m1fn",
    "__nv_fp4x4_e2m1": "float4_e2m1fn",
    "float_e2m1_t": "float4_e2m1fn",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
    "complex<__half>": "complex32",
    "complex<cutlass::half_t>": "complex32",
}
_PAIRS = {"__half2": "__half", "__half2_raw": "__half", "__nv_bfloat162": "__nv_bfloat16"}
_PACKED = re.compile(r"(__nv_fp[68])x[24](_\w+)")
_VECTOR = re.compile(r"(u?(char|short|int|long|longlong)|float|double)[1-4](_(16|32)a)?|dim3")


def recognise(tag: str, struct: Type) -> Type:
    """`struct` as what it stands for, if its unqualified name `tag` is one that we know."""
    if tag == "CUtensorMap_st":
        return Type(struct.name, "tensor_map", struct.size, 64)
    if _VECTOR.fullmatch(tag) and struct.fields and struct.fields[0].type.kind == "scalar":
        element, count = struct.fields[0].type, len(struct.fields)
        align = element.size if count == 3 else min(struct.size, 32 if tag.endswith("32a") else 16)
        return replace(struct, kind="vector", align=align, element=element, count=count)
    packed = _PACKED.fullmatch(tag)
    name = packed[1] + packed[2] if packed else _PAIRS.get(tag, tag)
    if name not in _SCALARS:
        return struct
    size = DTYPE_SIZES[_SCALARS[name]]
    if size == struct.size:
        return Type(struct.name, "scalar", size, size, dtype=_SCALARS[name])
    if name == tag and not tag.startswith("__nv_fp4x"):
        return struct  # the user's own class, under a library's name
    element = Type(name, "scalar", size, size, dtype=_SCALARS[name])
    fields = tuple(Field(axis, element, n * size) for n, axis in enumerate("xyzw"[: struct.size // size]))
    return Type(struct.name, "vector", struct.size, struct.size, element=element, count=len(fields), fields=fields)
