"""Writing a package. The same images in the same order give the same bytes."""

import io
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from cudaaot.binary import limits, zstd
from cudaaot.errors import BuildError, PackageError
from cudaaot.files import sha256_of
from cudaaot.image import Image, by_origin
from . import contracts, layout, metadata, name_table

# Most of a small cubin is the same in all of its target. With this many, sharing that is worth a dictionary.
_IMAGES_WORTH_A_DICTIONARY = 32
# This runs on every build, with no cache, and the highest level would save only 5% more.
_DICTIONARY_LEVEL = 9


def write_package(
    file: BinaryIO, name: str, version: str | None, images: Iterable[Image], frame: Callable[[Image], bytes]
) -> None:
    """Write to an empty, readable file. `frame` gives an image's bytes as one zstd frame."""
    groups = by_origin(images)
    distinct = list({image.sha256: image for group in groups for image in group}.values())
    _check("the number of images", sum(map(len, groups)), layout.MAX_IMAGES)
    _check("the number of kernels", sum(len(image.kernels) for group in groups for image in group), layout.MAX_KERNELS)

    aliases = (alias for group in groups for image in group for info in image.kernels for alias in info.aliases)
    format_ = layout.FORMAT if any(alias.contract for alias in aliases) else layout.FORMAT_WITHOUT_CONTRACTS

    with zipfile.ZipFile(file, "w") as archive:
        index = metadata.json_bytes({"format": format_, "name": name, "version": version, "metadata": len(groups)})
        _check("the size of the package's name and version", len(index), layout.MAX_INDEX_BYTES)
        add_member(archive, layout.INDEX, index, zipfile.ZIP_STORED)
        add_member(archive, layout.NAMES, _name_table(groups), zipfile.ZIP_DEFLATED)
        metadata_bytes = contract_weight = 0
        for number, group in enumerate(groups):
            data = contracts.encode(metadata.encode(group), group)
            text = _metadata(data, group[0].source)
            metadata_bytes += len(text)
            contract_weight += contracts.weight(data)
            add_member(archive, layout.metadata_member(number), text, zipfile.ZIP_DEFLATED)
        _add_images(archive, distinct, frame)
        archive.comment = layout.SEAL + b"0" * layout.DIGEST_CHARS

    end = file.seek(-layout.DIGEST_CHARS, io.SEEK_END)
    _check("the size of the metadata", metadata_bytes, layout.max_metadata_bytes(end))
    _check("the weight of the contracts", contract_weight, layout.max_contract_weight(end + layout.DIGEST_CHARS))
    _check("the size of the images", sum(image.size for image in distinct), limits.max_expanded(end))
    file.write(sha256_of(file, end).encode())


def add_member(archive: zipfile.ZipFile, member: str, data: bytes, method: int) -> None:
    """With nothing of this machine or this moment in its header."""
    info = zipfile.ZipInfo(member)  # dated 1980, the earliest that ZIP can say
    info.create_system, info.external_attr = 3, 0o100644 << 16
    archive.writestr(info, data, method, compresslevel=9)


def _add_images(archive: zipfile.ZipFile, images: Sequence[Image], frame: Callable[[Image], bytes]) -> None:
    small = [image for image in images if image.size <= layout.SMALL_IMAGE_BYTES]
    dictionary = None
    if len(small) >= _IMAGES_WORTH_A_DICTIONARY:
        samples = {image.target: image for image in reversed(small)}.values()  # the first of each target
        content = b"".join(zstd.decompress(frame(image), image.size) for image in samples)
        content = content[: layout.MAX_DICTIONARY_BYTES].ljust(8, b"\0")  # zstd takes none shorter
        dictionary = zstd.dictionary(content)
        add_member(archive, layout.DICTIONARY, content, zipfile.ZIP_DEFLATED)
    for image in images:
        _check(f"the size of {image.source} for {image.target}", image.size, layout.MAX_IMAGE_BYTES)
        stored = frame(image)
        if dictionary and image.size <= layout.SMALL_IMAGE_BYTES:
            stored = min(
                stored, zstd.compress(zstd.decompress(stored, image.size), _DICTIONARY_LEVEL, dictionary), key=len
            )
        add_member(archive, layout.image_member(image.sha256), stored, zipfile.ZIP_STORED)


def _metadata(data: metadata.Json, source: str | None) -> bytes:
    try:
        metadata.check_limits(data)
    except PackageError as error:
        raise BuildError(f"{source} does not fit in a package: {error}") from None
    text = metadata.json_bytes(data)
    _check(f"the size of the metadata of {source}", len(text), layout.MAX_METADATA_BYTES)
    _check(f"the weight of the metadata of {source}", layout.json_weight(text), layout.MAX_JSON_WEIGHT)
    return text


def _name_table(groups: Sequence[Sequence[Image]]) -> bytes:
    rows = sorted({row for number, group in enumerate(groups) for row in name_table.rows_for(number, group)})
    table = b"".join(rows)
    _check("the number of names", len(rows), layout.MAX_NAMES)
    _check("the size of the name table", len(table), layout.MAX_NAMES_BYTES)
    _check("the weight of the name table", layout.json_weight(table) + len(rows) + 2, layout.MAX_JSON_WEIGHT)
    return table


def _check(what: str, value: int, limit: int) -> None:
    if value > limit:
        raise BuildError(f"{what} is {value:,}, and a package's limit is {limit:,}; split the project")
