"""A bare cubin, PTX file or fatbin, and the same as a package.

The readers are imported where they are needed, so that loading a real package does not pay for them.
"""

import io
import mmap
import os
from collections.abc import Iterator
from dataclasses import replace

from cudaaot.binary import limits, zstd
from cudaaot.errors import BuildError, PackageError
from cudaaot.image import Image
from .reader import ZIP_MAGIC, PackageFile
from .source import open_regular


def open_package(source: str | os.PathLike[str] | bytes, label: str | None = None) -> PackageFile:
    """Open a package, a cubin, PTX or a fatbin."""
    if isinstance(source, bytes):
        is_package = source.startswith(ZIP_MAGIC)
        return PackageFile(source, label) if is_package else _wrap(source, "image", label or "the data")
    label = label or os.fspath(source)
    with open_regular(source, label) as file:
        if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
            return PackageFile(source, label)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _wrap(data, os.path.basename(source), label)


def is_image(data: bytes | mmap.mmap) -> bool:
    """Whether the file starts as a cubin or PTX does."""
    from cudaaot.binary import elf, ptx

    return elf.is_cubin(data) or ptx.read_header(data) is not None


def read_bare(data: bytes | mmap.mmap) -> tuple[Image, bytes]:
    """A cubin or PTX, and its bytes as a package would hold them."""
    from cudaaot.binary import cubin, elf, ptx

    limits.check("its size", len(data), limits.MAX_IMAGE_BYTES)
    if elf.is_cubin(data):
        elf.Elf(data)  # most damage shows here, before the file is copied
        content = data[:]
        return cubin.read_cubin(content), content
    content = data[:].removeprefix(ptx.BYTE_ORDER_MARK).rstrip(b"\0")
    return ptx.read_ptx(content), content


def _read_fatbin(data: bytes | mmap.mmap, file_name: str) -> Iterator[tuple[Image, bytes, str]]:
    """Each cubin and PTX, with its bytes and the name of its source."""
    from cudaaot.binary import fatbin

    parts = fatbin.parts(data)
    if not any(entry.is_readable for part in parts for entry in part):
        held = fatbin.describe(entry for part in parts for entry in part)
        raise PackageError(f"it has only LTO IR ({held}), which a linked module must build" if held else "it is empty")
    for number, part in enumerate(parts):
        for entry in part:
            if entry.is_readable:
                yield *fatbin.read_entry(data, entry), fatbin.part_name(file_name, number, len(parts))


def _wrap(data: bytes | mmap.mmap, file_name: str, label: str) -> PackageFile:
    from cudaaot.binary import fatbin

    is_fatbin = data[: len(fatbin.MAGIC)] == fatbin.MAGIC
    if not is_fatbin and not is_image(data):
        raise PackageError(f"{label} is no cudaaot package, cubin, PTX or fatbin")
    from .writer import write_package

    name, package = os.path.splitext(file_name)[0], io.BytesIO()
    images, frames = [], {}
    try:
        for image, content, source in _read_fatbin(data, file_name) if is_fatbin else [(*read_bare(data), file_name)]:
            images.append(replace(image, module=name, sources=(source,)))
            frames[image.sha256] = zstd.compress(content, zstd.FASTEST)
        write_package(package, name, None, images, lambda image: frames[image.sha256])
    except (PackageError, BuildError) as error:
        raise PackageError(f"{label} cannot be read: {error}") from None
    return PackageFile(package.getvalue(), label)
