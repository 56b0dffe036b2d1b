"""Writing a package. The same images in the same order give the same bytes."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from cudaaot.errors import BuildError
from cudaaot.image import Image
from cudaaot.package import layout, metadata
from cudaaot.package.names import canonical, stem


def write_package(
    file: BinaryIO, name: str, version: str | None, images: Iterable[Image], frame: Callable[[Image], bytes]
) -> None:
    """Write to an empty, readable file. `frame` gives an image's bytes as one zstd frame."""
    groups: dict[object, list[Image]] = {}
    for image in images:
        groups.setdefault((image.module, image.source, image.variant), []).append(image)
    distinct = {image.sha256: image for group in groups.values() for image in group}
    _check("the number of images", sum(map(len, groups.values())), layout.MAX_IMAGES)

    with zipfile.ZipFile(file, "w") as archive:

        def add(member: str, data: bytes, method: int, limit: int) -> None:
            _check(f"the size of {member}", len(data), limit)
            info = zipfile.ZipInfo(member)  # dated 1980, the earliest that ZIP can say
            info.create_system, info.external_attr = 3, 0o100644 << 16
            archive.writestr(info, data, method, compresslevel=9)

        index = {"format": layout.FORMAT, "name": name, "version": version, "metadata": len(groups)}
        add(layout.INDEX, _json(index), zipfile.ZIP_STORED, layout.MAX_INDEX_BYTES)
        rows = sorted({row for number, group in enumerate(groups.values()) for row in _names(number, group)})
        add(layout.NAMES, b"".join(rows), zipfile.ZIP_DEFLATED, layout.MAX_NAMES_BYTES)
        for number, group in enumerate(groups.values()):
            data = _json(metadata.encode(group))
            add(layout.metadata_member(number), data, zipfile.ZIP_DEFLATED, layout.MAX_METADATA_BYTES)
        for sha256, image in distinct.items():
            _check(f"the size of {image.source} for {image.target}", image.size, layout.MAX_IMAGE_BYTES)
            add(layout.image_member(sha256), frame(image), zipfile.ZIP_STORED, layout.MAX_IMAGE_BYTES)
        archive.comment = layout.SEAL + b"0" * layout.DIGEST_CHARS

    end = file.seek(-layout.DIGEST_CHARS, io.SEEK_END)
    file.write(digest_before(file, end))


def digest_before(file: BinaryIO, end: int) -> bytes:
    """The SHA-256, in hex, of the file's first `end` bytes. Leaves the file there."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, end, 1 << 20):
        digest.update(file.read(min(1 << 20, end - start)))
    return digest.hexdigest().encode()


def _names(number: int, images: Sequence[Image]) -> Iterator[bytes]:
    """The rows of the name table: every name by which something in these images can be found."""
    named = set()
    for image in images:
        named |= {("variable", variable.name, image.variant) for variable in image.variables}
        for kernel in image.kernels:
            named |= {("kernel", alias.name, alias.variant) for alias in kernel.aliases}
            variants = {alias.variant for alias in kernel.aliases} or {image.variant}
            named |= {("kernel", kernel.name, variant) for variant in variants}
    for kind, name, variant in named:
        spelling = canonical(name)
        yield _json([stem(spelling), spelling, kind, number, dict(variant)]) + b"\n"


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _check(what: str, value: int, limit: int) -> None:
    if value > limit:
        raise BuildError(f"{what} is {value:,}, and a package's limit is {limit:,}; split the project")
