"""Which matrix values a dtype stands for, where a lookup passes one in place of a text."""

import re

from cudaaot.signature import ARRAY_DTYPE_OF, builtin_dtype
from .name_table import Name
from .names import canonical
from .reader import PackageFile

_FIXED_WIDTH = re.compile(r"(?:(?:cuda::)?std::)?(u?int(?:8|16|32|64))_t")
_RESERVED = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}


def fit(file: PackageFile, row: Name, key: str, text: str, dtype: str) -> int | None:
    """How well a row's value of `key` answers to a dtype that prints as `text`, from 0 for the best."""
    variant = dict(row.variant)
    if key not in variant:
        return None
    value, own = canonical(variant[key]), dict(row.dtypes).get(key)
    if own is None:
        plain = _plainly(value)
        own = plain if plain and dtype in (plain, ARRAY_DTYPE_OF.get(plain)) and lacks_dtypes(file, row) else ""
    tests = (value == text, value == dtype, own == dtype, ARRAY_DTYPE_OF.get(own) == dtype)
    return tests.index(True) if any(tests) else None


def lacks_dtypes(file: PackageFile, row: Name) -> bool:
    """Whether no compiler was asked about a row's values: they are PTX's, or an earlier release built them."""
    return all(image.dtypes is None for image in file.metadata(row.number))


def _plainly(text: str) -> str | None:
    """The dtype of a spelling that no source can give another meaning."""
    fixed = _FIXED_WIDTH.fullmatch(text)
    return fixed[1] if fixed else _RESERVED.get(text) or builtin_dtype(text)
