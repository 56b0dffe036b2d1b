"""Options as nvcc spells them, sorted to the stage that each belongs to."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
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
    "maxrregcount=",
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
    "optimize O=",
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
    "threads t=",
    "split-compile=",
    "x=",
    "cudart=",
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
    "library l=",
    "library-path L=",
    "ptxas-options Xptxas=",
    "device-stack-protector=",
    "ltoir",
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
# Those that the assembler gets, with what nvcc adds to them.
_ASSEMBLER: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("generate-line-info", "disable-warnings", "Ofast-compile", "maxrregcount"), ()),
    "device-stack-protector": (),
    "device-debug": ("--dont-merge-basicblocks", "--return-at-end"),
}
# What nvcc hands on to other programs, and changes device code only through macros that predefined.txt lists.
_HARMLESS = {
    "compiler-options": re.compile(
        r"-W(?!p\b).*|-[wOgm].*|-pthread|-pipe|-rdynamic|-[lL].+"
        r"|-f(?!.*(char|short|pack|prefix-map|directives)).+|[^-].*"
    ),
    "Xcudafe": re.compile(r"--(diag_\w+|display_error_number|promote_warnings|error_limit)\b.*|[^-].*"),
}
# A literal, a bracket, or a comma that is followed by another macro's name. "<" may be an operator.
_IN_DEFINES = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|<<|->|\\,|[][(){}>]|<(?=.*>)|,(?=\s*[A-Za-z_]\w*=(?!=))"""
)

Define = tuple[str, str | None]  # None undefines


class Options(NamedTuple):
    front_end: tuple[str, ...] = ()  # for NVRTC and nvcc alike
    nvcc: tuple[str, ...] = ()
    assembler: tuple[str, ...] = ()
    defines: tuple[Define, ...] = ()
    include: tuple[str, ...] = ()
    pre_include: tuple[str, ...] = ()
    warnings_are_errors: bool = False
    needs_nvcc: str | None = None  # an option that may change device code, and that NVRTC has no equal of
    ignored: tuple[str, ...] = ()  # those that would make nvcc give something else than an image
    libraries: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()

    def link_time_optimizer(self) -> list[str]:
        """nvJitLink's spelling of what it must be told again, since it generates the code."""
        given = dict(option.removeprefix("--").partition("=")[::2] for option in self.front_end)
        if "use_fast_math" in given:
            given = {"ftz": "true", "prec-div": "false", "prec-sqrt": "false", **given}
        names = {"ftz": "ftz", "prec-div": "prec-div", "prec-sqrt": "prec-sqrt", "fmad": "fma"}
        options = [f"-{own}={int(given[name] == 'true')}" for name, own in names.items() if name in given]
        return [*options, "-lineinfo"] if "generate-line-info" in given else options


def parse_options(words: Sequence[str]) -> Options:
    named = _with_host_macros_first(list(_named(words)))
    front_end: dict[str, str] = {}  # by name, since NVRTC refuses an option that is given twice
    nvcc: list[str] = []
    assembler: list[str] = []
    for name, value in _as_nvcc_reads_dopt(named):
        stage = _TABLE[name][2]
        spelled = f"--{name}={value}" if _TABLE[name][1] else f"--{name}"
        if stage is _FRONT_END:
            front_end[spelled if name.startswith("diag-") else name] = spelled
        elif name == "Xcudafe":
            nvcc += ["-Xcudafe", value]
        elif stage is _NVCC_ONLY or (name == "Werror" and "all-warnings" not in value.split(",")):
            nvcc.append(spelled)
        if name in _ASSEMBLER:
            assembler += [spelled, *_ASSEMBLER[name]]
        elif name == "ptxas-options":
            assembler += _split(value)
        elif name == "resource-usage":
            assembler.append("-v")
    if front_end.get("fmad") == "--fmad=false":
        assembler.append("--fmad=false")

    def values(wanted: str) -> tuple[str, ...]:
        return tuple(value for name, value in named if name == wanted)

    defines: list[Define] = []
    for name, value in named:
        defines += _defines(value) if name == "define-macro" else ()
        defines += [(macro, None) for macro in value.split(",") if name == "undefine-macro"]
    unheeded = (
        word
        for name, harmless in _HARMLESS.items()
        for value in values(name)
        for word in _split(value)
        if not harmless.fullmatch(word)
    )
    return Options(
        front_end=tuple(front_end.values()),
        nvcc=tuple(nvcc),
        assembler=tuple(assembler),
        defines=tuple(defines),
        include=(*values("include-path"), *values("system-include")),
        pre_include=values("pre-include"),
        warnings_are_errors=any("all-warnings" in value.split(",") for value in values("Werror")),
        needs_nvcc=next(unheeded, None),
        ignored=(*("-ltoir" for _ in values("ltoir")), *(f"-x {value}" for value in values("x") if value != "cu")),
        libraries=tuple(name for value in values("library") for name in value.split(",") if name),
        library_folders=tuple(folder for value in values("library-path") for folder in value.split(",") if folder),
    )


def _split(value: str) -> list[str]:
    return value.replace(",", " ").split()


def _with_host_macros_first(named: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Take macros out of -Xcompiler, so that NVRTC gets them too."""
    lifted, rest = [], []
    kinds = {"D": "define-macro", "U": "undefine-macro"}
    for name, value in named:
        if name == "compiler-options" and not re.search(r"""[\\"'$]""", value):  # which nvcc's shell would read
            kept = []
            for word in re.findall(r"-[DU] \S+|\S+", " ".join(_split(value))):
                if option := re.fullmatch(r"-([DU]) ?(.+)", word):
                    lifted.append((kinds[option[1]], option[2]))
                else:
                    kept.append(word)
            rest += [(name, ",".join(kept))] if kept else []
        else:
            rest.append((name, value))
    return lifted + rest


def _as_nvcc_reads_dopt(named: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """With -dopt=on, -G gives no more than -lineinfo."""
    if ("dopt", "on") not in named:
        return named
    return [
        ("generate-line-info" if name == "device-debug" else name, value) for name, value in named if name != "dopt"
    ]


def _defines(text: str) -> Iterator[Define]:
    """nvcc splits a -D at each comma. Here a value keeps its commas, unless `NAME=` follows one outside brackets."""
    cuts, depth = [-1], 0
    for token in _IN_DEFINES.finditer(text):
        depth = max(0, depth + (token[0] in "([{<") - (token[0] in ")]}>"))
        if token[0] == "," and not depth:
            cuts.append(token.start())
    for start, end in pairwise([*cuts, len(text)]):
        names, equals, value = text[start + 1 : end].strip().partition("=")
        *flags, name = [names] if "(" in names else names.split(",")
        yield from ((flag, "1") for flag in flags)
        yield name, value.replace("\\,", ",") if equals else "1"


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
