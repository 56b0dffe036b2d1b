"""The names and limits of the package format. docs/package-format.md is its specification."""

from cudaaot.binary import limits

FORMAT = 2  # the latest, which only a package with contracts has
FORMAT_WITHOUT_CONTRACTS = 1

INDEX = "index.json"
NAMES = "names.jsonl"
DICTIONARY = "dictionary"

# The ZIP comment: this, then the SHA-256 in hex of every byte of the file before the hex.
SEAL = b"cudaaot sha256:"
DIGEST_CHARS = 64

# Only an image up to this size may be compressed with the dictionary.
SMALL_IMAGE_BYTES = 32 << 10

# What a reader accepts, and so what a writer refuses to pass.
MAX_IMAGES = limits.MAX_IMAGES
MAX_IMAGE_BYTES = limits.MAX_IMAGE_BYTES
MAX_KERNELS = 250_000  # counting each once for each image
MAX_DIRECTORY_BYTES = 200 * MAX_IMAGES
MAX_INDEX_BYTES = 64 << 10
MAX_DICTIONARY_BYTES = 128 << 10
MAX_NAMES = 200_000
MAX_NAMES_BYTES = 32 << 20
MAX_METADATA_BYTES = 16 << 20
MAX_JSON_WEIGHT = 2_000_000
MAX_TYPE_DEPTH = 100
MAX_TYPE_NODES = 200_000
MAX_PARAMS = 1_000_000  # of all the kernels in one metadata file
MAX_PARAMS_BYTES = 64 << 10  # of one kernel
MAX_EXPRESSION_DEPTH = 32
MAX_EXPRESSION_TERMS = 256  # its numbers, names and operators
MAX_CONTRACT_TERMS = 16_384


def metadata_member(number: int) -> str:
    return f"metadata/{number}.json"


def image_member(sha256: str) -> str:
    return f"images/{sha256}.zst"


def json_weight(text: bytes) -> int:
    """A bound on the memory that parsing takes, in units of about 60 bytes, which the text's size does not give."""
    return text.count(b",") + text.count(b'":') + text.count(b'"') // 2 + 2 * (text.count(b"[") + text.count(b"{"))


def max_metadata_bytes(file_size: int) -> int:
    """How much all the metadata of a package may expand to."""
    return 2 * MAX_METADATA_BYTES + 50 * file_size


def max_contract_weight(file_size: int) -> int:
    """What `contracts.weight` may come to for all the metadata of a package."""
    return (2 << 20) + 50 * file_size
