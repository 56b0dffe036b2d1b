"""The rounds of a build: images, retries with missed headers, then the signatures and constants that each lacks.

An image takes its types from the first of these that will do: its own compile; an outline of its source, for the
unit's first target and then for its own; the whole source, likewise.
"""

from collections.abc import Generator, Iterator, Sequence

from cudaaot.errors import abridged
from .execute import Executor
from .inputs.host_code import host_code
from .inputs.outline import Outliner
from .job import Failure, Job, Outcome, Output, Signatures
from .manifest.matrix import filled
from .plan import Plan, Task, TaskOutcome, make_job, signature_job
from .results.types import compilers_of, covers, covers_variables, holds_for_any_target, with_types

# Yields each job that one image needs, is sent its outcome, and returns the image's.
Steps = Generator[Job, Signatures | Failure, TaskOutcome]
Built = tuple[Task, Output]

_MAX_REJECTED = 10  # constants that one job's error lists


def run_tasks(plan: Plan, executor: Executor) -> tuple[list[TaskOutcome], list[Task]]:
    """The result of each image, with C++ signatures and constants, and every task that it took."""
    outliner = Outliner(plan.scanner)
    early = list(_early_tasks(plan, outliner))
    images = _with_retries(plan, executor, executor.run([*plan.tasks, *early])[: len(plan.tasks)])
    tasks = [*(task for task, _ in images), *early]
    built = [(task, outcome) for task, outcome in images if isinstance(outcome, Output)]
    if len(built) < len(images):
        return images, tasks

    firsts = {id(task.unit): (task, output) for task, output in reversed(built)}
    begun = {task.job.without_files() for task in early}
    steps = {
        at: _complete((task, output), firsts[id(task.unit)], outliner, begun)
        for at, (task, output) in enumerate(built)
        if task.unit.is_cxx
    }
    waiting: dict[int, Task] = {}

    def advance(at: int, outcome: Outcome | None) -> None:
        assert not isinstance(outcome, Output)
        try:
            waiting[at] = Task(built[at][0].unit, steps[at].send(outcome) if outcome else next(steps[at]))
        except StopIteration as done:
            images[at] = done.value

    for at in steps:
        advance(at, None)
    while asked := waiting.copy():
        waiting.clear()
        tasks += asked.values()
        for at, outcome in zip(asked, executor.run(list(asked.values())), strict=True):
            advance(at, outcome)
    return images, tasks


def _early_tasks(plan: Plan, outliner: Outliner) -> Iterator[Task]:
    """The signature jobs that need not wait for their images. nvcc's do, since its image shortens or spares them."""
    for unit, image in plan.tasks:
        if not unit.is_cxx or (image.compiler == "nvcc" and not image.link):
            continue
        if host_code(image, image.source_text(plan.scanner.content)):
            continue
        whole = signature_job(unit, image)
        job = outliner.outlined(whole) or whole
        if image.target == unit.targets[0] or job.tests_arch():
            yield Task(unit, job)


def _with_retries(plan: Plan, executor: Executor, outcomes: Sequence[Outcome]) -> list[TaskOutcome]:
    """Run again the images that miss a header that the scanner could not foresee."""
    results = list(map(TaskOutcome, plan.tasks, outcomes))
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


def _complete(built: Built, first: Built, outliner: Outliner, begun: set[Job]) -> Steps:
    """Give an image its types and its constants. `first` is the unit's first image, and `begun` the early jobs."""
    task, output = built
    own = _signature_job(built)
    if output.is_typed and not own.constants and not own.types:
        return TaskOutcome(task, output)
    found = yield from _find_signatures(built, first, outliner, begun)
    if isinstance(found, Failure) and found.rejected:
        return _failure(task, found)
    if isinstance(found, Failure):
        output = _with_warning(output, task, found.diagnostics[0]) if found.diagnostics else output
    else:
        if not covers(found, output.image, task):
            output = _with_warning(output, task, "it gave other kernels")
        if found.compilers == compilers_of(output.image):
            output = with_types(output, found, task)._replace(constants=found.constants)
    if own.constants and not output.constants:
        whole = own._replace(product="constants", kernels=(), types=(), classes=())
        for job in filter(None, (outliner.outlined(whole), whole)):
            if isinstance(found := (yield job), Signatures):
                return TaskOutcome(task, output._replace(constants=found.constants))
        assert isinstance(found, Failure)
        return _failure(task, found)
    return TaskOutcome(task, output)


def _find_signatures(
    built: Built, first: Built, outliner: Outliner, begun: set[Job]
) -> Generator[Job, Signatures | Failure, Signatures | Failure]:
    """The first that will do for the image, or else the outcome of its whole source for its own target."""
    task, image = built[0], built[1].image

    def will_do(job: Job, found: Signatures) -> bool:
        return covers(found, image, task) and (not job.is_outline or covers_variables(found, image))

    def outline(of: Built) -> Job | None:
        by_nvcc = compilers_of(of[1].image) == ("nvcc",)
        return outliner.outlined(_signature_job(of) if by_nvcc else signature_job(task.unit, of[0].job))

    def whole(of: Built) -> Job:
        early = signature_job(task.unit, of[0].job)
        return early if early.without_files() in begun else _signature_job(of)

    for job_for in (outline, whole):
        if (own := job_for(built)) is None:
            continue
        if task is not first[0] and not own.tests_arch() and (shared := job_for(first)):
            found = yield shared
            if isinstance(found, Failure) and found.rejected:
                return found
            if isinstance(found, Signatures) and will_do(shared, found) and holds_for_any_target(found, image):
                return found._replace(constants={}) if found.may_vary else found
        if isinstance(found := (yield own), Signatures) and will_do(own, found):
            return found
    if isinstance(found, Signatures) and found.compilers != compilers_of(image):
        found = yield _signature_job(built)  # the early job chose the other compiler
    return found


def _signature_job(built: Built) -> Job:
    """That for the whole source and this image's target, by this image's compiler, and with its templates."""
    task, output = built
    job, (compiler, *others) = signature_job(task.unit, task.job), compilers_of(output.image)
    job = job._replace(kernels=tuple(kernel for kernel in job.kernels if kernel not in output.rejected))
    return job if others else job._replace(compiler=compiler, classes=tuple(output.classes))


def _failure(task: Task, failure: Failure) -> TaskOutcome:
    """One that is a constant's is worded by the manifest's keys, which a job does not know."""
    module, combinations = task.unit.module, task.unit.expansion.combinations
    names = {filled(text, values): name for name, text in module.constants.items() for values in combinations}
    errors = [
        f"{source}: error: constants.{names[text]} of [{module.title}], {text!r:.200}, {problem}"
        for text, source, problem in failure.rejected
    ]
    return TaskOutcome(task, Failure(tuple(abridged(errors, _MAX_REJECTED))) if errors else failure)


def _with_warning(output: Output, task: Task, why: str) -> Output:
    warning = (
        f"{task.unit.source}: warning: some launches are checked by parameter size alone, since the compile with -G "
        f"that gives their C++ types did not work: {why}"
    )
    return output._replace(warnings=(*output.warnings, warning))
