"""zstd, from the standard library or its backport."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

from cudaaot.errors import PackageError

SMALLEST = 19
FASTEST = 1


def compress(data: bytes, level: int = SMALLEST) -> bytes:
    return zstd.compress(data, level)


def decompress(frame: bytes, size: int) -> bytes:
    """Expand one frame to exactly `size` bytes, without ever holding more."""
    try:
        data = zstd.ZstdDecompressor().decompress(frame, max_length=size + 1)
    except zstd.ZstdError as error:
        raise PackageError(f"its compressed data is damaged ({error})") from None
    if len(data) != size:
        raise PackageError(f"it does not expand to the recorded {size:,} bytes")
    return data
