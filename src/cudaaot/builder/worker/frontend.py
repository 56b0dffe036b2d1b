"""One C++ source to PTX or LTO IR: by NVRTC, or by nvcc where NVRTC cannot compile it or may give another program."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from cudaaot.image import Tool
from cudaaot.package.names import spellings
from cudaaot.toolchain import cxx_text, diagnostics, nvcc, nvrtc
from cudaaot.toolchain.discovery import host_compiler
from cudaaot.toolchain.result import CompilerResult
from ..inputs.host_code import host_code
from ..inputs.tools import PRELUDE, SHIMS, Tools
from ..job import NEVER, Failure, Job, Rejection, States
from ..sources import OUTSIDE, is_container
from . import pch
from .differences import reason_to_differ
from .stage import Stage, digest_of_file
from .texts import is_spelled_out, may_declare, needs_only_minimal

_REDECLARED = re.compile(rf'"(\w+)"[^\n]*declared at line \d+ of[^\n]*{re.escape(PRELUDE)}')
_UNLIKE_NVCC = re.compile(r"__cudaaot_unlike_nvcc::(\w+)")
# Warnings that nvcc would not give: it takes CCCL as system headers, and has no shims whose macros a source redefines.
# The last is about a header that the manifest lists as a source.
_UNWANTED = re.compile(
    rf"(\./)?{re.escape(OUTSIDE)}/cccl/[^:]*: warning|.*#47-D.*{re.escape(SHIMS)}|.*#pragma once.? in main file"
)
_DEFINES = f"{OUTSIDE}/defines.h"
_DATED = re.compile(rb"\b__(DATE|TIME|TIMESTAMP)__\b")


class JobFailed(Exception):
    """Ends a job with these diagnostics."""

    def __init__(
        self, *diagnostics: str, absent_header: str | None = None, rejected: tuple[Rejection, ...] = ()
    ) -> None:
        self.failure = Failure(diagnostics, absent_header, rejected)


class Compiled(NamedTuple):
    code: bytes
    compiler: Tool
    warnings: list[str]
    symbols: dict[str, str]
    rejected: dict[str, str]
    form: Literal["ptx", "ltoir"] = "ptx"
    nvcc_because: str | None = None
    unlike_nvcc: str | None = None  # why NVRTC's code may differ from nvcc's
    relies_on: States = {}
    lowered: str = ""  # nvcc's .gpu and stub files


def compile_source(job: Job, name: str, stage: Stage, *, precompile: bool, lto: bool, more: bytes = b"") -> Compiled:
    """Compile one of the job's sources, with `more` text after it."""
    started, text = time.time_ns(), Path(name).read_bytes() + more
    options = _shared_options(job, name)
    no_nvcc = _why_no_nvcc(stage.tools)

    @cache
    def by(compiler: str) -> Compiled | Failure:
        try:
            if compiler == "nvcc":
                return _by_nvcc(job, name, text, [*options], stage)
            return _by_nvrtc(job, name, text, [*options, "-dlto"] if lto else [*options], stage, precompile)
        except JobFailed as failed:
            return failed.failure

    if job.compiler == "nvcc" and no_nvcc:
        raise JobFailed(f'{name}: error: compiler = "nvcc" needs {no_nvcc}')
    outcome = by("nvcc") if job.compiler == "nvcc" else _as_nvcc_would(job, name, text, stage, by, no_nvcc)
    if isinstance(outcome, Failure):
        raise JobFailed(*outcome.diagnostics, absent_header=outcome.absent_header)
    states = {**outcome.relies_on, **stage.changed_in_place(job.tree, outcome.relies_on, started)}
    if job.tree.unfollowed:
        states["includes"] = NEVER
    return outcome._replace(relies_on=states)


def _as_nvcc_would(
    job: Job, name: str, text: bytes, stage: Stage, by: Callable[[str], Compiled | Failure], no_nvcc: str | None
) -> Compiled | Failure:
    """NVRTC's result if it must be nvcc's program, else nvcc's, else NVRTC's with a warning."""
    if not no_nvcc and (foreseen := host_code(job, text)) and isinstance(first := by("nvcc"), Compiled):
        return first._replace(nvcc_because=foreseen)
    reason = reason_to_differ(job)
    if reason is None:
        ours = by("nvrtc")
        if isinstance(ours, Failure):
            reason = f"NVRTC could not: {_first_error(ours)}"
        elif ours.unlike_nvcc:
            reason = ours.unlike_nvcc
        else:
            return ours
    theirs = by("nvcc") if job.compiler == "auto" and not no_nvcc else None
    if isinstance(theirs, Compiled):
        return theirs._replace(nvcc_because=reason)

    ours = by("nvrtc")
    if isinstance(ours, Failure):
        if theirs is None:
            notes = [f"note: if {name} has host code, it needs {no_nvcc}"] if job.compiler == "auto" else []
            return ours._replace(diagnostics=(*ours.diagnostics, *notes))
        # nvcc stops at a missing header, and may so hide a mistake that NVRTC's shim of it let it reach.
        hidden = ours.diagnostics if theirs.absent_header and not ours.absent_header else ()
        return theirs._replace(diagnostics=(*hidden, *theirs.diagnostics))
    if job.compiler == "nvrtc":
        why = 'compiler = "nvrtc"'
    elif theirs:
        why = f"nvcc refuses it: {_first_error(theirs)}"
    else:
        why = f"to be sure it needs {no_nvcc}"
    warning = f"{name}: warning: this may be another program than nvcc's, since {reason}; NVRTC compiled it, as {why}"
    states = {"nvcc": stage.tools.optional_identity("nvcc")} if job.compiler == "auto" else {}
    return ours._replace(unlike_nvcc=warning, relies_on=states)


def _first_error(failure: Failure) -> str:
    return diagnostics.first_error("\n".join(failure.diagnostics))


def _shared_options(job: Job, name: str) -> list[str]:
    # The seed names anonymous namespaces. It differs by source, so that linked sources do not collide.
    seed = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4], "little") >> 1
    options = [f"--gpu-architecture={job.target.as_ptx()}", f"--frandom-seed={seed}", *job.options.front_end]
    if job.product == "signatures":
        dropped = ("--generate-line-info", "--device-debug", "--disable-warnings", "--Ofast-compile")
        options = [option for option in options if not option.startswith(dropped)]
        options += ["--device-debug", "--disable-warnings"]
        if "--device-debug" not in job.options.front_end:
            options.append("-U__CUDACC_DEBUG__")  # the source must read as it does for the image
    return [*options, "--relocatable-device-code=true"] if job.link else options


def _by_nvrtc(job: Job, name: str, text: bytes, options: list[str], stage: Stage, precompile: bool) -> Compiled:
    defines = job.defines
    if precompile:
        text, defines, extra = pch.arrange(job, text, stage.scratch)
        options += extra
    options += [f"-I{folder}" for folder in (*stage.include.values(), *(place.name for place in stage.system))]
    options += [f"--pre-include={header}" for header in (f"./{SHIMS}/{PRELUDE}", *_pre_includes(job))]
    options += [f"-D{macro}={value}" for macro, value in defines]
    if any(option.startswith("--std") for option in options):
        options.append("-D__CUDAAOT_STRICT")

    def attempt(kernels: Sequence[str]) -> CompilerResult:
        if needs_only_minimal(job):  # which saves a third of a small source's time
            result = nvrtc.compile_source(stage.tools.toolkit, name, text, [*options, "--minimal"], kernels)
            if result.code is not None:
                return result
        while True:
            result = nvrtc.compile_source(stage.tools.toolkit, name, text, options, kernels)
            names = _REDECLARED.findall(result.log) + _UNLIKE_NVCC.findall(result.log)
            clashes = {f"-D__CUDAAOT_OMIT_{word}" for word in names} - set(options)
            if result.code is not None or not clashes:
                return result
            options.extend(sorted(clashes))

    compiled = _instantiating(job, "nvrtc", stage, attempt)
    if "-D__CUDAAOT_OMIT_pow" in options:
        compiled = compiled._replace(unlike_nvcc=f"{name} calls pow with an int, which nvcc computes in double")
    return compiled._replace(form="ltoir" if "-dlto" in options else "ptx")


def _by_nvcc(job: Job, name: str, text: bytes, options: list[str], stage: Stage) -> Compiled:
    # Defines go by a file, since nvcc would split their values at commas and hand them to a shell.
    Path(_DEFINES).write_text("".join(f"#define {macro} {value}\n" for macro, value in job.defines), "utf-8")
    options += [f"-I{nvcc.shell_safe(each)}" for each in (*job.include, *(p.name for p in stage.system[1:]))]
    options += ["-Xcompiler", f"-imacros,{_DEFINES}"]
    options += [f"--pre-include={nvcc.shell_safe(header)}" for header in _pre_includes(job)]
    options += job.options.nvcc
    program, byproducts = stage.tools.toolkit.parts["nvcc"], nvcc.Byproducts()
    # With a large library's headers, ## could make almost any name. The preprocessed text tells whether it did.
    names = {kernel: _template_name(kernel) for kernel in job.kernels}
    doubtful = {each for each in set(names.values()) if may_declare(job, each) and not is_spelled_out(job, each)}

    def attempt(kernels: Sequence[str]) -> CompilerResult:
        nonlocal byproducts
        host = host_compiler() or ""
        result, byproducts = nvcc.compile_source(program, host, name, text, options, kernels, keep=bool(doubtful))
        return result

    def without(absent: set[str]) -> Compiled:
        kernels = tuple(kernel for kernel in job.kernels if names[kernel] not in absent)
        return _instantiating(job._replace(kernels=kernels), "nvcc", stage, attempt)

    compiled = without(doubtful)
    if pasted := {each for each in doubtful if cxx_text.has_word(byproducts.preprocessed, os.fsencode(each))}:
        compiled = without(doubtful - pasted)
    relies_on = {"nvcc": stage.tools.optional_identity("nvcc")}
    known = {name for name, _ in (*job.tree.files, *job.tree.system)}
    toolkit = tuple(place.name for place in stage.system)
    for path in byproducts.headers:
        header = stage.relative(path)
        if header.startswith(toolkit):
            header = os.path.normpath(header)
        elif not header.startswith("/"):
            continue  # a copy. A path in the host's folders stays as it is, since ".." may follow a link in it
        if header not in known:
            relies_on[header] = digest_of_file(path)
    return compiled._replace(relies_on=relies_on, lowered=byproducts.lowered)


def _instantiating(job: Job, name: str, stage: Stage, attempt: Callable[[Sequence[str]], CompilerResult]) -> Compiled:
    """Compile with the job's templates, less those that this source turns out not to have."""
    compiler = Tool(name, stage.tools.toolkit.release)
    # A failed try for each source that lacks a template would double the time of a module.
    kernels = [k for k in job.kernels if may_declare(job, _template_name(k))]
    rejected: dict[str, str] = {}
    while True:
        result = attempt(kernels)
        log = stage.relative(result.log)
        messages = [message for message in diagnostics.split(log) if not _UNWANTED.match(message)]
        if result.code is not None:
            return Compiled(result.code, compiler, messages, dict(result.symbols), rejected)
        wrong = diagnostics.rejected_expressions(log, kernels)
        if not wrong:
            raise JobFailed(*messages or [f"error: {compiler} failed"], absent_header=diagnostics.absent_header(log))
        rejected.update(wrong)
        kernels = [kernel for kernel in kernels if kernel not in wrong]


def _template_name(kernel: str) -> str:
    return spellings(kernel).bare.strip()


def _pre_includes(job: Job) -> list[str]:
    return [
        f"./{header}" if os.path.isfile(header) and not os.path.isabs(header) else header
        for header in job.options.pre_include
    ]


def _why_no_nvcc(tools: Tools) -> str | None:
    if "nvcc" not in tools.toolkit.parts:
        return f"nvcc; {tools.toolkit.remedy(['nvcc'])}"
    return None if host_compiler() else "nvcc's host compiler; install g++, or name one in NVCC_CCBIN"


def check_text(job: Job) -> list[str]:
    """Refuse files that a compiler would silently cut short, and warn of what makes builds differ."""
    warnings = []
    for name, _ in job.tree.files:
        if is_container(name):
            continue
        text = Path(name).read_bytes()
        if name in job.sources and not name.lower().endswith(".cubin") and b"\0" in text:
            line = text.count(b"\n", 0, text.index(b"\0")) + 1
            raise JobFailed(
                f"{name}({line}): error: a NUL byte; the file is binary, or in an encoding other than UTF-8"
            )
        if _DATED.search(text) and (dated := _DATED.search(cxx_text.code_only(text))):
            line = text.count(b"\n", 0, dated.start()) + 1
            warnings.append(
                f"{name}({line}): warning: {dated[0].decode()} differs in each build, and is stale in a cached one"
            )
    return warnings
