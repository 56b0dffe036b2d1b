"""What the readers accept. docs/inspect.md lists these limits."""

from cudaaot.errors import PackageError

MAX_SECTIONS = 250_000
MAX_SYMBOLS = 250_000
MAX_NAME_BYTES = 1 << 16
MAX_NAMES_BYTES = 32 << 20
MAX_RECORDS = 500_000  # attributes of one cubin; declarations and parameters of one PTX file
MAX_DECLARATION_BYTES = 4 << 20


def check(what: str, value: int, limit: int) -> None:
    if value > limit:
        raise PackageError(f"{what} is {value:,}, and the limit is {limit:,}")
