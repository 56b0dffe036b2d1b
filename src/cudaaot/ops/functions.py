"""Python functions with an op's own parameters, so that Python binds the keywords and fills in the defaults."""

import inspect
from collections.abc import Sequence
from typing import Any


def function_with(declared: Sequence[inspect.Parameter], lines: Sequence[str], names: dict[str, Any], op: str) -> Any:
    """`names` are its globals. The only text of the user's that `lines` may hold is identifiers."""
    bare = inspect.Signature([each.replace(default=each.empty) for each in declared])
    exec(compile("\n    ".join([f"def op{bare}:", *lines]), f"<the op {op}>", "exec"), names)
    function = names.pop("op")
    defaults = [each for each in declared if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    function.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    return function
