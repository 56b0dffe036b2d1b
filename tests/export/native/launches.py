"""Seeded launches, each as Python's arguments and as those of the exported function.

The exported side is written from docs/c-and-rust.md, and not from the export's own description. As a program, this
makes the launches in Python.
"""

import ctypes
import math
import random
import sys
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from standin.producers import DLPackArray

import cudaaot
from cudaaot.export.subset import open_subset
from cudaaot.signature import is_aliasing

_MAKERS = {}  # of the launches of kernels that need more than a value of each type, by the kernel's name


class Address(int):
    pass


class Enumerated(int):
    pass


class BitField(NamedTuple):
    value: int


class Case(NamedTuple):
    package: str
    function: str
    device: int
    keywords: dict
    python: list
    native: list  # for each parameter, its value, or the values of its parts by their paths
    sizes: str = ""


def cases(paths):
    rng = random.Random(16)
    found = []
    for path in paths:
        with open_subset(Path(path)) as subset:
            for name, kernel in subset.kernels.items():
                params = kernel.holders[0][1].params
                make = _MAKERS.get(kernel.name.partition("<")[0].rstrip("0123456789"))
                for _ in range(make.count if make else 1):
                    device = rng.choice(make.devices) if make else 0
                    keywords, python, native = make(rng, device, kernel) if make else _by_type(rng, device, params)
                    sizes = " ".join(str(param.size) for param in params)
                    found.append(Case(subset.file.name, name, device, keywords, python, native, sizes))
    return found


def _by_type(rng, device, params):
    values = [_value(rng, device, param.type) for param in params]
    return {"grid": (2, 1, 1), "block": (64, 1, 1)}, [each for each, _ in values], [parts for _, parts in values]


def _within(path, parts):
    return {path + inner: value for inner, value in parts.items()}


def _value(rng, device, type_):
    """A Python value of the type, and its parts."""
    kind, dtype, bits = type_.kind, type_.dtype or "", 8 * type_.size
    if type_.mdspan:
        return _mdspan(rng, device, type_.mdspan)
    if kind == "pointer":
        return (address := rng.getrandbits(47)), {"": Address(address)}
    if kind == "enum":
        return (value := rng.choice(type_.values)[1]), {"": Enumerated(value)}
    if kind == "tensor_map":
        words = [rng.getrandbits(64) for _ in range(16)]
        return np.array(words, "uint64").tobytes(), {f".opaque[{at}]": word for at, word in enumerate(words)}
    if kind == "array":
        items = [_value(rng, device, type_.element) for _ in range(min(type_.count, 4))]
        parts = {path: value for at, (_, each) in enumerate(items) for path, value in _within(f"[{at}]", each).items()}
        return [item for item, _ in items] + [0] * (type_.count - len(items)), parts
    if kind in ("struct", "union", "vector"):
        return _record(rng, device, type_) if type_.fields else (bytes(type_.size), {})
    if not dtype:
        data = rng.randbytes(type_.size)
        return data, {f".bytes[{at}]": byte for at, byte in enumerate(data)}
    if "float" in dtype or "complex" in dtype:
        return _real(rng, dtype)
    if dtype == "bool":
        return (flag := rng.random() < 0.5), {"": flag}
    value = rng.getrandbits(7 if dtype == "char" else bits) - (1 << bits - 1 if dtype.startswith("int") else 0)
    return value, {".low": value % 2**64, ".high": value >> 64} if bits == 128 else {"": value}


def _real(rng, dtype):
    if dtype.startswith("complex"):
        (re, re_parts), (im, im_parts) = (_real(rng, f"float{int(dtype[7:]) // 2}") for _ in "ri")
        return complex(re, im), _within(".re", re_parts) | _within(".im", im_parts)
    value = rng.choice([-1, 1]) * rng.choice([0.25, 0.5, 1.5, 3.0, 6.0])
    if dtype in ("float32", "float64"):
        return value, {"": value}
    return value, {".bits": int.from_bytes(np.array(value, getattr(ml_dtypes, dtype, dtype)).tobytes(), "little")}


def _record(rng, device, type_, chosen=None):
    values, parts = {}, {}
    is_union = type_.kind == "union"
    for field in [chosen or rng.choice(type_.fields)] if is_union else type_.fields:
        inner = field.type
        if field.bits:
            low = -(1 << field.bits - 1) if inner.dtype.startswith("int") and inner.kind != "enum" else 0
            values[field.name] = value = low + rng.getrandbits(field.bits)
            holder = f".{field.name}_struct" if is_union else ""
            parts[f"{holder}.{field.name}"] = BitField(bool(value) if inner.dtype == "bool" else value)
        elif field.name:
            values[field.name], own = _value(rng, device, inner)
            parts |= _within(f".{field.name}", own)
        else:
            first = inner.fields[0]
            is_spread = inner.kind == type_.kind or (not is_union and is_aliasing(inner))
            members, own = _record(rng, device, inner, first if is_spread else None)
            if is_spread and not first.name:  # a struct within the union, which is spread in its turn
                own = {path.removeprefix(f".{first.type.fields[0].name}_struct"): value for path, value in own.items()}
            values |= members
            parts |= own if is_spread else _within(f".{first.name}_{inner.kind}", own)
    return values, parts


def _mdspan(rng, device, mdspan):
    shape = [extent or rng.randint(2, 5) for extent in mdspan.extents]
    strides = [math.prod(shape[:at] if mdspan.layout == "left" else shape[at + 1 :]) for at in range(len(shape))]
    element = mdspan.pointer.element
    if lanes := element.count:
        array = _Array(rng, device, element.element.dtype, (*shape, lanes), (*(lanes * s for s in strides), 1))
    else:
        array = _Array(rng, device, element.dtype, shape, strides)
    parts = {".data": Address(array.address)}
    for axis, extent in enumerate(mdspan.extents):
        parts |= {} if extent else {".size" if mdspan.layout == "span" else f".extent{axis}": shape[axis]}
        parts |= {f".stride{axis}": strides[axis]} if mdspan.layout == "stride" else {}
    return array, parts


class _Array(DLPackArray):
    """At a made-up address, which `offset` elements may spoil."""

    def __init__(self, rng, device, dtype, shape, strides=None, offset=0):
        address = (rng.getrandbits(30) + 1 << 8) + offset * np.dtype(dtype).itemsize if all(shape) else 0
        super().__init__(address, dtype, tuple(shape), strides and tuple(strides), device=(2, device))
        length = 1 + sum((n - 1) * stride for n, stride in zip(shape, self.steps, strict=True)) if all(shape) else 0
        self.passed = [Address(address), length]


def _passed(array):
    return array.passed if array else [Address(0), 0]


def _rarely(rng, value, otherwise=0):
    return value if rng.random() < 0.08 else otherwise


def _maker(count, devices=(0,)):
    def decorate(function):
        function.count, function.devices = count, devices
        return _MAKERS.setdefault(function.__name__[1:], function)

    return decorate


@_maker(20, (0, 0, 0, 1, 2))
def _rmsnorm(rng, device, kernel):
    dtype = "float32" if dict(kernel.variant)["T"] == "float" else "float16"
    rows, d = _rarely(rng, 0, rng.randint(2, 9)), _rarely(rng, 60_000, 4 * rng.randint(1, 2000)) + _rarely(rng, 2)
    pitch = _rarely(rng, 2**30, d + 4 * rng.randint(0, 3) + _rarely(rng, 1))
    x = _Array(rng, device, dtype, (rows, d), (pitch, 1), offset=_rarely(rng, 1))
    w = _Array(rng, device, dtype, (d + rng.randint(0, 2) - _rarely(rng, 3),))
    bias = rng.choice([None, _Array(rng, device, dtype, (d - _rarely(rng, 1),))])
    out = _Array(rng, device, dtype, (rows, d - (_rarely(rng, 1) if rows else 0)))
    keywords = _rarely(rng, {"grid": (rng.choice([rows or 1, 1]), 1, 1)}, {}) | _rarely(rng, {"shared_bytes": 16}, {})
    native = [*x.passed, *w.passed, *_passed(bias), *out.passed, d, pitch, 0.5, rows]
    return keywords, [x, w, bias, out, d, pitch, 0.5], native


@_maker(30, (0, 1, 3))
def _shift(rng, device, kernel):
    planes, rows, width = rng.randint(1, 3), rng.randint(2, 5), rng.randint(2, 40)
    pitch, scale = width + rng.randint(0, 3), rng.choice([0, 200, 255])
    x = _Array(rng, device, "float32", (planes, rows - _rarely(rng, 1), width))
    out = _Array(rng, device, "float32", (planes * rows - _rarely(rng, 1), width), (pitch, 1))
    bias = rng.choice([None, _Array(rng, device, "float32", (width - _rarely(rng, 1),))])
    inner = {"out": out, "pitch": pitch}
    value = {"x": x, "bias": bias, "rows": planes * rows, "size": {"x": width, "y": 7}, "inner": inner, "scale": scale}
    parts = {".x": x.passed[0], ".bias": _passed(bias)[0], ".rows": planes * rows, ".size.x": width, ".size.y": 7}
    parts |= {".inner.out": out.passed[0], ".inner.pitch": pitch, ".scale": scale}
    keywords = _rarely(rng, {}, {"block": (rng.choice([32, 100]), 1, 1)})
    return keywords, [value], [parts, x.passed[1], _passed(bias)[1], out.passed[1]]


@_maker(60, (0, 0, 3, 3, 3, 1))
def _first_tile(rng, device, kernel):
    rows, columns = (
        rng.choice([1, 5, 40, 900, _rarely(rng, 0, 2)]),
        rng.choice([8, 12, 20, 48, 64, _rarely(rng, 6, 128)]),
    )
    pitch = columns + rng.choice([0, 0, 4, 64]) + _rarely(rng, 1)
    array = _Array(rng, device, "float32", (rows, columns), (pitch, 1), offset=rng.choice([0, 0, _rarely(rng, 1, 4)]))
    out = _Array(rng, device, "float32", (128 - _rarely(rng, 1),))
    return {}, [array, columns, out], [*array.passed, columns, *out.passed, rows, pitch]


@_maker(30, (0, 1, 3))
def _spread(rng, device, kernel):
    n = rng.choice([0, 64, 128, 129, 132, 133, 5000, 10**6])
    out = _Array(rng, device, "int32", (n - _rarely(rng, min(n, 1)),))
    keywords = _rarely(rng, {"cluster": (rng.choice([1, 2]), 1, 1)}, {}) | _rarely(rng, {"cooperative": True}, {})
    return keywords, [out, n], [*out.passed, n]


@_maker(30)
def _arrays(rng, device, kernel):
    shape, pitch, n = (rng.randint(1, 4), rng.randint(1, 4)), rng.randint(0, 6), _rarely(rng, 0, rng.randint(128, 255))
    x = _Array(rng, device, "float32", shape, (pitch, 1))
    y = _Array(rng, device, "uint8", (255 - _rarely(rng, 128),))
    count, k = _rarely(rng, 1, 3), _rarely(rng, rng.choice([1, 2**63]), 2**63 - 1)
    z = _Array(rng, device, "float32", (count - _rarely(rng, 1), 4), offset=_rarely(rng, 2))
    count = max(count, 2) if z.shape[0] < 2 else z.shape[0]
    return {}, [x, y, z, pitch, n, k], [*x.passed, *y.passed, z.passed[0], z.shape[0], pitch, n, k, count, *shape]


@_maker(10)
def _untyped_array(rng, device, kernel):
    n = rng.randint(1, 99)
    x = _Array(rng, device, "float16", (n - rng.choice([0, 0, 1]),))
    return {}, [x, n], [*x.passed, n]


@_maker(50, (0, 3))
def _views(rng, device, kernel):
    rows, columns, wide = rng.choice([0, 1, 2, 5]), rng.choice([1, 3, _rarely(rng, 200, 4)]), rng.randint(1, 4)
    pitch, steps = _rarely(rng, 8, 4), (rng.randint(0, 20), _rarely(rng, 70, rng.randint(1, 3)))
    right = _Array(rng, device, "float32", (rows, 4), (pitch, 1))
    left = _Array(rng, device, "float32", (3, wide), (1, 3))
    strided = _Array(rng, device, "int16", (rows, columns), steps)
    pairs = rng.choice([None, _Array(rng, device, "float32", (rng.randint(1, 9), 2), offset=_rarely(rng, 1))])
    four = _Array(rng, device, "int32", (_rarely(rng, 3, 4),))
    native = [*right.passed, *left.passed, *strided.passed, {".before": 5, ".pairs.size": 99}]
    native += [_passed(pairs)[0], _passed(pairs)[1] // 2, *four.passed, rows, pitch, columns, *steps, wide]
    return {}, [right, left, strided, {"before": 5, "pairs": pairs, "four": four}], native


@_maker(20, (0, 3))
def _maps(rng, device, kernel):
    shape = (rng.randint(1, 3), rng.randint(1, 9), rng.choice([16, 128, _rarely(rng, 20, 24)]))
    declared, held = _Array(rng, device, "int16", shape), rng.choice([None, _Array(rng, device, "float64", (9,))])
    native = [*declared.passed, {".before": 5, ".map.opaque[3]": 1}, *_passed(held), shape[0] * shape[1], shape[2]]
    return {}, [declared, {"before": 5, "map": held}], [*native, *shape[:2], 9]


@_maker(40, (0, 0, 0, 0, 1))
def _shaped(rng, device, kernel):
    """A launch with no contract, near the limits of its shape."""
    keywords = {
        "grid": (
            rng.choice([4, 16, 16, 3, 0, 5000, _rarely(rng, 2**31, 2**30)]),
            _rarely(rng, 65536, 1),
            rng.randint(1, 2),
        ),
        "block": (rng.choice([64, 64, 64, 1, _rarely(rng, 0, 128)]), _rarely(rng, 32, 1), _rarely(rng, 65, 1)),
        "shared_bytes": rng.choice([0, 100, 232_448 + _rarely(rng, 1)]),
        "cooperative": rng.random() < 0.3,
        "dependent": rng.random() < 0.3,
    }
    if rng.random() < 0.4:
        keywords["cluster"] = (rng.choice([1, 2, 2, 16, 17]), _rarely(rng, 2, 1), _rarely(rng, 0, 1))
    return keywords, [], []


@_maker(8, (0, 1, 2, 3))
def _chosen(rng, device, kernel):
    return {"grid": (1, 1, 1), "block": (1, 1, 1)}, [], []


@_maker(10)
def _expression(rng, device, kernel):
    """Its grid shows the lowest bits of its expression's value."""
    numbers = [rng.choice([0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 65, 2**31, 2**62, 2**63 - 1, -(2**63)]) for _ in "abc"]
    return {}, numbers, numbers


_MAKERS.update(dict.fromkeys(("nothing", "clustered", "grid_of_clusters"), _shaped))


def _launch_in_python(paths):
    witness = ctypes.CDLL("libcuda.so.1")
    streams = [cudaaot.Stream(device) for device in cudaaot.devices()]
    kernels = {}
    for path in paths:
        package = cudaaot.load(path)
        with open_subset(Path(path)) as subset:
            for name, kernel in subset.kernels.items():
                kernels[subset.file.name, name] = package.kernel(kernel.spelling, **dict(kernel.variant))
    for case in cases(paths):
        witness.witness_expect(case.sizes.encode())
        status, message = 0, ""
        try:
            kernels[case.package, case.function](*case.python, **case.keywords, stream=streams[case.device])
        except (cudaaot.NoImageError, cudaaot.DriverTooOldError) as error:
            status, message = 2, str(error)
        except cudaaot.ArgumentError as error:
            status, message = 3, str(error)
        witness.witness_report(status, message.encode())


if __name__ == "__main__":
    _launch_in_python(sys.argv[1:])
