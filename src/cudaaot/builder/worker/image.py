"""An image job: from its sources to one cubin or PTX, and its metadata."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from cudaaot.binary import zstd
from cudaaot.binary.ptx import read_header
from cudaaot.image import Tool, joined
from cudaaot.package.selection import cuda_for_ptx
from cudaaot.toolchain import diagnostics, nvjitlink, nvptxcompiler, ptx_cleanup, ptxas
from cudaaot.toolchain.nvjitlink import Input
from ..inputs.tools import Tools
from ..job import Job, Output, with_params
from ..sources import is_container, is_cxx
from .frontend import Compiled, JobFailed, check_text, compile_source
from .linker import LinkFailed, kernel_symbols, link, optimize, with_ltoir_callable
from .lowered import with_lowered_types
from .objects import Objects
from .prebuilt import check_ptx, from_fatbin, read_image
from .pruning import pruned
from .stage import Stage

Compile = Callable[[str, bool], Compiled]  # a source, to LTO IR or to PTX

_CUB_KERNEL = re.compile(r"cub::.*EmptyKernel<void>")  # which each source that includes CUB has
_DEVICE_RUNTIME_KERNEL = re.compile(r"(__nv_static_\w+)?(memcpy|memset)_3d_device<.*|cudaCDP2\w+")
_UNRESOLVED = re.compile(rb"\.extern \.(?:func|global|const)\b(?![^;]*?\b(?:vprintf|malloc|free|__assertfail)\s*\()")


def build_image(job: Job, stage: Stage, precompile: bool, libraries: Sequence[tuple[str, bytes]]) -> Output:
    """A link is tried without its libraries first, so that one which it does not need changes no byte."""
    warnings, objects = check_text(job), Objects(job, libraries)

    @cache
    def compile_(name: str, lto: bool) -> Compiled:
        return compile_source(job, name, stage, precompile=precompile, lto=lto)

    while True:
        try:
            return _build(job, stage, compile_, objects, [*warnings, *objects.warnings])
        except LinkFailed as failed:
            undefined = nvjitlink.undefined_symbols("\n".join(failed.failure.diagnostics))
            may_resolve = undefined and objects.has_libraries
            if not (may_resolve and objects.take_members(undefined, _plain_inputs(job, stage, compile_))):
                notes = objects.notes(undefined, stage.tools.toolkit.version)
                raise JobFailed(*objects.warnings, *failed.failure.diagnostics, *notes) from None


def _build(job: Job, stage: Stage, compile_: Compile, objects: Objects, warnings: list[str]) -> Output:
    tools = stage.tools
    compiled, lto = _compile_all(job, compile_, objects, warnings)
    inputs = [_input(job, name, compiled.get(name), stage) for name in _loose_sources(job)]
    of_libraries: set[str] = set()
    if objects.linked:
        own = _plain_inputs(job, stage, compile_)
        objects.check_definitions(own)
        inputs += [_checked(job, each.as_input(lto), tools) for each in objects.linked]
        if of_libraries := kernel_symbols(job, [each.as_input() for each in objects.members], tools):
            of_libraries -= kernel_symbols(job, [*own, *(each.as_input() for each in objects.sources)], tools)
    if not inputs:
        raise JobFailed(*warnings, f"{joined(job.sources)}: error: there is no device code to link")
    relies_on = {name: digest for each in compiled.values() for name, digest in each.relies_on.items()}
    if job.link:
        relies_on["nvjitlink"] = tools.optional_identity("nvjitlink")
    if lto:
        optimized = _cleaned(optimize(job, inputs, tools), job, stage, list(compiled), by_nvrtc=True)
        inputs = [Input(joined(job.sources), "ptx", optimized)]
    elif len(inputs) > 1:
        distinct = ptx_cleanup.with_distinct_statics({name: code for name, _, code in inputs if name in compiled})
        inputs = [each._replace(code=distinct.get(each.name, each.code)) for each in inputs]
        inputs = with_ltoir_callable(job, inputs, tools)
    declared = [kernel for name, form, code in inputs if form == "ptx" for kernel in read_image(name, code).kernels]
    prebuilt = [kernel for name, form, code in inputs if form == "cubin" for kernel in read_image(name, code).kernels]
    given = {kernel.symbol for kernel in (*declared, *prebuilt)}

    with stage.outside():
        code, log, assembler = _final_code(job, inputs, tools)

    warnings += [warning for each in compiled.values() for warning in each.warnings]
    warnings += diagnostics.split(diagnostics.without_statistics(log))
    if job.options.warnings_are_errors and warnings:
        raise JobFailed(*warnings, "error: -Werror all-warnings makes these warnings errors")
    warnings += [f"warning: the option {option} is ignored" for option in job.options.ignored]
    warnings += [each.unlike_nvcc for each in compiled.values() if each.unlike_nvcc]
    if job.tree.unfollowed:
        file, why = job.tree.unfollowed
        warnings.append(f"{file}: warning: {why}. It is never cached, and its __has_include may miss a header")
    if {"-v", "--verbose"} & set(job.options.assembler):
        warnings.append(log.strip())

    image = read_image(job.sources[0], code)
    spills, declarations = diagnostics.spill_bytes(log), {kernel.symbol: kernel.params for kernel in declared}
    target = job.target if assembler or job.target.virtual else image.target  # a prebuilt cubin keeps its own
    kernels = tuple(
        replace(
            with_params(kernel, declarations.get(kernel.symbol)),
            target=target,
            spill_bytes=spills.get(kernel.symbol, kernel.spill_bytes),
        )
        for kernel in image.kernels
        if not _CUB_KERNEL.fullmatch(kernel.name)
        and kernel.symbol not in of_libraries
        and (kernel.symbol in given or not _DEVICE_RUNTIME_KERNEL.fullmatch(kernel.name))
    )
    image = replace(
        image,
        target=target,
        kernels=kernels,
        compilers=tuple(sorted({each.compiler for each in compiled.values()})),
        assembler=Tool(assembler, tools.toolkit.release) if assembler else None,
    )
    image, is_typed, classes = with_lowered_types(image, job, list(compiled.values()), stage)
    symbols = {kernel: symbol for each in compiled.values() for kernel, symbol in each.symbols.items()}
    return Output(
        image,
        frame=zstd.compress(code),
        warnings=tuple(warnings),
        symbols=symbols,
        rejected={k: why for each in compiled.values() for k, why in each.rejected.items() if k not in symbols},
        nvcc_because={name: each.nvcc_because for name, each in compiled.items() if each.nvcc_because},
        relies_on=relies_on,
        is_typed=is_typed,
        classes=classes,
    )


def _loose_sources(job: Job) -> list[str]:
    """All but those that `Objects` opens."""
    return [name for name in job.sources if not (job.link and is_container(name))]


def _compile_all(
    job: Job, compile_: Compile, objects: Objects, warnings: list[str]
) -> tuple[dict[str, Compiled], bool]:
    """The C++ sources, and whether all the inputs are to be optimised together."""
    names = [name for name in job.sources if is_cxx(name)]
    lto = job.link == "lto" or not all(each.is_readable for each in objects.linked)
    found = {name: compile_(name, lto) for name in names}
    # Link-time optimisation drops what its inputs do not use, so it takes all the sources or none.
    others = [name for name in _loose_sources(job) if name not in found or found[name].form != "ltoir"]
    lacking = [each.name for each in objects.linked if not each.has_ltoir]
    if not lto or not (others or lacking):
        return found, lto
    if job.link == "lto":
        why = 'only NVRTC makes code for link = "lto"' if others else f"it has no LTO IR for {job.target}"
        warnings.append(f'{(others or lacking)[0]}: warning: {why}, so this is linked as "rdc"')
    return found | {name: compile_(name, False) for name in names if name not in others}, False


def _input(job: Job, name: str, compiled: Compiled | None, stage: Stage) -> Input:
    if compiled and compiled.form == "ltoir":
        return Input(name, "ltoir", compiled.code)
    if compiled:
        by_nvrtc = compiled.compiler.name == "nvrtc"
        return Input(name, "ptx", _cleaned(compiled.code, job, stage, [name], by_nvrtc))
    code = Path(name).read_bytes()
    if name.lower().endswith(".cubin"):
        return Input(name, "cubin", code)
    return _checked(job, from_fatbin(job, name, code) if is_container(name) else Input(name, "ptx", code), stage.tools)


def _checked(job: Job, given: Input, tools: Tools) -> Input:
    if given.form == "ptx":
        check_ptx(job, given.name, read_image(given.name, given.code), tools)
    return given


def _plain_inputs(job: Job, stage: Stage, compile_: Compile) -> list[Input]:
    """The loose sources in a form whose symbols can be read."""
    return [
        Input(name, "ptx", compile_(name, False).code) if is_cxx(name) else _input(job, name, None, stage)
        for name in _loose_sources(job)
    ]


def _cleaned(ptx: bytes, job: Job, stage: Stage, sources: list[str], by_nvrtc: bool) -> bytes:
    return ptx_cleanup.relative_paths(pruned(ptx, job, stage, sources, by_nvrtc), stage.folder, stage.relative)


def _final_code(job: Job, inputs: list[Input], tools: Tools) -> tuple[bytes, str, str | None]:
    """The image's bytes, and the log and the name of what assembled it, if anything did."""
    name, form, code = inputs[0]
    if job.link and (len(inputs) > 1 or form != "ptx" or _UNRESOLVED.search(code) or _is_too_new(code, tools)):
        return *link(job, inputs, tools), "nvjitlink"
    if form == "cubin":
        return code, "", None
    # PTX that is only embedded is assembled too, so that its errors show now and not in the driver.
    cubin, log = _assemble(job, name, code, tools)
    if job.target.virtual:
        return code, "", None
    return cubin, log, "nvptxcompiler" if tools.nvptxcompiler else "ptxas"


def _is_too_new(ptx: bytes, tools: Tools) -> bool:
    """pip may install a later nvJitLink than the rest of the toolkit, and only it can then assemble its PTX."""
    header = read_header(ptx)
    return header is not None and cuda_for_ptx(header[0]) > tools.toolkit.release


def _assemble(job: Job, name: str, ptx: bytes, tools: Tools) -> tuple[bytes, str]:
    asked = [option for option in job.options.assembler if option not in ("-v", "--verbose")]
    options = [f"--gpu-name={job.target.as_cubin()}", "--verbose", *asked]
    if tools.nvptxcompiler:
        result = nvptxcompiler.assemble(str(tools.nvptxcompiler), ptx, options)
    else:
        result = ptxas.assemble(tools.toolkit.parts["ptxas"], ptx, options)
    shown = name if name.lower().endswith(".ptx") else f"{name} as PTX"
    log = diagnostics.locate_in_ptx(result.log, shown, ptx)
    if "Unresolved extern" in log and not job.link:
        log += '\nnote: to call across sources, or to launch from a kernel, set link = "rdc" in the module'
    if result.code is None:
        raise JobFailed(*diagnostics.errors(log))
    return result.code, log
