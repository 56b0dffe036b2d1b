"""From a plan to a package's images: run the jobs, report their messages, and check the result."""

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from cudaaot.image import Image
from cudaaot.package.writer import write_package
from .execute import Executor
from .job import Output
from .plan import Plan
from .results.budget import check_budgets
from .results.collect import collect_images
from .results.contracts import with_contracts
from .results.explain import explain
from .results.messages import compiler_messages, raise_failures, with_real_paths
from .results.precedence import with_precedence
from .results.receipt import Receipt
from .rounds import run_tasks
from .runners.runner import AssemblerUnavailable
from .settings import Progress

if TYPE_CHECKING:
    from .runners.workers import Workers


class Built(NamedTuple):
    """A project's images, ready to be written."""

    plan: Plan  # with the assembler that was used
    images: list[Image]
    frames: Mapping[str, bytes]  # by SHA-256
    compiled: int
    reasons: dict[str, str]
    messages: list[str]  # about this run, and then the receipt's
    receipt: Receipt | None  # None if a job failed, such as one for signatures, which the next build must try again

    def write(self, file: BinaryIO) -> None:
        project = self.plan.project
        write_package(file, project.name, project.version, self.images, lambda image: self.frames[image.sha256])


def run_plan(plan: Plan, progress: Progress, workers: "Workers | None" = None) -> Built:
    """`workers` stay for the caller to end. Without them the build has its own."""
    if any(unit.is_cxx for unit in plan.units):
        plan.tools.toolkit.check_release()
    try:
        return _run_plan(plan, progress, workers)
    except AssemblerUnavailable:
        return _run_plan(plan._replace(tools=plan.tools.with_ptxas()), progress, workers)


def _run_plan(plan: Plan, progress: Progress, workers: "Workers | None") -> Built:
    project, tools = plan.project, plan.tools
    executor = Executor(plan, progress, workers)
    with closing(executor):
        results, tasks = run_tasks(plan, executor)
    if plan.settings.cache:
        reasons = explain(plan, tasks, executor.ran) if plan.settings.explain else {}
    else:
        reasons = {task.label: "the cache is off" for task in tasks}
    if executor.stored and plan.settings.prune:
        with suppress(OSError):
            plan.cache.prune(plan.settings.cache_size, keep_tools=True)
    raise_failures(project, tools, results)

    outputs = [(task, outcome) for task, outcome in results if isinstance(outcome, Output)]
    messages: list[str] = []

    def report(texts: Iterable[str]) -> None:
        for text in texts:
            messages.append(text)
            progress.message(text)

    report(f"note: skipped module {name}, since none of its targets serves those asked for" for name in project.skipped)
    skipped = [unit.label for unit in plan.units if not unit.targets and not unit.messages]
    report(f"note: skipped {label}, since its target serves none of its module's" for label in skipped)
    report(dict.fromkeys(with_real_paths(project, (), text) for unit in plan.units for text in unit.messages))
    report(compiler_messages(project, tools, outputs))
    images, warnings = collect_images(project, outputs, plan.scanner)
    report(with_real_paths(project, (), text) for text in [*warnings, *check_budgets(project, images)])
    images, warnings = with_contracts(plan, images)
    report(warnings)
    images, notes = with_precedence(project, images)
    report(notes)
    frames = {output.image.sha256: output.frame for _, output in outputs}
    packaged = {(image.module, image.sha256) for image in images}
    compiled = sum(
        task.job.key(tools.identity) in executor.ran
        for task, output in outputs
        if (task.unit.module.name, output.image.sha256) in packaged
    )
    receipt = None if executor.has_failures() else Receipt(len(images), messages, executor.relied_on())
    return Built(plan, images, frames, compiled, reasons, messages=[*executor.messages, *messages], receipt=receipt)
