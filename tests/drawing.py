"""Seeded arguments for any signature, over the stand-in's memory. Most are right, and each part may be wrong."""

import math
import random

import numpy as np
from standin.producers import CuPyArray, DLPackArray, Tensor

import cudaaot
from cudaaot.runtime.values.scalars import integer_range

DTYPES = ["float32", "float16", "float64", "int32", "uint32", "uint8", "int64", "complex64"]
JUNK = [None, 7, -1, 2**64, 1.5, "x", b"12", (), [1], {}, {"x": 1}, ..., np.int16(3), np.float64(2), 1j, True, object()]
REALS = [0.0, -0.0, 1.5, -3.25, 0.1, 2.0**-10, 2.0**-25, 3 * 2.0**-134, 447.0, 3, np.float32(0.3), math.nan]
WILD_REALS = [465.0, 65520.0, 3.4e38, 1e39, math.inf, 10**400]


class Draw(random.Random):
    """`faults` is the chance of each mistake that it can make."""

    def __init__(self, seed, stream):
        super().__init__(seed)
        self.stream, self.memory = stream, stream.empty(1 << 16, "uint8")
        self.faults, self.kinds = 0.0, []

    def begin(self, faults, kinds=None):
        """Start an example, which is often wholly right."""
        self.faults = self.choice([0, 0, faults, 3 * faults])
        self.kinds = kinds or self.choice([[Tensor], [CuPyArray], ["buffer"], [Tensor, "buffer", DLPackArray]])

    def fault(self):
        return self.random() < self.faults

    def array(self, dtype, shape, strides=None):
        """Strides are in elements."""
        kind, shape, offset, place, read_only = self.choice(self.kinds), tuple(shape), 0, (2, 0), False
        if self.fault():
            dtype = self.choice(DTYPES)
        if self.fault():
            shape, strides = tuple(self.choice([0, 1, 2, 3, 4, 16]) for _ in range(self.randrange(4))), None
        if self.fault():
            strides = tuple(self.choice([-1, 0, 1, 2, 4, 16, 200]) for _ in shape)
        if self.fault():
            offset = self.choice([1, 2, 4, 8, 16])
        if self.fault():
            kind, place, read_only = self.choice(
                [(Tensor, (2, 1), 0), (DLPackArray, (2, 0), 1), (CuPyArray, (2, 0), 0)]
            )
        if kind == "buffer" and not strides:
            array = self.stream.empty(shape, dtype)
        else:
            address = self.memory.pointer + 4096 + 256 * self.randrange(16) + offset
            array = (Tensor if kind == "buffer" else kind)(address, dtype, shape, strides, place, read_only)
        if self.fault():
            waivers = {"strided": self.random() < 0.5, "writable": self.random() < 0.5}
            return cudaaot.view(array, dtype=self.choice([None, *DTYPES]), **waivers)
        return cudaaot.view(array, dtype=dtype) if self.random() < 0.05 else array

    def value(self, type_):
        if self.fault():
            return self.choice(JUNK)
        if type_.mdspan:
            return self._mdspan(type_.mdspan)
        if type_.kind in ("struct", "union", "tensor_map") and self.random() < 0.03:
            return self.randbytes(type_.size)
        return getattr(self, f"_{type_.kind}")(type_)

    def _scalar(self, type_, bits=0):
        if not (limits := integer_range(type_.dtype)):
            return self.choice(WILD_REALS if self.fault() else [*REALS, self.uniform(-400, 400)])
        low, high = (
            limits if not bits else (-(1 << bits - 1), (1 << bits - 1) - 1) if limits[0] else (0, (1 << bits) - 1)
        )
        number = self.choice([low - 1, high + 1] if self.fault() else [low, high, 0, self.randint(low, high)])
        return np.int64(number) if abs(number) < 1 << 63 and self.random() < 0.1 else number

    def _enum(self, type_):
        return self.choice(self.choice(type_.values))

    def _pointer(self, type_):
        if self.random() < 0.1:
            return self.choice([None, 0, self.memory.pointer])
        return self.array(dtype_within(type_.element), self.choice([(12,), (2, 12), (0,), ()]))

    def _array(self, type_):
        count = type_.count + (self.choice([-1, 1]) if self.fault() else 0)
        faults, self.faults = self.faults, self.faults / max(1, count / 8)
        items = [self.value(type_.element) for _ in range(count)]
        self.faults = faults
        return self.choice([tuple, list])(items)

    _vector = _array

    def _field(self, field):
        return self._scalar(field.type, field.bits) if field.bits else self.value(field.type)

    def _named(self, type_):
        named = {}
        for field in [self.choice(type_.fields)] if type_.kind == "union" and not self.fault() else type_.fields:
            named |= {field.name: self._field(field)} if field.name else self._named(field.type)
        return named

    def _struct(self, type_):
        form = self.choice([dict, cudaaot.zeroed, tuple, list] if type_.kind == "struct" else [dict, cudaaot.zeroed])
        if form in (tuple, list):
            items = [self._field(field) for field in type_.fields]
            return items[0] if len(items) == 1 and self.random() < 0.5 else form(items)
        items = list(self._named(type_).items())
        self.shuffle(items)
        if form is cudaaot.zeroed or self.fault():
            del items[self.randint(0, len(items)) :]
        return form(items + [("unknown", 1)] * self.fault())

    _union = _struct

    def _tensor_map(self, type_):
        box, element, swizzle = [], type_.element, type_.swizzle
        while element and element.kind == "array":
            box, element = [*box, element.count], element.element
        if not box:
            box, swizzle = [self.choice([1, 8, 256]) for _ in range(self.randrange(5))] + [8], self.choice([0, 32, 128])
        shape = [self.choice([1, 3, 9]) for _ in box[1:]] + [self.choice([16, 64])]
        padded = [math.prod(shape[axis + 1 : -1]) * 128 for axis in range(len(shape) - 1)] + [1]
        array = self.array(element.dtype if element else "float32", shape, self.choice([None, tuple(padded)]))
        if type_.element and self.random() < 0.6:
            return array
        options = {"swizzle": self.choice([0, 16, 64, None]) if self.fault() else swizzle}
        if self.random() < 0.3:
            options |= {
                "l2_promotion": self.choice([None, 0, 64, 256, 32 * self.fault()]),
                "fill_nan": self.random() < 0.5,
            }
            options["steps"] = [self.randint(1, 8 + self.fault()) for _ in box[1:]] + [1 + self.fault()]
        if self.fault():
            box = self.choice([box[1:], [*box[:-1], 3], [257, *box[1:]], [0, *box[1:]], [2 * n for n in box], None])
        return MapToMake(array, box, options)

    def _mdspan(self, mdspan):
        shape = [self.choice([0, 1, 2, 3, 5]) if extent is None else extent for extent in mdspan.extents]
        element, strides = mdspan.pointer.element, None
        if mdspan.layout == "left":
            strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
        elif mdspan.layout == "stride":
            strides = [self.choice([0, 1, 3, 7, 40]) for _ in shape]
        if element.kind == "vector":
            shape, strides = [*shape, element.count], strides and [*(element.count * step for step in strides), 1]
        return self.array(dtype_within(element), shape, strides and tuple(strides))


class MapToMake:
    def __init__(self, array, box, options):
        self.array, self.box, self.options = array, box, options

    def make(self, in_python):
        if not in_python:
            return cudaaot.TensorMap(self.array, self.box, **self.options)
        made = cudaaot.TensorMap.__new__(cudaaot.TensorMap)
        made._encode(self.array, self.box, **self.options)
        return made


def with_maps(value, in_python):
    """The value with its tensor maps made, by Python or as a caller would."""
    if isinstance(value, MapToMake):
        return value.make(in_python)
    if isinstance(value, dict):
        return type(value)({name: with_maps(item, in_python) for name, item in value.items()})
    return type(value)(with_maps(item, in_python) for item in value) if isinstance(value, tuple | list) else value


def dtype_within(type_):
    while type_.element or type_.fields:
        type_ = type_.element or type_.fields[0].type
    return type_.dtype or "uint8"
