"""The cubins and PTX in fatbins.

NVIDIA documents no layout. A fatbin is a header and then entries, each a header and a payload; fatbins follow
each other, with zeros between them for alignment.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cudaaot.errors import PackageError
from cudaaot.image import Image
from cudaaot.targets import Target, listing
from . import limits, zstd
from .cubin import read_cubin
from .elf import Bytes
from .ptx import read_ptx

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<4s2xHQ")  # magic, size of this header, size of the entries
# Kind, size of this header, size of the payload, its size less padding if compressed, SM, flags, its size expanded.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN, _LTOIR = 1, 2, 8
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_VERSION = b"\1\0"
_PADDING = re.compile(rb"\0*")

# A fatbin has no checksum, so a large image is expanded only if its compression ratio is plausible.
_ALWAYS_EXPANDED = 48 << 20
_MAX_RATIO = 100


@dataclass(frozen=True)
class Entry:
    """Where one image lies. `fatbin` is the offset of its fatbin: the driver picks one image from each."""

    fatbin: int
    kind: int
    sm: int
    flags: int
    offset: int
    stored: int
    size: int
    extent: tuple[int, int]  # with its header and padding

    @property
    def target(self) -> Target:
        suffix = "a" if self.flags & _ARCH_SPECIFIC else "f" if self.flags & _FAMILY else ""
        return Target(self.sm, suffix, virtual=self.kind != _CUBIN)

    @property
    def is_ltoir(self) -> bool:
        return self.kind == _LTOIR

    @property
    def is_readable(self) -> bool:
        """False for the intermediate code of link-time optimisation, which records no kernels."""
        return self.kind in (_PTX, _CUBIN)


def entries(data: Bytes, start: int, end: int) -> Iterator[Entry]:
    """The entries of all the fatbins in `data[start:end]`."""
    for _ in range(limits.MAX_IMAGES):
        padding = _PADDING.match(data, start, end)
        if not padding or padding.end() >= end:
            return
        fatbin = padding.end()
        if fatbin + _HEADER.size > end:
            raise PackageError("a fatbin is cut short")
        magic, header, size = _HEADER.unpack_from(data, fatbin)
        if magic != MAGIC or header < _HEADER.size:
            raise PackageError(f"there is no fatbin at offset {fatbin:,}")
        at, start = fatbin + header, fatbin + header + size
        if start > end:
            raise PackageError("a fatbin is cut short")
        while at < start:
            entry, at = _entry(data, fatbin, at, start)
            yield entry
    raise PackageError(f"it has more than the limit of {limits.MAX_IMAGES:,} fatbins")


def _entry(data: Bytes, fatbin: int, at: int, end: int) -> tuple[Entry, int]:
    """The entry at `at`, and where the next one starts."""
    if at + _ENTRY.size > end:
        raise PackageError("a fatbin's entry is cut short")
    kind, header, padded, stored, sm, flags, size = _ENTRY.unpack_from(data, at)
    if not flags & (_LZ4 | _ZSTD):
        stored = size = padded
    if header < _ENTRY.size or stored > padded or at + header + padded > end:
        raise PackageError("a fatbin's entry is cut short or malformed")
    limit = min(limits.MAX_IMAGE_BYTES, max(_ALWAYS_EXPANDED, _MAX_RATIO * stored))
    limits.check(f"the size of an image stored in {stored:,} bytes", size, limit)
    following = at + header + padded
    return Entry(fatbin, kind, sm, flags, at + header, stored, size, extent=(at, following)), following


def parts(data: Bytes, start: int = 0, end: int | None = None) -> list[list[Entry]]:
    """The entries, in lists that each have one program for several targets. Most files have one such list.

    Fatbins that follow each other are separate programs, and so is a second entry for one target.
    """
    if end is None and data[: len(MAGIC)] != MAGIC:
        raise PackageError("it is not a fatbin")
    found: dict[tuple[int, int], list[Entry]] = {}
    seen: Counter[object] = Counter()
    total = 0
    for count, entry in enumerate(entries(data, start, len(data) if end is None else end), 1):
        total += entry.size
        limits.check("the number of images", count, limits.MAX_IMAGES)
        limits.check("the size of its images", total, limits.max_expanded(len(data)))
        if entry.is_readable or entry.is_ltoir:
            place = entry.fatbin, entry.kind, entry.target
            found.setdefault((entry.fatbin, seen[place]), []).append(entry)
            seen[place] += 1
    return list(found.values())


def part_name(file: str, number: int, count: int) -> str:
    """What a package calls the source of a part's images. `number` starts at 0."""
    return file if count == 1 else f"{file}#{number + 1}"


def serving(part: Iterable[Entry], target: Target) -> Entry | None:
    """The cubin for a target, else the best that its GPU would load, else the best PTX that can be built for it."""
    readable = [entry for entry in part if entry.is_readable]
    cubins = [entry for entry in readable if entry.kind == _CUBIN and entry.target.runs_on(target.sm)]
    ptx = [entry for entry in readable if entry.kind == _PTX and entry.target.builds_for(target)]
    choices = ptx if target.virtual else cubins or ptx
    return max(choices, key=lambda entry: (entry.target == target, entry.target.rank), default=None)


def describe(part: Iterable[Entry]) -> str:
    """The targets, as nvcc's `-code` names them."""
    part = list(part)
    ltoir = sorted({f"lto_{entry.sm}{entry.target.suffix}" for entry in part if entry.is_ltoir})
    return ", ".join(filter(None, [listing(entry.target for entry in part if entry.is_readable), *ltoir]))


def alone(data: Bytes, entry: Entry) -> bytes:
    """A fatbin of just this entry. nvJitLink takes LTO IR so, since only it can expand that."""
    start, end = entry.extent
    return MAGIC + _VERSION + struct.pack("<HQ", _HEADER.size, end - start) + data[start:end]


def payload(data: Bytes, entry: Entry) -> bytes:
    """The entry's cubin, or its PTX without the terminating NUL."""
    content = data[entry.offset : entry.offset + entry.stored]
    if entry.flags & _ZSTD:
        content = zstd.decompress(content, entry.size)
    elif entry.flags & _LZ4:
        content = _expand_lz4(content, entry.size)
    return content.rstrip(b"\0") if entry.kind == _PTX else content


def read_entry(data: Bytes, entry: Entry) -> tuple[Image, bytes]:
    """A cubin or PTX, and its bytes."""
    try:
        content = payload(data, entry)
        image = read_cubin(content) if entry.kind == _CUBIN else read_ptx(content)
    except PackageError as error:
        raise PackageError(f"its image for {entry.target}: {error}") from None
    return image, content


def read_images(data: Bytes, fatbin: list[Entry], survey: bool) -> list[Image]:
    """The images of one fatbin. A survey takes half the time: it hashes none, and opens no PTX beside a cubin."""
    has_cubin = any(entry.kind == _CUBIN for entry in fatbin)
    images = []
    for entry in fatbin:
        try:
            if entry.kind == _CUBIN:
                images.append(read_cubin(payload(data, entry), hashed=not survey))
            elif survey and has_cubin:
                images.append(Image(entry.target, entry.size, "", ()))
            else:
                images.append(read_ptx(payload(data, entry)))
        except PackageError as error:
            raise PackageError(f"the image at offset {entry.offset:,}: {error}") from None
    return images


def _expand_lz4(block: bytes, size: int) -> bytes:
    import lz4.block

    try:
        content: bytes = lz4.block.decompress(block, uncompressed_size=size)
    except lz4.block.LZ4BlockError:
        raise PackageError("its compressed data is damaged") from None
    if len(content) != size:
        raise PackageError(f"it does not expand to the recorded {size:,} bytes")
    return content
