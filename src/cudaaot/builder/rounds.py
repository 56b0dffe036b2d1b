"""The rounds of a build: all the jobs that can be foreseen, then those that their results call for."""

from dataclasses import replace
from typing import NamedTuple

from cudaaot.binary.names import demangle
from cudaaot.builder.execute import Executor
from cudaaot.builder.job import Failure, Outcome, Output, Tree
from cudaaot.builder.plan import Task, Unit, first_tasks, make_job, signature_job
from cudaaot.builder.scanner import Scanner
from cudaaot.image import Image, KernelInfo


class Result(NamedTuple):
    task: Task
    outcome: Outcome


def run_units(units: list[Unit], scanner: Scanner, executor: Executor) -> tuple[list[Result], list[Task]]:
    """The result of each image, with C++ signatures, and every task that it took."""
    trees: dict[object, Tree] = {}
    tasks = [task for unit in units for task in first_tasks(unit, scanner, trees)]
    results = _run_until_headers_suffice(tasks, scanner, trees, executor)
    images = [result for result in results if result.task.job.product == "image"]
    if any(isinstance(outcome, Failure) for _, outcome in images):
        return images, tasks

    outlines = {(id(task.unit), task.job.target): outcome for task, outcome in results if task.job.product == "outline"}
    unresolved: list[tuple[int, Task]] = []
    shared: dict[object, Task] = {}
    for at, (task, outcome) in enumerate(images):
        assert isinstance(outcome, Output)
        if not task.unit.is_cxx:
            continue
        own = task.job.target if task.job.tree.tests_arch else task.unit.targets[0]
        outline = outlines[id(task.unit), own.as_ptx()]
        if isinstance(outline, Output) and _covers(outline.image, outcome.image, task):
            images[at] = Result(task, _with_types(outcome, outline.image))
            continue
        # Targets share a whole compile when nothing says that their signatures could differ.
        layouts = tuple((kernel.symbol, _layout(kernel)) for kernel in outcome.image.kernels)
        sameness = (id(task.unit), task.job.tree.tests_arch and own, outcome.image.compiler, layouts)
        compiler = (
            "nvcc"
            if (outcome.image.compiler or "").split()[::2] == ["nvcc"] and not task.job.link
            else task.job.compiler
        )
        job = signature_job(task.job, "signatures")._replace(compiler=compiler)
        unresolved.append((at, shared.setdefault(sameness, Task(task.unit, job))))

    later = [task for _, task in unresolved]
    for (at, _), signatures in zip(unresolved, executor.run(later), strict=True):
        task, outcome = images[at]
        assert isinstance(outcome, Output)
        if isinstance(signatures, Output):
            outcome = _with_types(outcome, signatures.image)
        if isinstance(signatures, Failure) or not _covers(signatures.image, outcome.image, task):
            why = signatures.diagnostics[0] if isinstance(signatures, Failure) else "its kernels differ"
            warning = (
                f"{task.unit.source}: warning: some launches are checked by parameter size alone, since the compile "
                f"with -G that gives their C++ types did not work: {why}"
            )
            outcome = outcome._replace(warnings=(*outcome.warnings, warning))
        images[at] = Result(task, outcome)
    return images, [*(result.task for result in results), *shared.values()]


def _run_until_headers_suffice(
    tasks: list[Task], scanner: Scanner, trees: dict[object, Tree], executor: Executor
) -> list[Result]:
    """Run the tasks, and again those that miss a header whose name only a macro could tell."""
    results = list(map(Result, tasks, executor.run(tasks)))
    learned: dict[int, tuple[str, ...]] = {}
    waiting = range(len(results)) if results else []
    while True:
        retries: dict[int, Task] = {}
        for at in waiting:
            (unit, job), outcome = results[at]
            if isinstance(outcome, Failure) and outcome.absent_header:
                learned[at] = (*learned.get(at, ()), outcome.absent_header)
                tree = make_job(unit, job.target, scanner, trees, learned[at]).tree
                if tree.digest != job.tree.digest:
                    retries[at] = Task(unit, job._replace(tree=tree))
        if not retries:
            return results
        for at, outcome in zip(retries, executor.run(list(retries.values())), strict=True):
            results[at] = Result(retries[at], outcome)
        waiting = list(retries)


def _layout(kernel: KernelInfo) -> tuple[tuple[int, int], ...]:
    return tuple((param.offset, param.size) for param in kernel.params)


def _counterparts(signatures: Image, image: Image) -> list[KernelInfo | None]:
    """For each of the image's kernels, the one with C++ types and the same parameter sizes."""
    typed = {kernel.symbol: kernel for kernel in signatures.kernels}
    if any(kernel.symbol not in typed for kernel in image.kernels):
        # The symbol of a static kernel holds a hash that differs between compiles.
        typed |= {demangle(kernel.symbol): kernel for kernel in signatures.kernels}
    found = [typed.get(kernel.symbol) or typed.get(demangle(kernel.symbol)) for kernel in image.kernels]
    return [
        other if other and [p.size for p in other.params] == [p.size for p in kernel.params] else None
        for kernel, other in zip(image.kernels, found, strict=True)
    ]


def _covers(signatures: Image, image: Image, task: Task) -> bool:
    """Whether the signatures are those of this image. Linked PTX and cubins bring kernels that have none."""
    mixed = any(name.lower().endswith((".ptx", ".cubin")) for name in task.job.sources)
    if mixed:
        return task.job.product == "image" and signatures.compiler == image.compiler
    return signatures.compiler == image.compiler and all(_counterparts(signatures, image))


def _with_types(output: Output, signatures: Image) -> Output:
    image = output.image
    kernels = []
    for kernel, typed in zip(image.kernels, _counterparts(signatures, image), strict=True):
        if typed and _layout(typed) != _layout(kernel):  # the image's offsets are the ones that the driver uses
            params = tuple(replace(p, offset=own.offset) for p, own in zip(typed.params, kernel.params, strict=True))
            typed = replace(typed, params=params)
        kernels.append(replace(kernel, params=typed.params) if typed else kernel)
    types = {(variable.name, variable.size): variable.type for variable in signatures.variables}
    variables = tuple(replace(variable, type=types.get((variable.name, variable.size))) for variable in image.variables)
    return output._replace(image=replace(image, kernels=tuple(kernels), variables=variables))
