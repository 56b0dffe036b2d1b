"""The steps that one call of an op queues, and their encoding for c/xla/handler.h."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from cudaaot.runtime.launch.config import LaunchConfig

FORMAT = 1
_LAUNCH, _FILL, _COPY = range(3)


class Place(NamedTuple):
    """An address that only XLA knows."""

    buffer: int  # in the order that the call met them
    offset: int
    align: int = 1  # that the handler checks

    def after(self, offset: int, align: int = 1) -> "Place":
        return Place(self.buffer, self.offset + offset, align)


class Patch(NamedTuple):
    place: Place
    at: int  # in the bytes of all the parameters
    is_map: bool


class Launch(NamedTuple):
    kernel: bytes  # its digest
    config: LaunchConfig
    sizes: tuple[int, ...]  # of the parameters
    data: bytes
    patches: tuple[Patch, ...]


class Fill(NamedTuple):
    to: Place
    pattern: bytes  # of 1, 2 or 4 bytes
    repeats: int


class Copy(NamedTuple):
    to: Place
    source: Place
    nbytes: int


Step = Launch | Fill | Copy


def filling(to: Place, nbytes: int, element: bytes) -> Iterator[Step]:
    for width in (4, 2, 1):
        if element == element[:width] * (len(element) // width) and to.offset % width == 0:
            yield Fill(to.after(0, width), element[:width], nbytes // width)
            return
    # CUDA sets nothing wider than four bytes, so write one element and double it.
    for at in range(0, len(element), 4):
        yield Fill(to.after(at, 4), element[at : at + 4], 1)
    done = len(element)
    while done < nbytes:
        yield Copy(to.after(done), to, min(done, nbytes - done))
        done *= 2


def buffers_in(steps: Sequence[Step]) -> set[int]:
    places = [patch.place for step in steps if isinstance(step, Launch) for patch in step.patches]
    return {place.buffer for place in places + [field for step in steps for field in step if isinstance(field, Place)]}


def encode(steps: Sequence[Step], positions: Mapping[int, int]) -> bytes:
    """`positions` has each buffer's among the custom call's operands and then its results."""

    def place(given: Place) -> bytes:
        return _words(positions[given.buffer], given.offset, given.align)

    parts = [_words(FORMAT)]
    for step in steps:
        if isinstance(step, Fill):
            value = int.from_bytes(step.pattern, "little")
            parts += [_words(_FILL), place(step.to), _words(value, len(step.pattern), step.repeats)]
        elif isinstance(step, Copy):
            parts += [_words(_COPY), place(step.to), place(step.source), _words(step.nbytes)]
        else:
            data = step.data + bytes(-len(step.data) % 8)
            parts += [_words(_LAUNCH), step.kernel, _config(step.config)]
            parts += [_words(len(step.patches), len(step.sizes), len(data) // 8)]
            parts += [place(patch.place) + _words(patch.at, patch.is_map) for patch in step.patches]
            parts += [_words(*list(accumulate(step.sizes, initial=0))[:-1]), data]
    return b"".join(parts)


def _words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}Q", *numbers)


def _config(config: LaunchConfig) -> bytes:
    shapes = (*config.grid, *config.block, *(config.cluster or (0, 0, 0)))
    return struct.pack("12I", *shapes, config.shared_bytes, config.cooperative, config.dependent)
