"""Reading compilers' logs."""

import re
from collections.abc import Sequence

from .nvrtc import NAME_EXPRESSIONS

_CHATTER = re.compile(
    r"^(Remark: The warnings can be suppressed.*|\d+ (catastrophic )?errors? (and .* )?detected in the compilation.*"
    r"|Compilation terminated\.|compilation terminated\.|ptxas fatal\s*: Ptx assembly aborted due to errors"
    r"|ERROR NVJITLINK_ERROR_\w+: .*|ERROR \d+: .*)$",
    re.MULTILINE,
)
_START = re.compile(r"^(?=\S.*?(?:error|warning|remark|fatal)\b[^:\n]{0,12}:)", re.MULTILINE | re.IGNORECASE)
_ERROR = re.compile(r".*?\b(error|fatal)\b[^:\n]{0,12}:", re.IGNORECASE)
_INFO = re.compile(r"^(ptxas )?info\s*:.*\n?|^.*\d+ bytes stack frame.*\n?", re.MULTILINE)
_SPILLS = re.compile(
    r"Function properties for '?([\w$]+)'?:?\s+(?:ptxas\s+\.\s+)?\d+ bytes stack frame, (\d+) bytes spill"
)
_ASSEMBLER_LINE = re.compile(r"^ptxas (?:application ptx input|input\.ptx), line (\d+); (\w+)\s*: (.*)$", re.MULTILINE)
_ASSEMBLER_NOTE = re.compile(r"^ptxas (error|fatal|warning)\s*:", re.MULTILINE)
_ABSENT = re.compile(r'(?:cannot|could not) open source file "([^"]+)"|fatal error: (.+?): No such file or directory')
_IN_EXPRESSION = re.compile(rf"{NAME_EXPRESSIONS}\((\d+)\): error[^:]*: (.*)(?:\n\s*#pragma nv_mangled_name (.*))?")


def split(log: str) -> list[str]:
    """One string for each diagnostic, with its source line and notes."""
    return [text for part in _START.split(_CHATTER.sub("", log)) if (text := part.strip("\n").rstrip())]


def errors(log: str) -> list[str]:
    """The diagnostics of an assembler or a linker that failed, or else all that it said."""
    return split(without_statistics(log)) or [without_statistics(log).strip()]


def is_error(diagnostic: str) -> bool:
    return bool(_ERROR.match(diagnostic)) and not re.match(r".*?\bwarning\b[^:\n]{0,12}:", diagnostic)


def first_error(log: str) -> str:
    """One line that says why a compile failed."""
    found = [text for text in split(log) if is_error(text)] or split(log) or ["no message"]
    return found[0].partition("\n")[0]


def absent_header(log: str) -> str | None:
    match = _ABSENT.search(log)
    return match and (match[1] or match[2])


def rejected_expressions(log: str, kernels: Sequence[str]) -> dict[str, str]:
    """Those of `kernels` that name nothing, each with the compiler's first reason."""
    rejected: dict[str, str] = {}
    for line, reason, shown in _IN_EXPRESSION.findall(log):
        # NVRTC shows the expression. For nvcc, each has the line of its number.
        for number, kernel in enumerate(kernels, 1):
            if "".join(shown.split()) == "".join(kernel.split()) if shown else number == int(line):
                rejected.setdefault(kernel, reason)
    return rejected


def spill_bytes(log: str) -> dict[str, int]:
    """Spill stores by symbol, from the assembler's verbose log."""
    return {symbol: int(stores) for symbol, stores in _SPILLS.findall(log)}


def without_statistics(log: str) -> str:
    """An assembler's log less what `-v` adds. A note of lost performance stays, as a warning."""
    log = re.sub(r"^ptxas info\s*: (?=\(C\d+\)|Potential)", "ptxas warning : ", log, flags=re.MULTILINE)
    return _INFO.sub("", log)


def locate_in_ptx(log: str, name: str, ptx: bytes) -> str:
    """Give the assembler's messages the file name and the source line that the C++ compilers give."""
    lines = ptx.split(b"\n")

    def located(match: re.Match[str]) -> str:
        number, severity = int(match[1]), "error" if match[2] == "fatal" else match[2]
        text = lines[number - 1].decode(errors="replace").strip() if 0 < number <= len(lines) else ""
        return f"{name}({number}): {severity}: {match[3]}\n  {text}"

    log = _ASSEMBLER_LINE.sub(located, _CHATTER.sub("", log))
    return _ASSEMBLER_NOTE.sub(lambda match: f"{name}: {match[1].replace('fatal', 'error')}:", log)
