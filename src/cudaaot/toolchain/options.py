"""Options as nvcc spells them, sorted to the stage that each belongs to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudaaot.errors import ManifestError

# Each row is the spellings of one option, the long one first. A trailing "=" means that it takes a value.
_FRONT_END = (
    "use_fast_math",
    "generate-line-info lineinfo",
    "device-debug G",
    "restrict",
    "disable-warnings w",
    "extra-device-vectorization",
    "Wreorder",
    "display-error-number err-no",
    "no-display-error-number no-err-no",
    "std=",
    "ftz=",
    "prec-div=",
    "prec-sqrt=",
    "fmad=",
    "dopt=",
    "Ofast-compile Ofc=",
    "diag-error=",
    "diag-suppress=",
    "diag-warn=",
    "brief-diagnostics brief-diag=",
    "jump-table-density jtd=",
    "device-stack-protector=",
    "optimization-info opt-info=",
)
_NVCC_ONLY = (
    "expt-relaxed-constexpr",
    "extended-lambda",
    "expt-extended-lambda",
    "allow-unsupported-compiler",
    "no-host-device-initializer-list nohdinitlist",
    "no-host-device-move-forward nohdmoveforward",
    "Wno-deprecated-declarations",
    "Wext-lambda-captures-this",
    "Wmissing-launch-bounds",
    "Wdefault-stream-launch",
    "compiler-options Xcompiler=",
    "Xcudafe=",
    "default-stream=",
    "ftemplate-depth=",
    "ftemplate-backtrace-limit=",
    "static-global-template-stub=",
)
# These concern host code, host linking or nvcc's own running, and change no device code.
_NO_EFFECT = (
    "debug g",
    "m64",
    "compile c",
    "shared",
    "cubin",
    "fatbin",
    "ptx",
    "Wno-deprecated-gpu-targets",
    "forward-unknown-to-host-compiler",
    "forward-unknown-to-host-linker",
    "optimize O=",
    "threads t=",
    "split-compile=",
    "x=",
    "cudart=",
    "library l=",
    "library-path L=",
    "linker-options Xlinker=",
    "Xfatbin=",
    "compress-mode=",
)
_OURS = (
    "define-macro D=",
    "undefine-macro U=",
    "include-path I=",
    "system-include isystem=",
    "pre-include include=",
    "ptxas-options Xptxas=",
    "maxrregcount=",
    "Werror=",
    "resource-usage res-usage",
)
_REFUSED = {
    "gpu-architecture arch gpu-code code generate-code gencode": 'name the SMs in `targets`, as ["sm_90"]',
    "relocatable-device-code rdc device-c dc": 'set link = "rdc" in the module',
    "dlink-time-opt dlto lto": 'set link = "lto" in the module',
    "compiler-bindir ccbin": "set NVCC_CCBIN in the environment",
    "output-file o": "pass -o to cudaaot build",
}
_TABLE = {
    spelling: (row.split()[0].rstrip("="), row.endswith("="), rows)
    for rows in (_FRONT_END, _NVCC_ONLY, _NO_EFFECT, _OURS)
    for row in rows
    for spelling in row.rstrip("=").split()
}
_ASSEMBLER_TOO = {
    "generate-line-info": ("--generate-line-info",),
    "device-debug": ("--device-debug", "--dont-merge-basicblocks", "--return-at-end"),
    "disable-warnings": ("--disable-warnings",),
}


class Options(NamedTuple):
    front_end: tuple[str, ...] = ()  # for NVRTC and nvcc alike
    nvcc: tuple[str, ...] = ()
    assembler: tuple[str, ...] = ()
    defines: tuple[tuple[str, str | None], ...] = ()  # None undefines
    include: tuple[str, ...] = ()
    pre_include: tuple[str, ...] = ()
    warnings_are_errors: bool = False


def parse_options(words: Sequence[str]) -> Options:
    front_end: dict[str, str] = {}  # by name, since NVRTC refuses an option that is given twice
    nvcc: list[str] = []
    assembler: list[str] = []
    defines: list[tuple[str, str | None]] = []
    paths: dict[str, list[str]] = {"include-path": [], "system-include": [], "pre-include": []}
    strict = False
    for name, value in _named(words):
        stage = _TABLE[name][2]
        spelled = f"--{name}={value}" if _TABLE[name][1] else f"--{name}"
        if stage is _FRONT_END:
            front_end[spelled if name.startswith("diag-") else name] = spelled
            assembler += _ASSEMBLER_TOO.get(name, ())
        elif name == "Xcudafe":
            nvcc += ["-Xcudafe", value]
        elif name == "Werror" and "all-warnings" in value.split(","):
            strict = True
        elif stage is _NVCC_ONLY or name == "Werror":
            nvcc.append(spelled)
        elif name == "define-macro":
            macro, equals, text = value.partition("=")
            defines.append((macro, text if equals else "1"))
        elif name == "undefine-macro":
            defines.append((value, None))
        elif name in paths:
            paths[name].append(value)
        elif name == "ptxas-options":
            assembler += value.replace(",", " ").split()
        elif name == "maxrregcount":
            assembler.append(spelled)
        elif name == "resource-usage":
            assembler.append("-v")
    if front_end.get("fmad") == "--fmad=false":
        assembler.append("--fmad=false")
    include = (*paths["include-path"], *paths["system-include"])
    return Options(
        tuple(front_end.values()),
        tuple(nvcc),
        tuple(assembler),
        tuple(defines),
        include,
        tuple(paths["pre-include"]),
        strict,
    )


def _named(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option's long name and its value. "-std=c++20", "-std c++20" and two words all work."""
    remaining = iter(words)
    for word in remaining:
        body = word.strip().lstrip("-")
        end = min((body.index(mark) for mark in "= " if mark in body), default=len(body))
        spelling, value = body[:end], body[end + 1 :].strip()
        for spellings, advice in _REFUSED.items():
            if spelling in spellings.split():
                raise ManifestError(f'"{word}" is not accepted; {advice}')
        if spelling not in _TABLE and _has_joined_value(word, spelling):
            spelling, value = word[1], word[2:]
        if spelling not in _TABLE or not word.strip().startswith("-"):
            hint = f'; did you mean "--{_TABLE[near][0]}"?' if (near := _nearest(spelling)) else ""
            raise ManifestError(f'"{word}" is not an nvcc option that cudaaot knows{hint}')
        name, takes_value, _ = _TABLE[spelling]
        if takes_value and not (value := value or next(remaining, "")):
            raise ManifestError(f'"{word}" needs a value')
        if value and not takes_value:
            raise ManifestError(f'"{word}" takes no value; give each option as a string of its own')
        if " -" in value and not name.endswith(("-options", "Xcudafe", "define-macro")):
            raise ManifestError(f'"{word}" looks like several options; give each as a string of its own')
        yield name, value


def _has_joined_value(word: str, spelling: str) -> bool:
    """Whether the word is like "-DNAME" or "-lm". "-linenfo" is a slip, and names no library."""
    if word.startswith("-l"):
        return not (_nearest(spelling) or "").startswith("l")
    return word[:2] in ("-D", "-U", "-I", "-L", "-O") or (word[:2] == "-t" and word[2:].isdigit())


def _nearest(spelling: str) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(spelling, _TABLE, 1, 0.75)), None)
