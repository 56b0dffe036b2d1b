"""Reading a package, no more of it than is asked for."""

import hashlib
import json
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from cudaaot.binary import limits, zstd
from cudaaot.errors import PackageError
from cudaaot.files import sha256_of
from cudaaot.image import Image, KernelInfo
from . import layout, metadata, name_table
from .name_table import Name
from .source import Source, open_regular

ZIP_MAGIC = b"PK\3\4"

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)

# An image above this size is hashed before it is kept in memory, so that a damaged one costs little memory.
_MAX_UNCHECKED_BYTES = 32 << 20


class PackageFile:
    """An open package file. It is safe to share between threads, and keeps reading a replaced file."""

    def __init__(self, source: str | os.PathLike[str] | bytes, label: str | None = None) -> None:
        self.label = label or ("the package" if isinstance(source, bytes) else os.fspath(source))
        self._lock = threading.Lock()
        self._metadata: dict[int, tuple[Image, ...]] = {}
        self._contract_weight = 0  # of that metadata
        self._counting_clusters: dict[str, set[str]] = {}  # symbols, by their image's SHA-256
        content = source if isinstance(source, bytes) else open_regular(source, self.label)
        self._file = Source(content, layout.MAX_DIRECTORY_BYTES)
        try:
            with self._reading("the ZIP directory"):
                self._zip = zipfile.ZipFile(self._file)
                # Some versions of zipfile take a file that ends within its comment.
                self._file.seek(-len(self._zip.comment) - 2, os.SEEK_END)
                if int.from_bytes(self._file.read(2), "little") != len(self._zip.comment):
                    raise ValueError("it is cut short")
            self._file.limit = 2 * layout.MAX_IMAGE_BYTES
            self.format, self.name, self.version, self._count = self._index()
        except BaseException:
            self._file.close()
            raise

    def _index(self) -> tuple[int, str, str | None, int]:
        data = self._member(layout.INDEX, layout.MAX_INDEX_BYTES)
        with self._reading(layout.INDEX):
            index = json.loads(data)
            if not isinstance(index, dict) or type(index.get("format")) is not int or index["format"] < 1:
                raise ValueError("it names no format version")
        if index["format"] > layout.FORMAT:
            raise PackageError(
                f"{self.label} has package format {index['format']}, and this cudaaot reads up to format "
                f"{layout.FORMAT}; upgrade cudaaot"
            )
        name, version, count = index.get("name"), index.get("version"), index.get("metadata")
        with self._reading(layout.INDEX):
            if type(name) is not str or not isinstance(version, str | None) or type(count) is not int or count < 0:
                raise ValueError("a key is missing or has the wrong type")
        return index["format"], name, version, count

    def __reduce__(self) -> tuple[object, ...]:
        """The bytes, since the path may by then name another package, or none."""
        with self._reading("the whole file"):
            return PackageFile, (self._file.whole(), self.label)

    def close(self) -> None:
        self._zip.close()
        self._file.close()

    def __enter__(self) -> "PackageFile":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def images(self) -> list[Image]:
        """Every image, in the order of the manifest. This reads all the metadata."""
        with self._reading("the metadata"):
            total = sum(info.file_size for info in self._zip.infolist() if info.filename.startswith("metadata/"))
            limits.check("its size", total, layout.max_metadata_bytes(self._file.size))
        images: list[Image] = []
        kernels = 0
        for number in range(self._count):
            images += self.metadata(number)
            kernels += sum(len(image.kernels) for image in self.metadata(number))
            with self._reading("the metadata"):
                limits.check("the number of images", len(images), layout.MAX_IMAGES)
                limits.check("the number of kernels", kernels, layout.MAX_KERNELS)
        with self._reading("the metadata"):
            total = sum({image.sha256: image.size for image in images}.values())
            limits.check("the size of the images", total, limits.max_expanded(self._file.size))
        return images

    def metadata(self, number: int) -> tuple[Image, ...]:
        """The images of one source and variant, one for each target. Every call gives the same objects."""
        if number in self._metadata:
            return self._metadata[number]
        member = layout.metadata_member(number)
        text = self._member(member, layout.MAX_METADATA_BYTES)
        with self._reading(member):
            data = metadata.parse_json(text)
            images = metadata.decode(data)
            weight = 0
            if metadata.has_contracts(data):
                from . import contracts

                if self.format == layout.FORMAT_WITHOUT_CONTRACTS:
                    raise ValueError(f"it has contracts, which format {self.format} cannot hold")
                weight, limit = contracts.weight(data), layout.max_contract_weight(self._file.size)
                limits.check("the weight of the contracts", self._contract_weight + weight, limit)
                images = contracts.decode(data, images)
        with self._lock:
            if self._metadata.setdefault(number, images) is images:
                self._contract_weight += weight
        return self._metadata[number]

    def names(self, stem: str | None = None, mentioning: tuple[str, ...] = ()) -> list[Name]:
        """The name table's rows: all, or those of one stem whose text has each of `mentioning`."""
        table = self._name_table
        with self._reading(layout.NAMES):
            return name_table.search(table, stem, mentioning)

    def frame(self, image: Image) -> bytes:
        """The image as one zstd frame that needs no dictionary, not always checked against its SHA-256."""
        if image.size <= layout.SMALL_IMAGE_BYTES and self._dictionary:
            return zstd.compress(self.read(image))
        return self._stored(image)

    def read(self, image: Image) -> bytes:
        """The image's bytes, checked against its SHA-256. PTX has no terminating NUL."""
        frame = self._stored(image)
        if image.size > _MAX_UNCHECKED_BYTES:
            self._check(image, frame)
        pieces: list[bytes] = []
        self._check(image, frame, pieces)
        return b"".join(pieces)

    def blocks_are_clusters(self, image: Image, info: KernelInfo) -> bool:
        """Only the image itself says so. PTX allows it only with a required block and a required cluster."""
        if not (info.required_block and info.required_cluster):
            return False
        if image.sha256 not in self._counting_clusters:
            from cudaaot.binary import cubin, ptx

            read = cubin.with_blocks_as_clusters if image.kind == "cubin" else ptx.with_blocks_as_clusters
            self._counting_clusters[image.sha256] = read(self.read(image))
        return info.symbol in self._counting_clusters[image.sha256]

    def verify(self) -> list[Image]:
        """Check every byte of the file, and return its images."""
        images = self.images()
        self.names()
        for image in {(image.sha256, image.size): image for image in images}.values():
            self._check(image, self._stored(image))
        with self._reading("the whole file"), self._lock:
            if not self._zip.comment.startswith(layout.SEAL):
                raise ValueError("its ZIP comment holds no SHA-256, as if another tool had repacked it")
            if sha256_of(self._file, self._file.size - layout.DIGEST_CHARS).encode() != self._file.read():
                raise ValueError("it does not match the SHA-256 in its ZIP comment")
        return images

    @cached_property
    def _name_table(self) -> bytes:
        return self._member(layout.NAMES, layout.MAX_NAMES_BYTES)

    @cached_property
    def _dictionary(self) -> zstd.Dictionary | None:
        if layout.DICTIONARY not in self._zip.NameToInfo:
            return None
        content = self._member(layout.DICTIONARY, layout.MAX_DICTIONARY_BYTES)
        with self._reading(layout.DICTIONARY):
            return zstd.dictionary(content)

    def _stored(self, image: Image) -> bytes:
        # A frame is barely larger than its image at worst, and ZIP does not compress it again.
        limit = min(image.size * 101 // 100 + 1024, self._file.size)
        return self._member(layout.image_member(image.sha256), limit)

    def _check(self, image: Image, frame: bytes, kept: list[bytes] | None = None) -> None:
        dictionary = self._dictionary if image.size <= layout.SMALL_IMAGE_BYTES else None
        with self._reading(f"the {image.target} image of {image.source}"):
            limits.check("its size", image.size, layout.MAX_IMAGE_BYTES)
            digest = hashlib.sha256()
            for piece in zstd.pieces(frame, image.size, dictionary):
                digest.update(piece)
                if kept is not None:
                    kept.append(piece)
            if digest.hexdigest() != image.sha256:
                raise ValueError("it does not match its SHA-256")

    def _member(self, member: str, limit: int) -> bytes:
        if self._file.closed:
            raise PackageError(f"{self.label} is closed")
        with self._reading(member), self._lock:
            try:
                info = self._zip.getinfo(member)
            except KeyError:
                raise ValueError("it is missing") from None
            limits.check("its size", info.file_size, limit)
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression method is not one of the format's")
            with self._zip.open(info) as file:
                return file.read(info.file_size + 1)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            # Both can quote the file, which must not add lines to the message.
            reason = " ".join(f"{part:.200}: {error!s:.200}".split())
            raise PackageError(f"{self.label} is damaged, or no cudaaot package: {reason}") from None
