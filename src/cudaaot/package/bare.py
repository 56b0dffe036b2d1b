"""A bare cubin or PTX file as a package of one image."""

import io
import os
from dataclasses import replace
from pathlib import Path

from cudaaot.errors import PackageError
from cudaaot.package import compression, layout
from cudaaot.package.reader import Archive
from cudaaot.package.writer import write_package


def open_archive(source: str | os.PathLike[str] | bytes, label: str | None = None) -> Archive:
    """Open a package, a cubin or PTX."""
    try:
        if isinstance(source, bytes):
            data = source
        else:
            with open(source, "rb") as file:
                data = file.read(2)
                if data != b"PK":
                    data += file.read(layout.MAX_IMAGE_BYTES)
    except OSError as error:
        raise PackageError(f"{label or os.fsdecode(source)}: {error.strerror}") from None
    if data.startswith(b"PK"):
        return Archive(source, label)

    from cudaaot.binary.cubin import read_cubin
    from cudaaot.binary.ptx import read_ptx

    label = label or ("the image" if isinstance(source, bytes) else os.fspath(source))
    try:
        if len(data) > layout.MAX_IMAGE_BYTES:
            raise PackageError(f"it is larger than the limit of {layout.MAX_IMAGE_BYTES:,} bytes")
        if data.startswith(b"\x7fELF"):
            image = read_cubin(data)
        else:
            data = data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")
            image = read_ptx(data)
    except PackageError as error:
        raise PackageError(f"{label} is damaged, or no package, cubin or PTX: {error}") from None
    path = Path("image" if isinstance(source, bytes) else source)
    frame = compression.compress(data, compression.FASTEST)
    package = io.BytesIO()
    write_package(package, path.stem, None, [replace(image, module=path.stem, source=path.name)], lambda _: frame)
    return Archive(package.getvalue(), label)
