"""Compiling a source with the manifest's questions after it: its constants, and the types of its matrix values."""

import re
from functools import lru_cache
from pathlib import Path

from cudaaot.signature import builtin_dtype
from cudaaot.toolchain.questions import SCOPE, Answers, Questions
from ..inputs.tools import SHIMS
from ..job import MAY_TEST_ARCH, Job, Rejection, Signatures, States
from ..sources import OUTSIDE, is_cxx
from .frontend import Compiled, JobFailed, compile_source
from .stage import Stage
from .texts import own_texts
from .type_names import may_be_a_number

_TESTS_TARGET = re.compile(rb"__CUDA_(MINIMUM_)?ARCH|NV_(IF|DISPATCH|PROVIDES|IS|TARGET)_")  # in a library's header
# Of the toolkit's headers that test the target, these do so only to declare and to define functions.
_ALIKE_FOR_ALL_TARGETS = re.compile(
    rf"{re.escape(SHIMS)}/.*|{re.escape(OUTSIDE)}/\w+/"
    r"((cuda_(fp\d+|bf16|runtime|runtime_api|device_runtime_api)|cuComplex|(device|sm|surface|texture|vector)_\w+)\.h(pp)?"
    r"|crt/(?!mma).*|nv/.*)"
)


def compile_asking(job: Job, name: str, stage: Stage, precompile: bool, more: bytes = b"") -> tuple[Compiled, Answers]:
    """A constant that does not compile fails the job. A matrix value never does: it is then taken for no type.

    `more` is text to put after the questions, if it compiles.
    """
    types = [text for text in job.types if may_be_a_number(job, text)]
    while True:
        questions = Questions(job.constants, types)
        try:
            compiled = compile_source(job, name, stage, precompile=precompile, lto=False, more=questions.text() + more)
        except JobFailed as failed:
            problems, blamed = questions.errors(failed.failure.diagnostics)
            if more and not blamed:
                more = b""
                continue
            if not (blamed or problems or failed.failure.absent_header):  # nvcc's errors may hide NVRTC's
                is_ours = any(SCOPE in message for message in failed.failure.diagnostics)
                blamed = {text for text in types if is_ours or not builtin_dtype(text)}
            if blamed:
                types = [text for text in types if text not in blamed]
                continue
            if not problems:
                raise
        else:
            answers = questions.answers(compiled.code)
            lacking = (text for text in job.constants if text not in answers.values)
            if not (problems := {text: answers.problems.get(text, "gave no value") for text in lacking}):
                return compiled, answers
        raise JobFailed(rejected=tuple(Rejection(text, name, problem) for text, problem in problems.items()))


def evaluate_constants(job: Job, stage: Stage, precompile: bool) -> Signatures:
    """For a target that has no signature job of its own, or whose job failed."""
    found = {name: compile_asking(job, name, stage, precompile) for name in filter(is_cxx, job.sources)}
    return Signatures(
        params={},
        variables={},
        compilers=tuple(sorted({compiled.compiler.name for compiled, _ in found.values()})),
        relies_on={name: state for compiled, _ in found.values() for name, state in compiled.relies_on.items()},
        constants=agreed_constants({name: answers for name, (_, answers) in found.items()}),
    )


def agreed_constants(by_source: dict[str, Answers]) -> dict[str, int]:
    """Linked sources are one image, which has one value of each."""
    (first, expected), *others = by_source.items()
    for name, answers in others:
        for text, value in expected.values.items():
            if answers.values[text] != value:
                problem = f"is {answers.values[text]} there, but {value} in {first}, with which it is linked"
                raise JobFailed(rejected=(Rejection(text, name, problem),))
    return expected.values


def may_vary(job: Job, relies_on: States) -> bool:
    """Whether anything that the compiler read could give a type or a constant another value for another target."""
    texts = (*(text.encode() for text in (*job.constants, *job.types)), *own_texts(job.tree).values())
    if job.tests_arch() or any(map(MAY_TEST_ARCH.search, texts)):
        return True
    in_place = (*job.tree.system, *(pair for pair in relies_on.items() if "/" in pair[0]))
    return any(_tests_target(name, digest) for name, digest in in_place)


@lru_cache(maxsize=1 << 14)
def _tests_target(header: str, digest: str | None) -> bool:
    if _ALIKE_FOR_ALL_TARGETS.fullmatch(header):
        return False
    text = Path(header).read_bytes()
    return (b"_ARCH" in text or b"NV_" in text) and _TESTS_TARGET.search(text) is not None
