"""How a package stores an image."""

from cudaaot.binary import zstd

SMALLEST = 19
FASTEST = 1


def compress(data: bytes, level: int = SMALLEST) -> bytes:
    return zstd.compress(data, level)
