"""Reading a package, no more of it than is asked for."""

import hashlib
import io
import json
import os
import stat
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from cudaaot.errors import PackageError
from cudaaot.image import Image, Variant
from cudaaot.package import compression, layout, metadata
from cudaaot.package.writer import digest_before

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)


ZIP_MAGIC = b"PK\3\4"


def open_regular(path: str | os.PathLike[str], label: str) -> BinaryIO:
    """Open a file, but no pipe or device, which could block or never end."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise PackageError(f"{label} is not a regular file")
        return open(path, "rb", buffering=0)
    except OSError as error:
        raise PackageError(f"{label}: {error.strerror}") from None


class Name(NamedTuple):
    """A row of the name table: metadata file `number` has a kernel or variable of this canonical name."""

    name: str
    kind: str
    number: int
    variant: Variant


class _SharedFile(io.RawIOBase):
    """Reads by offset, because a forked child shares its parent's file position."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._position, self._descriptor = 0, -1
        self._descriptor = os.open(path, os.O_RDONLY)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = (0, self._position, os.fstat(self._descriptor).st_size if whence == io.SEEK_END else 0)
        if base[whence] + offset < 0:
            raise OSError("seek before the start of the file")
        self._position = base[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, os.fstat(self._descriptor).st_size - self._position)
        data = os.pread(self._descriptor, left if size < 0 else min(size, left), self._position)
        self._position += len(data)
        return data

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
        super().close()


class Archive:
    """An open package file. It is safe to share between threads, and keeps reading a replaced file."""

    def __init__(self, source: str | os.PathLike[str] | bytes, label: str | None = None) -> None:
        self.label = label or ("the package" if isinstance(source, bytes) else os.fspath(source))
        self._lock = threading.Lock()
        self._metadata: dict[int, tuple[Image, ...]] = {}
        self._names: bytes | None = None
        try:
            self._file: Any = io.BytesIO(source) if isinstance(source, bytes) else _SharedFile(source)
        except OSError as error:
            raise PackageError(f"{self.label}: {error.strerror}") from None
        with self._reading("the ZIP directory"):
            self._zip = zipfile.ZipFile(self._file)
        index = self._json(layout.INDEX, layout.MAX_INDEX_BYTES)
        with self._reading(layout.INDEX):
            if not isinstance(index, dict) or type(index.get("format")) is not int:
                raise ValueError("it names no format version")
        self.format: int = index["format"]
        if self.format > layout.FORMAT:
            raise PackageError(
                f"{self.label} has package format {self.format}, and this cudaaot reads up to format "
                f"{layout.FORMAT}; upgrade cudaaot"
            )
        with self._reading(layout.INDEX):
            name, version, count = index.get("name"), index.get("version"), index.get("metadata")
            if type(name) is not str or not isinstance(version, str | None) or type(count) is not int:
                raise ValueError("a key is missing or has the wrong type")
        self.name: str = name
        self.version: str | None = version
        self._count: int = count

    def close(self) -> None:
        self._zip.close()
        self._file.close()

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def images(self) -> list[Image]:
        """Every image, in the order of the manifest. This reads all the metadata."""
        return [image for number in range(self._count) for image in self.metadata(number)]

    def metadata(self, number: int) -> tuple[Image, ...]:
        """The images of one source and variant, one for each target."""
        if number not in self._metadata:
            member = layout.metadata_member(number)
            data = self._json(member, layout.MAX_METADATA_BYTES)
            with self._reading(member):
                self._metadata[number] = metadata.decode(data)
        return self._metadata[number]

    def names(self, stem: str | None = None, mentioning: tuple[str, ...] = ()) -> list[Name]:
        """The name table's rows: all, or those of one stem. Rows may lack `mentioning` only to be skipped.

        Rows are sorted, so one stem's are adjacent, and only those that may match are parsed.
        """
        if self._names is None:
            self._names = b"\n" + self._member(layout.NAMES, layout.MAX_NAMES_BYTES)
        table = self._names
        if stem is not None:
            start = f"\n[{json.dumps(stem)},".encode()
            first = table.find(start)
            table = table[first : table.find(b"\n", table.rfind(start) + 1)] if first >= 0 else b""
        lines = table.splitlines()[1:]
        for text in mentioning:
            needle = json.dumps(text)[1:-1].encode()
            lines = [line for line in lines if needle in line]
        with self._reading(layout.NAMES):
            try:
                rows = json.loads(b"[" + b",".join(lines) + b"]")
                return [Name(r[1] + "", r[2], int(r[3]), metadata.decode_variant(r[4])) for r in rows]
            except (LookupError, TypeError, AttributeError):
                raise ValueError("a row is malformed") from None

    def frame(self, image: Image) -> bytes:
        """The image as stored: one zstd frame, not yet checked against the image's SHA-256."""
        return self._member(layout.image_member(image.sha256), layout.MAX_IMAGE_BYTES)

    def read(self, image: Image) -> bytes:
        """The image's bytes, checked against its SHA-256. PTX has no terminating NUL."""
        frame = self.frame(image)
        with self._reading(f"the {image.target} image of {image.source}"):
            if image.size > layout.MAX_IMAGE_BYTES:
                raise ValueError(f"it is larger than the limit of {layout.MAX_IMAGE_BYTES:,} bytes")
            data = compression.decompress(frame, image.size)
            if hashlib.sha256(data).hexdigest() != image.sha256:
                raise ValueError("it does not match its SHA-256")
        return data

    def verify(self) -> list[Image]:
        """Check every byte of the file, and return its images."""
        images = self.images()
        self.names()
        for image in {image.sha256: image for image in images}.values():
            self.read(image)
        with self._reading("the whole file"), self._lock:
            file: BinaryIO = self._file
            end = file.seek(-layout.DIGEST_CHARS, io.SEEK_END)
            if digest_before(file, end) != file.read():
                raise ValueError("it does not match the SHA-256 in its ZIP comment")
        return images

    def _member(self, member: str, limit: int) -> bytes:
        if self._file.closed:
            raise PackageError(f"{self.label} is closed")
        with self._reading(member), self._lock:
            try:
                info = self._zip.getinfo(member)
            except KeyError:
                raise ValueError("it is missing") from None
            if info.file_size > limit:
                raise ValueError(f"it is larger than the limit of {limit:,} bytes")
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression method is not one of the format's")
            with self._zip.open(info) as file:
                return file.read(info.file_size + 1)

    def _json(self, member: str, limit: int) -> Any:
        data = self._member(member, limit)
        with self._reading(member):
            return json.loads(data)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise PackageError(f"{self.label} is damaged, or no cudaaot package: {part}: {error}") from None
