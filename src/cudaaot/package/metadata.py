"""Images to JSON data and back. Decoding trusts nothing, and ignores keys that it does not know.

Types, parameter lists and constants stand in tables, since the targets of one source nearly always share them.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from cudaaot.binary import limits
from cudaaot.errors import PackageError
from cudaaot.image import Alias, Image, KernelInfo, Tool, Variable, Variant
from cudaaot.signature import DTYPE_SIZES, Field, Kind, Mdspan, Param, Type
from cudaaot.targets import Target
from . import layout

Json = dict[str, Any]
Constants = tuple[tuple[str, int], ...]
T = TypeVar("T")

_FIGURES = ("registers", "shared_bytes", "stack_bytes", "spill_bytes", "code_bytes", "max_threads", "barriers")
_SHAPES = ("required_block", "required_cluster")
_LABELS = ("module", "source", "compiler", "assembler", "ptx_version")
_TOOL = re.compile(r"(.+) ([1-9][0-9]?)\.([1-9]?[0-9])")
_MAX_SPLITS = 10_000
_MAX_CONSTANTS_BYTES = 64 << 20  # of one metadata file, counting a row once for each alias that has it
_KINDS = get_args(Kind)
_LAYOUTS = ("span", "right", "left", "stride")
_SHA256 = re.compile(r"[0-9a-f]{64}")


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def parse_json(text: bytes) -> Any:
    if 2 * len(text) > layout.MAX_JSON_WEIGHT:  # no character weighs more than two
        limits.check("the weight of its JSON", layout.json_weight(text), layout.MAX_JSON_WEIGHT)
    return json.loads(text.decode())


class Tables:
    """Numbers each distinct type and parameter list."""

    def __init__(self) -> None:
        self._rows: list[Json] = []
        self._types: dict[Type, int] = {}
        self._params: dict[tuple[Param, ...], int] = {}

    def type(self, type_: Type) -> int:
        if type_ not in self._types:
            row = _present(
                const=type_.const or None,
                dtype=type_.dtype,
                element=type_.element and self.type(type_.element),
                count=type_.count or None,
                fields=[[f.name, self.type(f.type), f.offset, f.bits, f.bit_offset] for f in type_.fields],
                values=[list(pair) for pair in type_.values],
                swizzle=type_.swizzle or None,
                mdspan=type_.mdspan and self._mdspan(type_.mdspan),
            )
            self._types[type_] = len(self._rows)
            self._rows.append({"name": type_.name, "kind": type_.kind, "size": type_.size, "align": type_.align, **row})
        return self._types[type_]

    def _mdspan(self, mdspan: Mdspan) -> Json:
        return _present(
            layout=mdspan.layout,
            pointer=self.type(mdspan.pointer),
            pointer_offset=mdspan.pointer_offset,
            index=self.type(mdspan.index),
            extents=list(mdspan.extents),
            extent_offsets=list(mdspan.extent_offsets),
            stride_offsets=list(mdspan.stride_offsets),
        )

    def params(self, params: tuple[Param, ...]) -> int:
        return self._params.setdefault(params, len(self._params))

    def encode(self) -> Json:
        params = [[[p.name, self.type(p.type), p.offset, p.size] for p in each] for each in self._params]
        return {"types": self._rows, "params": params}


def encode(images: Sequence[Image]) -> Json:
    tables = Tables()
    constants: dict[Constants, int] = {}

    def kernel(info: KernelInfo) -> Json:
        own = [alias.constants for alias in info.aliases]
        return _present(
            name=info.name,
            symbol=info.symbol,
            params=tables.params(info.params),
            aliases=[[alias.name, dict(alias.variant)] for alias in info.aliases],
            constants=[constants.setdefault(each, len(constants)) for each in own] if any(own) else None,
            marks_spills=info.marks_spills or None,
            **{key: getattr(info, key) for key in _FIGURES},
            **{key: list(getattr(info, key) or ()) for key in _SHAPES},
        )

    rows = [
        _present(
            target=str(image.target),
            size=image.size,
            sha256=image.sha256,
            variant=dict(image.variant) or None,
            named=[list(pair) for pair in image.named],
            dtypes=_encode_dtypes(image),
            **{key: str(label) for key in _LABELS if (label := getattr(image, key)) is not None},
            kernels=[kernel(info) for info in image.kernels],
            variables=[
                _present(name=v.name, symbol=v.symbol, space=v.space, size=v.size, type=v.type and tables.type(v.type))
                for v in image.variables
            ],
        )
        for image in images
    ]
    return {**tables.encode(), **_present(constants=list(map(dict, constants))), "images": rows}


def _encode_dtypes(image: Image) -> Json | None:
    by_key: Json = {}
    for key, value, dtype in image.dtypes or ():
        by_key.setdefault(key, {})[value] = dtype
    return None if image.dtypes is None else by_key


def _present(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value is not None and value != []}


def decode(data: Any) -> tuple[Image, ...]:
    try:
        check_limits(data)
        types, params = decode_tables(data)
        constants = [_constants(row) for row in data.get("constants", ())]
        return tuple(_image(row, types, params, constants) for row in data["images"])
    except PackageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise PackageError(f"its metadata is malformed ({type(error).__name__}: {error!s:.100})") from None


def kernel_rows(data: Json) -> Iterator[Json]:
    return (row for image in data["images"] for row in image.get("kernels", ()))


def has_contracts(data: Json) -> bool:
    return "contracts" in data or any("contracts" in row for row in kernel_rows(data))


def decode_tables(data: Json) -> tuple[list[Type], list[tuple[Param, ...]]]:
    types = _types(data["types"])
    return types, [
        tuple(Param(_text(name), types[_count(type_)], at, size) for name, type_, at, size, *_ in row)
        for row in data["params"]
    ]


def check_limits(data: Json) -> None:
    """Rows refer to rows, so a small table could otherwise describe more than anything can walk."""
    depths: list[int] = []
    nodes: list[int] = []
    for row in data["types"]:
        # A row names only rows before it, so no type can contain itself.
        parts = [_count(member[1]) for member in row.get("fields", ())]
        if "element" in row:
            parts.append(_count(row["element"]))
        if _has_mdspan(row):
            parts += [_count(row["mdspan"]["pointer"]), _count(row["mdspan"]["index"])]
        depths.append(1 + max((depths[part] for part in parts), default=0))
        nodes.append(1 + sum(nodes[part] for part in parts))
        limits.check("the nesting of a type", depths[-1], layout.MAX_TYPE_DEPTH)
        limits.check("the number of members within a type", nodes[-1], layout.MAX_TYPE_NODES)
    for row in data["params"]:
        end = max((_count(param[2]) + _count(param[3]) for param in row), default=0)
        limits.check("the size of a kernel's parameters", end, layout.MAX_PARAMS_BYTES)
    params = sum(len(data["params"][_count(kernel["params"])]) for kernel in kernel_rows(data))
    limits.check("the number of parameters", params, layout.MAX_PARAMS)
    sizes = [len(json_bytes(row)) for row in data.get("constants", ())]
    used = (n for kernel in kernel_rows(data) for n in kernel.get("constants", ()))
    limits.check("the size of the kernels' constants", sum(sizes[_count(n)] for n in used), _MAX_CONSTANTS_BYTES)


def _types(rows: list[Json]) -> list[Type]:
    types: list[Type] = []
    for row in rows:
        members = row.get("fields", ())
        kind, dtype = row["kind"], row.get("dtype")
        if kind not in _KINDS or (dtype not in DTYPE_SIZES and (dtype is not None or kind in ("scalar", "enum"))):
            kind, dtype = "untyped", None  # from a later writer: still usable by its size
        if (kind in ("scalar", "enum") and DTYPE_SIZES[row["dtype"]] != row["size"]) or (
            kind in ("pointer", "vector", "array") and "element" not in row
        ):
            raise ValueError(f"a type of kind {kind} is incomplete")
        types.append(
            Type(
                _text(row["name"]),
                kind,
                _count(row["size"]),
                max(1, _count(row["align"])),
                bool(row.get("const")),
                dtype,
                types[row["element"]] if "element" in row else None,
                _count(row.get("count", 0)),
                tuple(Field(_text(name), types[type_], *map(_count, at[:3])) for name, type_, *at in members),
                tuple((_text(name), exactly(int, value)) for name, value in row.get("values", ())),
                _count(row.get("swizzle", 0)),
                _mdspan(row["mdspan"], row["size"], types) if _has_mdspan(row) else None,
            )
        )
    return types


def _has_mdspan(row: Json) -> bool:
    """A layout from a later writer leaves a plain struct."""
    return row["kind"] == "struct" and "mdspan" in row and row["mdspan"]["layout"] in _LAYOUTS


def _mdspan(row: Json, size: int, types: list[Type]) -> Mdspan:
    mdspan = Mdspan(
        layout=row["layout"],
        pointer=types[_count(row["pointer"])],
        pointer_offset=_count(row["pointer_offset"]),
        index=types[_count(row["index"])],
        extents=tuple(None if extent is None else _count(extent) for extent in row.get("extents", ())),
        extent_offsets=tuple(map(_count, row.get("extent_offsets", ()))),
        stride_offsets=tuple(map(_count, row.get("stride_offsets", ()))),
    )
    if not mdspan.fits(size):
        raise ValueError("the parts of an mdspan do not fit together")
    return mdspan


def _constants(row: Json) -> Constants:
    if not all(-(1 << 63) <= exactly(int, value) < 1 << 63 for value in row.values()):
        raise ValueError("a constant is out of range")
    return tuple(row.items())


def _dtypes(by_key: Json) -> tuple[tuple[str, str, str], ...]:
    return tuple(sorted((key, *pair) for key, by_value in by_key.items() for pair in decode_variant(by_value)))


def _image(row: Json, types: list[Type], params: list[tuple[Param, ...]], constants: list[Constants]) -> Image:
    target = Target.parse(_text(row["target"]))
    if not _SHA256.fullmatch(row["sha256"]):
        raise ValueError("an image's sha256 is no SHA-256")
    labels = {key: _text(row[key]) for key in _LABELS if key in row}
    return Image(
        target,
        _count(row["size"]),
        row["sha256"],
        tuple(_kernel(kernel, target, params, constants) for kernel in row.get("kernels", ())),
        tuple(
            Variable(
                _text(v["name"]),
                _text(v["symbol"]),
                "constant" if v["space"] == "constant" else "global",
                _count(v["size"]),
                types[_count(v["type"])] if "type" in v else None,
            )
            for v in row.get("variables", ())
        ),
        variant=decode_variant(row.get("variant", {})),
        module=labels.get("module"),
        sources=_parts(labels.get("source")),
        compilers=tuple(map(_tool, _parts(labels.get("compiler")))),
        assembler=_tool(labels["assembler"]) if "assembler" in labels else None,
        ptx_version=labels.get("ptx_version"),
        named=tuple((_text(key), _text(value)) for key, value in row.get("named", ())),
        dtypes=_dtypes(row["dtypes"]) if "dtypes" in row else None,
    )


def _parts(label: str | None) -> tuple[str, ...]:
    """The format does not escape "+", so a name that holds one comes back in parts. They join to the same label."""
    return () if label is None else tuple(label.rsplit("+", _MAX_SPLITS))


def _tool(label: str) -> Tool:
    match = _TOOL.fullmatch(label)
    return Tool(match[1], (int(match[2]), int(match[3]))) if match else Tool(label)


def _kernel(row: Json, target: Target, params: list[tuple[Param, ...]], constants: list[Constants]) -> KernelInfo:
    figures: Json = {key: _count(row[key]) for key in _FIGURES if key in row}
    figures["marks_spills"] = bool(row.get("marks_spills"))
    for key in _SHAPES:
        if key in row:
            x, y, z = map(_count, row[key])
            figures[key] = (x, y, z)
    aliases = tuple(Alias(_text(name), decode_variant(variant)) for name, variant in row.get("aliases", ()))
    if "constants" in row:
        pairs = zip(aliases, row["constants"], strict=True)
        aliases = tuple(replace(alias, constants=constants[_count(number)]) for alias, number in pairs)
    name, symbol = _text(row["name"]), _text(row["symbol"])
    return KernelInfo(name, symbol, params[_count(row["params"])], target, aliases=aliases, **figures)


def decode_variant(values: Json) -> Variant:
    return tuple(sorted((key, _text(value)) for key, value in values.items()))


def exactly(expected: type[T], value: Any) -> T:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {type(value).__name__}")
    return value


def _text(value: Any) -> str:
    return exactly(str, value)


def _count(value: Any) -> int:
    if not 0 <= exactly(int, value) < 1 << 63:
        raise ValueError("a size or index is out of range")
    return int(value)
