"""A whole build: manifest, plan, jobs, package."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cudaaot.builder import report
from cudaaot.builder.budget import check_budgets
from cudaaot.builder.cache import Cache, cache_folder
from cudaaot.builder.collect import collect_images
from cudaaot.builder.execute import AssemblerUnavailable, Executor
from cudaaot.builder.explain import explain
from cudaaot.builder.job import Output, digest_of
from cudaaot.builder.manifest import find_manifest, parse_targets, read_manifest
from cudaaot.builder.memo import Memo
from cudaaot.builder.plan import plan_units
from cudaaot.builder.progress import Progress
from cudaaot.builder.project import COMPILERS, Project
from cudaaot.builder.result import BuildResult as BuildResult
from cudaaot.builder.rounds import run_units
from cudaaot.builder.scanner import Scanner
from cudaaot.builder.settings import DEFAULT_TIMEOUT, Settings
from cudaaot.builder.tools import Tools, find_tools, revision
from cudaaot.errors import BuildError, ManifestError
from cudaaot.files import replacing
from cudaaot.image import Image
from cudaaot.package.writer import write_package
from cudaaot.targets import Target

PathLike = str | os.PathLike[str]
Targets = str | int | Iterable[str | int] | None


class Built(NamedTuple):
    """A project's images, ready to be written."""

    project: Project
    images: list[Image]
    frames: Mapping[str, bytes]  # by SHA-256
    compiled: int
    messages: list[str]
    reasons: dict[str, str]
    scanner: Scanner

    def write(self, file: BinaryIO) -> None:
        write_package(file, self.project.name, self.project.version, self.images, lambda i: self.frames[i.sha256])


def build(
    manifest: PathLike = ".",
    *,
    output: PathLike | None = None,
    targets: Targets = None,
    compiler: str | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    cache: bool = True,
    cache_dir: PathLike | None = None,
    remote_cache: str | None = None,
    remote_cache_read_only: bool = False,
    scheduler: str | None = None,
    depfile: PathLike | None = None,
) -> BuildResult:
    """Build a manifest, or the one in a folder, as `cudaaot build` does. It prints nothing."""
    settings = Settings(jobs, timeout, cache, cache_dir, remote_cache, remote_cache_read_only, scheduler)
    return build_package(load_project(manifest, targets, compiler), output, depfile, settings, Progress())


def load_project(manifest: PathLike, targets: Targets, compiler: str | None) -> Project:
    project = read_manifest(find_manifest(manifest), resolve_targets(targets))
    if compiler is None:
        return project
    if compiler not in COMPILERS:
        raise ManifestError(f"compiler cannot be {compiler!r}; use one of: {', '.join(COMPILERS)}")
    return project._replace(modules=tuple(module._replace(compiler=compiler) for module in project.modules))


def build_package(
    project: Project, output: PathLike | None, depfile: PathLike | None, settings: Settings, progress: Progress
) -> BuildResult:
    package = Path(output) if output else project.manifest.parent / "build" / f"{project.name}.cudaaot"
    _check_output(package, project)
    built = build_project(project, settings, progress)
    inputs = tuple(sorted({os.path.abspath(project.manifest), *built.scanner.read}))
    try:
        if depfile:
            from cudaaot.builder.depfile import write_depfile

            watched = [*built.scanner.missed, *(os.path.join(folder, "*") for folder in project.searched)]
            write_depfile(Path(depfile), package, inputs, watched)
        with replacing(package) as file:
            built.write(file)
        os.utime(package)  # the rename changed its folder's time, and a depfile may watch that folder
    except OSError as error:
        raise BuildError(f"cannot write {error.filename}: {error.strerror}") from None
    cached = len(built.images) - built.compiled
    return BuildResult(package, built.compiled, cached, project.skipped, tuple(built.messages), built.reasons)


def resolve_targets(targets: Targets) -> list[Target]:
    """Targets from their spellings, with "native" for this machine's GPUs."""
    words = [] if targets is None else [targets] if isinstance(targets, str | int | float) else list(targets)
    if "native" in words:
        from cudaaot import driver

        words = [word for word in words if word != "native"] + list(driver.capabilities())
    return parse_targets(words)


def build_project(project: Project, settings: Settings, progress: Progress) -> Built:
    if (settings.jobs is not None and settings.jobs < 1) or not settings.timeout > 0:
        raise ManifestError("jobs and timeout must be above zero")
    cache = Cache(cache_folder(settings.cache_dir))
    memo = Memo(cache.record(digest_of(["memo", sys.prefix, revision()])) if settings.cache else None)
    try:
        tools = find_tools(cache, memo)
        try:
            return _build_with(tools, project, cache, memo, settings, progress)
        except AssemblerUnavailable:
            return _build_with(tools.with_ptxas(), project, cache, memo, settings, progress)
    finally:
        memo.save()


def _build_with(
    tools: Tools, project: Project, cache: Cache, memo: Memo, settings: Settings, progress: Progress
) -> Built:
    scanner = Scanner(memo, tools.system, os.path.abspath(project.manifest.parent))
    units = plan_units(project, tools, scanner)
    executor = Executor(tools, scanner, cache if settings.cache else None, progress, settings)
    with closing(executor):
        results, tasks = run_units(units, scanner, executor)
    reasons = {} if settings.cache else {task.label: "the cache is off" for task in tasks}
    if settings.cache and settings.explain:
        record = cache.record(digest_of(["build", os.path.abspath(project.manifest)]))
        reasons = explain(record, tasks, tools.identity, executor.ran)
    if settings.cache and executor.stored:
        with suppress(OSError):
            cache.prune(cache.limit, keep_tools=True)
    report.raise_failures(project, tools.system, results)

    outputs = [(task, outcome) for task, outcome in results if isinstance(outcome, Output)]
    messages = list(executor.messages)

    def tell(texts: Iterable[str]) -> None:
        for text in texts:
            messages.append(report.with_real_paths(project, tools.system, text))
            progress.message(messages[-1])

    tell(f"note: skipped module {name}, since none of its targets serves those asked for" for name in project.skipped)
    tell(
        f"note: skipped {unit.label}, since its target serves none of its module's"
        for unit in units
        if not unit.targets
    )
    tell(report.compiler_messages([output for _, output in outputs]))
    images, warnings = collect_images(project, outputs, scanner)
    tell(warnings)
    tell(check_budgets(project, images))
    frames = {output.image.sha256: output.frame for _, output in outputs}
    fresh = [task for task, output in outputs if executor.ran and output.image.kernels]
    compiled = sum(task.job.key(tools.identity) in executor.ran for task in fresh)
    return Built(project, images, frames, compiled, messages, reasons, scanner)


def _check_output(package: Path, project: Project) -> None:
    if not package.exists():
        return
    if not package.is_file():
        raise BuildError(f"{package} is not a file; name one, such as {package / project.name}.cudaaot")
    inputs = [str(project.manifest), *(source.path for module in project.modules for source in module.sources)]
    if any(package.samefile(path) for path in inputs):
        raise BuildError(f"{package} is an input of this build, and will not be overwritten")
