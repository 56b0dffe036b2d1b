"""The rounds of a build: images and signatures, retries with missed headers, then lacking signatures and constants."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from cudaaot.errors import abridged
from cudaaot.image import Image, KernelInfo
from cudaaot.signature import Param, Type
from .execute import Executor
from .job import Failure, Output, Signatures, with_params
from .manifest.matrix import cxx_text, filled
from .plan import Plan, Task, TaskOutcome, make_job, signature_job
from .sources import is_cxx

T = TypeVar("T")

_MAX_REJECTED = 10  # constants that one job's error lists

# A type in a symbol that is no member of a template, which could be another type for each target.
_INDEPENDENT = re.compile(r"[\w *]+")


def run_tasks(plan: Plan, executor: Executor) -> tuple[list[TaskOutcome], list[Task]]:
    """The result of each image, with C++ signatures and constants, and every task that it took."""
    results = _run_with_retries(plan, executor)
    tasks = [task for task, _ in results]
    images = [result for result in results if result.task.job.product == "image"]
    outputs = [(task, outcome) for task, outcome in images if isinstance(outcome, Output)]
    if len(outputs) < len(images):
        return images, tasks
    if failures := _rejected_constants(results):
        return failures, tasks

    passes = {(id(r.task.unit), r.task.job.target): r for r in results if r.task.job.product == "signatures"}
    waiting: dict[int, Task] = {}
    for at, (task, output) in enumerate(outputs):
        if not task.unit.is_cxx:
            continue
        own = passes.get((id(task.unit), task.job.target.as_ptx()))
        found = (own or passes[id(task.unit), task.unit.targets[0].as_ptx()]).outcome
        if not isinstance(found, Signatures):
            waiting[at] = own.task if own else _own_signatures(task, output.image)
        elif _covers(found, output.image, task) and (own or _holds_for_any_target(found, output.image, task)):
            constants = found.constants if own or not found.constants_may_vary else {}
            outputs[at] = task, _with_types(output, found, task)._replace(constants=constants)
        else:
            waiting[at] = _own_signatures(task, output.image)

    for at, signatures in zip(waiting, executor.run(list(waiting.values())), strict=True):
        task, output = outputs[at]
        if isinstance(signatures, Failure) and signatures.diagnostics:
            output = _with_warning(output, task, signatures.diagnostics[0])
        elif isinstance(signatures, Signatures):
            if not _covers(signatures, output.image, task):
                output = _with_warning(output, task, "it gave other kernels")
            if signatures.compilers == _compilers(output.image):
                output = _with_types(output, signatures, task)._replace(constants=signatures.constants)
        outputs[at] = task, output
    images, more = _with_constants(outputs, executor)
    return images, [*tasks, *waiting.values(), *more]


def _with_constants(outputs: list[tuple[Task, Output]], executor: Executor) -> tuple[list[TaskOutcome], list[Task]]:
    """Evaluate the constants that no signature job gave. Returns each image's result, and the tasks that this took."""
    images = [TaskOutcome(*pair) for pair in outputs]
    waiting: dict[int, Task] = {}
    for at, (task, output) in enumerate(outputs):
        if task.unit.is_cxx and task.unit.module.constants and not output.constants:
            job = _own_signatures(task, output.image).job
            waiting[at] = Task(task.unit, job._replace(product="constants", kernels=(), types=()))
    for at, found in zip(waiting, executor.run(list(waiting.values())), strict=True):
        task, output = outputs[at]
        if isinstance(found, Signatures):
            images[at] = TaskOutcome(task, output._replace(constants=found.constants))
        else:
            (images[at],) = _rejected_constants([TaskOutcome(task, found)]) or [TaskOutcome(task, found)]
    return images, list(waiting.values())


def _rejected_constants(results: list[TaskOutcome]) -> list[TaskOutcome]:
    """The failures that are a constant's, worded by the manifest's keys, which a job does not know."""
    failures = []
    for task, outcome in results:
        if isinstance(outcome, Failure) and outcome.rejected:
            module, combinations = task.unit.module, task.unit.expansion.combinations
            names = {filled(text, values): name for name, text in module.constants.items() for values in combinations}
            errors = [
                f"{source}: error: constants.{names[text]} of [{module.title}], {text!r:.200}, {problem}"
                for text, source, problem in outcome.rejected
            ]
            failures.append(TaskOutcome(task, Failure(tuple(abridged(errors, _MAX_REJECTED)))))
    return failures


def _run_with_retries(plan: Plan, executor: Executor) -> list[TaskOutcome]:
    """Run the tasks, and again those that miss a header that the scanner could not foresee."""
    results = list(map(TaskOutcome, plan.tasks, executor.run(plan.tasks)))
    learned: dict[int, tuple[str, ...]] = {}
    waiting = list(range(len(results)))
    while waiting:
        retries: dict[int, Task] = {}
        for at in waiting:
            (unit, job), outcome = results[at]
            if isinstance(outcome, Failure) and outcome.absent_header:
                learned[at] = (*learned.get(at, ()), outcome.absent_header)
                tree = make_job(unit, job.target, plan.scanner, learned[at]).tree
                if tree.digest != job.tree.digest:
                    retries[at] = Task(unit, job._replace(tree=tree))
        for at, outcome in zip(retries, executor.run(list(retries.values())), strict=True):
            results[at] = TaskOutcome(retries[at], outcome)
        waiting = list(retries)
    return results


def _own_signatures(task: Task, image: Image) -> Task:
    """The signature job for this image's target, by this image's compiler."""
    job, (first, *others) = signature_job(task.unit, task.job), _compilers(image)
    return Task(task.unit, job if others else job._replace(compiler=first))


def _holds_for_any_target(signatures: Signatures, image: Image, task: Task) -> bool:
    """Whether signatures from another target are this image's too. The project's own text does not test the target.

    They are if the compiler read nothing else that could, or if the image's symbols spell out every type.
    """
    if signatures.compilers == ("nvrtc",) and not task.job.tree.has_libraries:
        return True
    spelled = (kernel.symbol in signatures.params and _spells_types(kernel, signatures) for kernel in image.kernels)
    return not image.variables and all(spelled)


def _spells_types(kernel: KernelInfo, signatures: Signatures) -> bool:
    from cudaaot.binary.names import param_types

    def is_plain(type_: Type) -> bool:
        if type_.kind == "pointer" and type_.element:
            return is_plain(type_.element)
        return type_.kind in ("scalar", "vector", "void")

    spellings = param_types(kernel.symbol)
    plain = all(is_plain(param.type) for param in signatures.params[kernel.symbol])
    return plain and spellings is not None and all(map(_INDEPENDENT.fullmatch, spellings))


def _compilers(image: Image) -> tuple[str, ...]:
    return tuple(tool.name for tool in image.compilers)


def _sizes(params: tuple[Param, ...]) -> tuple[int, ...]:
    return tuple(param.size for param in params)


def _by_symbol(known: Mapping[str, T], symbols: Sequence[str]) -> list[T | None]:
    """What is known of each symbol. That of a static one holds a hash, which can differ between compiles."""
    if all(symbol in known for symbol in symbols):
        return [known[symbol] for symbol in symbols]
    from cudaaot.binary.names import demangle

    def unique(among: Sequence[str]) -> dict[str, str]:
        names = {symbol: demangle(symbol) for symbol in among}
        counts = Counter(names.values())
        return {symbol: name for symbol, name in names.items() if counts[name] == 1}

    by_name, names = {name: known[symbol] for symbol, name in unique(list(known)).items()}, unique(symbols)
    return [known.get(symbol, by_name.get(names.get(symbol, ""))) for symbol in symbols]


def _typed_params(signatures: Signatures, image: Image) -> list[tuple[Param, ...] | None]:
    """The C++ parameters of each of the image's kernels, where they are known and of the same sizes."""
    pairs = zip(image.kernels, _by_symbol(signatures.params, [k.symbol for k in image.kernels]), strict=True)
    return [params if _sizes(params or ()) == _sizes(kernel.params) else None for kernel, params in pairs]


def _covers(signatures: Signatures, image: Image, task: Task) -> bool:
    """Whether the signatures fit this image. Linked PTX and cubins bring kernels that have none."""
    all_cxx = all(map(is_cxx, task.job.sources))
    return signatures.compilers == _compilers(image) and (not all_cxx or None not in _typed_params(signatures, image))


def _with_types(output: Output, signatures: Signatures, task: Task) -> Output:
    image = output.image
    kernels = tuple(map(with_params, image.kernels, _typed_params(signatures, image)))
    types = zip(image.variables, _by_symbol(signatures.variables, [v.symbol for v in image.variables]), strict=True)
    variables = tuple(replace(v, type=type_) if type_ and type_.size == v.size else v for v, type_ in types)
    texts = {pair: cxx_text(value) for pair, value in task.unit.expansion.values().items()}
    dtypes = sorted((*pair, signatures.dtypes[text]) for pair, text in texts.items() if text in signatures.dtypes)
    return output._replace(image=replace(image, kernels=kernels, variables=variables, dtypes=tuple(dtypes)))


def _with_warning(output: Output, task: Task, why: str) -> Output:
    warning = (
        f"{task.unit.source}: warning: some launches are checked by parameter size alone, since the compile with -G "
        f"that gives their C++ types did not work: {why}"
    )
    return output._replace(warnings=(*output.warnings, warning))
