"""The names and limits of the package format. docs/package-format.md is its specification."""

FORMAT = 1

INDEX = "index.json"
NAMES = "names.jsonl"

# The ZIP comment: this, then the SHA-256 in hex of every byte of the file before the hex.
SEAL = b"cudaaot sha256:"
DIGEST_CHARS = 64

# What a reader accepts, and so what a writer refuses to pass.
MAX_IMAGES = 100_000
MAX_IMAGE_BYTES = 1 << 30
MAX_INDEX_BYTES = 1 << 20
MAX_NAMES_BYTES = 64 << 20
MAX_METADATA_BYTES = 16 << 20
MAX_TYPE_DEPTH = 100
MAX_TYPE_NODES = 200_000


def metadata_member(number: int) -> str:
    return f"metadata/{number}.json"


def image_member(sha256: str) -> str:
    return f"images/{sha256}.zst"
