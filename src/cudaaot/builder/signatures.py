"""A signature job: the C++ types of kernels and variables, from a compile with debug information."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudaaot.binary.ptx import read_ptx
from cudaaot.builder.frontend import Refused, compile_source
from cudaaot.builder.job import Job, Output
from cudaaot.builder.project import CUDA_SUFFIXES
from cudaaot.builder.stage import Stage
from cudaaot.builder.tools import Tools
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, Type
from cudaaot.toolchain import ptx_cleanup
from cudaaot.toolchain.dwarf import DebugInfo

_ALIGNMENT = re.compile(rb"\.b8 __cudaaot_align_(\d+)\[(\d+)\]")


def read_signatures(job: Job, tools: Tools, stage: Stage, precompile: bool) -> Output:
    kernels: list[KernelInfo] = []
    variables: list[Variable] = []
    compilers, relies_on = set(), {}
    for name in job.sources:
        if not name.lower().endswith(CUDA_SUFFIXES):
            continue
        compiled = compile_source(job, name, tools, stage, precompile=precompile, lto=False)
        compilers.add(compiled.compiler)
        relies_on.update(compiled.relies_on)
        ptx = read_ptx(compiled.code)
        own = [variable for variable in ptx.variables if not ptx_cleanup.is_template_member(variable.name)]
        debug = DebugInfo(compiled.code, [each.symbol for each in (*ptx.kernels, *own)])
        typed = [kernel for each in ptx.kernels if (kernel := _typed(each, debug))]
        if structs := sorted({struct for kernel in typed for p in kernel.params for struct in _pointees(p.type)}):
            settled = job._replace(compiler=compiled.compiler.split()[0], kernels=())
            alignments = _alignments(settled, name, structs, tools, stage, precompile)
            typed = [
                replace(k, params=tuple(replace(p, type=_aligned(p.type, alignments)) for p in k.params)) for k in typed
            ]
        kernels += typed
        variables += [replace(variable, type=debug.variable(variable.symbol)) for variable in own]
    image = Image(job.target, 0, "0" * 64, tuple(kernels), tuple(variables), compiler="+".join(sorted(compilers)))
    return Output(image, relies_on=relies_on)


def _typed(kernel: KernelInfo, debug: DebugInfo) -> KernelInfo | None:
    """The kernel with its C++ parameters, if they agree with what its PTX declares."""
    declared = debug.parameters(kernel.symbol)
    if declared is None or [type_.size for _, type_ in declared] != [param.size for param in kernel.params]:
        return None
    names = [name for name, _ in declared]
    params = []
    for at, ((name, type_), param) in enumerate(zip(declared, kernel.params, strict=True)):
        if names.count(name) > 1 and name:  # a parameter pack
            name = f"{name}{names[:at].count(name)}"
        params.append(Param(name or f"arg{at}", replace(type_, align=param.type.align), param.offset, param.size))
    return replace(kernel, params=tuple(params))


def _pointees(type_: Type) -> Iterator[str]:
    """The structs that a type points to and that may be aligned more strictly than their members."""
    element = type_.element
    if type_.kind == "pointer" and element and element.kind in ("struct", "union"):
        if element.size and element.size % (2 * element.align) == 0 and element.align < 16:
            yield element.name
    elif element:
        yield from _pointees(element)
    for field in type_.fields:
        yield from _pointees(field.type)


def _alignments(
    job: Job, name: str, structs: list[str], tools: Tools, stage: Stage, precompile: bool
) -> dict[str, int]:
    """Ask the compiler for `alignof`, which DWARF does not record. A struct that cannot be named is left out."""
    while structs:
        asks = "".join(f"__device__ char __cudaaot_align_{n}[alignof({struct})];\n" for n, struct in enumerate(structs))
        more = f'\n\n#line 1 "__cudaaot_align"\n{asks}'.encode()
        try:
            ptx = compile_source(job, name, tools, stage, precompile=precompile, lto=False, more=more).code
        except Refused as refusal:
            lines = set(re.findall(r"__cudaaot_align\((\d+)\)", "\n".join(refusal.failure.diagnostics)))
            structs = [struct for n, struct in enumerate(structs, 1) if lines and str(n) not in lines]
        else:
            return {structs[int(n)]: int(align) for n, align in _ALIGNMENT.findall(ptx)}
    return {}


def _aligned(type_: Type, alignments: dict[str, int]) -> Type:
    element = type_.element and _aligned(type_.element, alignments)
    if (
        type_.kind == "pointer"
        and element
        and element.name in alignments
        and element.size % alignments[element.name] == 0
    ):
        element = replace(element, align=alignments[element.name])
    fields = tuple(replace(field, type=_aligned(field.type, alignments)) for field in type_.fields)
    return replace(type_, element=element, fields=fields)
