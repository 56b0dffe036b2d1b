"""A signature job: the C++ types of kernels and variables, from a compile with debug information, and constants."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from cudaaot.binary.names import param_types
from cudaaot.binary.ptx import read_ptx
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.package.layout import MAX_TYPE_DEPTH, MAX_TYPE_NODES
from cudaaot.package.names import canonical
from cudaaot.signature import Param, Type
from cudaaot.toolchain import cxx_text, ptx_cleanup
from cudaaot.toolchain.debug_info import probe
from cudaaot.toolchain.debug_info.dwarf import DebugInfo, layers, name_of
from cudaaot.toolchain.debug_info.reader import POINTEE, TypeReader
from cudaaot.toolchain.questions import SCOPE, Answers
from ..job import Job, Signatures
from ..sources import is_cxx
from .asking import agreed_constants, compile_asking, may_vary
from .differences import reason_to_differ
from .frontend import Compiled, JobFailed, compile_source
from .stage import Stage


def read_signatures(job: Job, stage: Stage, precompile: bool) -> Signatures:
    """An outline that will not do gives nothing, which is cached like any result. The whole source is then read."""
    if not job.is_outline:
        return _read(job, stage, precompile)[0]
    nothing = Signatures({}, {}, compilers=(), relies_on={})
    if job.compiler == "auto":
        if reason_to_differ(job):  # nvcc makes the image
            return nothing
        job = job._replace(compiler="nvrtc")
    # nvcc describes no struct above 128 bytes, and no grid constant, that the kernel does not use.
    uses = stage.edited(cxx_text.with_parameters_used) if job.compiler == "nvcc" else nullcontext()
    with suppress(JobFailed), uses:
        signatures, is_whole = _read(job, stage, precompile)
        if is_whole:
            return signatures
    return nothing


def _read(job: Job, stage: Stage, precompile: bool) -> tuple[Signatures, bool]:
    """And whether they lack no class's members, which only code that uses those could then have given."""
    is_whole = True
    params: dict[str, tuple[Param, ...]] = {}
    variables: dict[str, dict[str, Type | None]] = {}  # by symbol, then by source
    compilers: set[str] = set()
    relies_on: dict[str, str | None] = {}
    answers: dict[str, Answers] = {}
    dtypes: dict[str, set[str]] = {}  # by matrix value: linked sources may differ
    for name in filter(is_cxx, job.sources):
        compiled, answers[name] = compile_asking(job, name, stage, precompile, probe.text(job.classes))
        compiled, ptx, debug = _debug_info(job, name, stage, compiled)
        compilers.add(compiled.compiler.name)
        relies_on.update(compiled.relies_on)
        reader, own = TypeReader(debug, stage.toolkit_folders()), [v.symbol for v in _own_variables(ptx)]
        same_compiler = job._replace(compiler=compiled.compiler.name, kernels=())
        again = partial(_compile_with, same_compiler, name, stage, precompile)
        kernels = [kernel.symbol for kernel in ptx.kernels]
        is_whole &= probe.settle(reader, kernels, own, probe.answer_symbols(compiled.code), again)
        params |= {kernel.symbol: found for kernel in ptx.kernels if (found := _typed(kernel, reader)) is not None}
        for text, dtype in (_declared_dtypes(job, ptx, reader) | answers[name].dtypes).items():
            dtypes.setdefault(text, set()).add(dtype)
        for symbol in own:
            # Nothing checks what a variable points to, so its pointees need no fields.
            entry = debug.entry(symbol)
            variables.setdefault(symbol, {})[name] = None if entry is None else reader.type_of(entry, POINTEE)
    signatures = Signatures(
        params,
        variables=dict(_variable_types(variables)),
        compilers=tuple(sorted(compilers)),
        relies_on=relies_on,
        constants=agreed_constants(answers),
        may_vary=may_vary(job, relies_on),
        dtypes={text: min(found) for text, found in dtypes.items() if len(found) == 1},
    )
    return signatures, is_whole


def _declared_dtypes(job: Job, ptx: Image, reader: TypeReader) -> dict[str, str]:
    """The types in defines that parameters are declared with. Their names may be known only in a kernel's namespace."""
    texts = {value for _, value in job.defines}.intersection(job.types)
    params = (param for kernel in ptx.kernels if texts for param in reader.debug.parameters(kernel.symbol) or ())
    named = (layer for param in params for layer in layers(param) if name_of(layer).rpartition("::")[2] in texts)
    types = {name_of(layer).rpartition("::")[2]: reader.read(layer, POINTEE) for layer in named}
    return {text: type_.dtype for text, type_ in types.items() if type_.kind == "scalar" and type_.dtype}


def _variable_types(variables: dict[str, dict[str, Type | None]]) -> Iterator[tuple[str, Type]]:
    """By each symbol that the image may have. It renames the static variables that linked sources name alike."""
    for symbol, types in variables.items():
        if len(types) > 1:
            yield from ((ptx_cleanup.private_symbol(name, symbol), type_) for name, type_ in types.items() if type_)
        first, *others = set(types.values())
        if first and not others:
            yield symbol, first


def _debug_info(job: Job, name: str, stage: Stage, compiled: Compiled) -> tuple[Compiled, Image, DebugInfo]:
    def read(compiled: Compiled) -> tuple[Compiled, Image, DebugInfo]:
        ptx = read_ptx(compiled.code)
        symbols = [kernel.symbol for kernel in ptx.kernels] + [variable.symbol for variable in _own_variables(ptx)]
        return compiled, ptx, DebugInfo(compiled.code, [*symbols, *probe.answer_symbols(compiled.code)])

    compiled, ptx, debug = found = read(compiled)
    reader = TypeReader(debug, stage.toolkit_folders())
    may_use_more = compiled.compiler.name == "nvcc" and not job.is_outline
    if may_use_more and any(_typed(kernel, reader) is None for kernel in ptx.kernels):
        with suppress(JobFailed), stage.edited(cxx_text.with_parameters_used):
            found = read(compile_source(job._replace(compiler="nvcc"), name, stage, precompile=False, lto=False))
    return found


def _compile_with(job: Job, name: str, stage: Stage, precompile: bool, more: bytes) -> bytes | str:
    try:
        return compile_source(job, name, stage, precompile=precompile, lto=False, more=more).code
    except JobFailed as failed:
        return "\n".join(failed.failure.diagnostics)


def _own_variables(ptx: Image) -> list[Variable]:
    return [v for v in ptx.variables if ptx_cleanup.may_have_a_type(v.name) and not v.name.startswith(SCOPE)]


def _typed(kernel: KernelInfo, reader: TypeReader) -> tuple[Param, ...] | None:
    """The kernel's C++ parameters, if they agree with what its PTX declares."""
    declared = reader.debug.parameters(kernel.symbol)
    if declared is None or [reader.type_of(each).size for each in declared] != [param.size for param in kernel.params]:
        return None
    uses, earlier = Counter(map(name_of, declared)), Counter[str]()
    spellings = param_types(kernel.symbol) or ()
    params = []
    for at, (entry, param) in enumerate(zip(declared, kernel.params, strict=True)):
        name, type_ = name_of(entry), reader.type_of(entry)
        depth, nodes = _extent(type_, {})
        if depth > MAX_TYPE_DEPTH or nodes > MAX_TYPE_NODES:
            type_ = reader.type_of(entry, POINTEE)  # its pointees lose their fields
        if uses[name] > 1 and name:  # a parameter pack
            earlier[name] += 1
            name = f"{name}{earlier[name] - 1}"
        if len(spellings) == len(declared):
            type_ = _qualified(type_, spellings[at])
        params.append(Param(name or f"arg{at}", replace(type_, align=param.type.align), param.offset, param.size))
    return tuple(params)


def _qualified(type_: Type, spelling: str) -> Type:
    """Add what only the symbol tells of a pointee: its namespace, and that it is std::byte."""
    element = type_.element
    if type_.kind != "pointer" or element is None:
        return type_
    name = re.sub(r"( const| volatile)*\*( const| restrict)*$", "", spelling).replace("(anonymous namespace)::", "")
    if re.fullmatch(r"(cuda::)?std::(__\w+::)?byte", name):
        name, element = "std::byte", replace(element, dtype="byte")
    elif element.kind not in ("struct", "union") and not (element.kind == "scalar" and element.fields):
        return type_
    elif not canonical(name).endswith(f"::{canonical(element.name.removeprefix('const '))}"):
        return type_  # a typedef, a template parameter, or a struct in no namespace
    element = replace(element, name=f"const {name}" if element.const else name)
    return replace(type_, name=f"{element.name}*", element=element)


def _extent(type_: Type, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """How deep a type is and how many members it has at all levels, as a package counts them."""
    if id(type_) not in known:
        of_mdspan = (type_.mdspan.pointer, type_.mdspan.index) if type_.mdspan else ()
        parts = [_extent(part, known) for part in (type_.element, *(f.type for f in type_.fields), *of_mdspan) if part]
        known[id(type_)] = 1 + max((depth for depth, _ in parts), default=0), 1 + sum(nodes for _, nodes in parts)
    return known[id(type_)]
