"""Running nvJitLink for a job."""

import re
from pathlib import Path

from cudaaot.image import joined
from cudaaot.toolchain import diagnostics, nvjitlink
from cudaaot.toolchain.nvjitlink import Input
from cudaaot.toolchain.result import CompilerResult
from ..inputs.tools import Tools
from ..job import Job
from .frontend import JobFailed
from .prebuilt import read_image

_DEVICE_RUNTIME = re.compile(rb"\.extern \.func[^;]*?\b(__)?cuda[A-Z]")
_DEVICE_RUNTIME_SYMBOL = re.compile(r"(__)?cuda[A-Z]")
_FIRST_WITH_PARTIAL_LINKS = (13, 0)


class LinkFailed(JobFailed):
    """The linker itself refused."""


def with_ltoir_callable(job: Job, inputs: list[Input], tools: Tools) -> list[Input]:
    """Of LTO IR that has a kernel, a link drops the functions that only other code calls. A partial link keeps them."""
    ltoir = [each for each in inputs if each.form == "fatbin"]
    if not ltoir or tools.toolkit.release < _FIRST_WITH_PARTIAL_LINKS or not kernel_symbols(job, ltoir, tools):
        return inputs
    cubin = _code(_run(job, ltoir, ["-lto", "-r", *job.options.link_time_optimizer(), *_assembler(job)], tools))
    return [*(each for each in inputs if each not in ltoir), Input(joined(each.name for each in ltoir), "cubin", cubin)]


def kernel_symbols(job: Job, inputs: list[Input], tools: Tools) -> set[str]:
    codes = [(each.name, optimize(job, [each], tools) if each.form == "fatbin" else each.code) for each in inputs]
    return {kernel.symbol for name, code in codes for kernel in read_image(name, code).kernels}


def link(job: Job, inputs: list[Input], tools: Tools) -> tuple[bytes, str]:
    """The cubin and the log. The device runtime is linked whole, so an object gets it only if it calls it."""
    options = ["-verbose", *_assembler(job)]
    if any(each.form == "fatbin" for each in inputs):
        options += ["-lto", *job.options.link_time_optimizer()]
    has_cubin_source = any(name.lower().endswith(".cubin") for name in job.sources)
    if not has_cubin_source and not any(each.form == "ptx" and _DEVICE_RUNTIME.search(each.code) for each in inputs):
        result = _run(job, inputs, options, tools)
        if not any(map(_DEVICE_RUNTIME_SYMBOL.match, nvjitlink.undefined_symbols(result.log))):
            return _code(result), result.log
    library = Path(tools.toolkit.require("cudadevrt", "dynamic parallelism"))
    result = _run(job, [*inputs, Input(library.name, "library", library.read_bytes())], options, tools)
    return _code(result), result.log


def optimize(job: Job, inputs: list[Input], tools: Tools) -> bytes:
    """LTO IR to one PTX."""
    return _code(_run(job, inputs, ["-lto", "-ptx", *job.options.link_time_optimizer()], tools))


def _assembler(job: Job) -> list[str]:
    return [f"-Xptxas={option}" for option in job.options.assembler]


def _run(job: Job, inputs: list[Input], options: list[str], tools: Tools) -> CompilerResult:
    library = tools.toolkit.require("nvjitlink", "a linked module")
    return nvjitlink.link(library, inputs, [f"-arch={job.target}", *options])


def _code(result: CompilerResult) -> bytes:
    if result.code is None:
        raise LinkFailed(*diagnostics.errors(result.log))
    return result.code
