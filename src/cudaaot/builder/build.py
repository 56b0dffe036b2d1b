"""A whole build: manifest, plan, jobs, package."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from cudaaot.errors import BuildError, ManifestError, NoDeviceError, NoDriverError, ToolchainError
from cudaaot.files import replacing, sha256_of
from cudaaot.targets import Target
from .job import States
from .manifest.project import COMPILERS, Project
from .manifest.read import find_manifest, parse_targets, read_manifest
from .plan import Plan, planned
from .results.receipt import Receipt, read_receipt, write_receipt
from .settings import DEFAULT_TIMEOUT, Progress, Settings, resolve_settings

if TYPE_CHECKING:
    from .runners.workers import Workers

PathLike = str | os.PathLike[str]
Targets = str | int | Iterable[str | int] | None

_TRIAL_TIMEOUT = 120


@dataclass(frozen=True)
class BuildResult:
    package: Path
    compiled: int  # images that were compiled
    cached: int  # images that came from a cache
    skipped: tuple[str, ...]  # modules that serve none of the targets asked for
    messages: tuple[str, ...]  # warnings and notes, those of cached images too
    reasons: Mapping[str, str]  # why each job ran, by its name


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
    settings = resolve_settings(
        jobs=jobs,
        timeout=timeout,
        cache=cache,
        cache_dir=cache_dir,
        remote_cache=remote_cache,
        remote_cache_read_only=remote_cache_read_only,
        scheduler=scheduler,
    )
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
    with planned(project, settings) as plan:
        return build_plan(plan, output, depfile, progress)[0]


def build_plan(
    plan: Plan, output: PathLike | None, depfile: PathLike | None, progress: Progress, workers: "Workers | None" = None
) -> tuple[BuildResult, States]:
    """Returns also what the package relies on beyond its plan."""
    project = plan.project
    package = Path(output) if output else project.folder / "build" / f"{project.name}.cudaaot"
    _check_output(package, project, names_a_folder=os.fspath(output or "").endswith("/"))
    if receipt := read_receipt(plan, package) if plan.settings.cache else None:
        for message in receipt.messages:
            progress.message(message)
        result = BuildResult(package, 0, receipt.images, project.skipped, tuple(receipt.messages), {})
    else:
        result, receipt = _write(plan, package, progress, workers)
    with _writing():
        if depfile:
            from .results.depfile import write_depfile

            watched = [*plan.scanner.missed, *(os.path.join(folder, "*") for folder in project.searched)]
            write_depfile(Path(depfile), package, [str(project.manifest), *plan.scanner.read], watched)
        os.utime(package)  # Make must find it newer than its inputs, which may include its folder
    return result, receipt.relies_on if receipt else {}


def _write(
    plan: Plan, package: Path, progress: Progress, workers: "Workers | None"
) -> tuple[BuildResult, Receipt | None]:
    with nullcontext(workers) if workers else _started_workers(plan) as running:
        from .pipeline import run_plan  # a build with nothing to do never imports it

        built = run_plan(plan, progress, running)
    with _writing(), replacing(package) as file:
        built.write(file)
        sha256 = sha256_of(file)
    if plan.settings.cache and built.receipt:
        write_receipt(built.plan, package, sha256, built.receipt)
    cached = len(built.images) - built.compiled
    result = BuildResult(package, built.compiled, cached, plan.project.skipped, tuple(built.messages), built.reasons)
    return result, built.receipt


@contextmanager
def _started_workers(plan: Plan) -> Iterator["Workers"]:
    """Start a process for each image that no cache has, to load its code while this one loads the rest of its own."""
    from .runners.workers import Workers

    settings, tools = plan.settings, plan.tools
    with closing(Workers(settings)) as workers:
        if not (settings.remote_cache or settings.scheduler) and tools.has_linked_assembler():
            keys = (task.job.key(tools.identity) for task in plan.tasks)
            missing = list(islice((key for key in keys if not (settings.cache and plan.cache.has(key))), workers.size))
            if missing and tools.ready():
                workers.start_build(tools)
                workers.start(len(missing))
        yield workers


def kernel_names(project: Project) -> list[str] | None:
    """What a project builds, with no package written. None if it does not build."""
    from .pipeline import run_plan

    try:
        with planned(project, resolve_settings(timeout=_TRIAL_TIMEOUT)._replace(explain=False)) as plan:
            return [kernel.name for image in run_plan(plan, Progress()).images for kernel in image.kernels]
    except ManifestError:  # it compiles, but lacks a listed kernel or has none
        return []
    except (BuildError, ToolchainError):
        return None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(f"cannot write {error.filename}: {error.strerror}") from None


def resolve_targets(targets: Targets) -> list[Target]:
    """Targets from their spellings, with "native" for this machine's GPUs."""
    words = [] if targets is None else [targets] if isinstance(targets, str | int | float) else list(targets)
    if "native" in words:
        from cudaaot import driver

        try:
            words = [word for word in words if word != "native"] + list(driver.capabilities())
        except (NoDriverError, NoDeviceError) as error:
            error.args = (f'the target "native" needs a GPU; without one, name a target such as "sm_90"\n{error}',)
            raise
    return parse_targets(words)


def _check_output(package: Path, project: Project, names_a_folder: bool) -> None:
    if names_a_folder or (package.exists() and not package.is_file()):
        raise BuildError(f"{package} is not a file; name one, such as {package / project.name}.cudaaot")
    if not package.exists():
        return
    inputs = [str(project.manifest), *(source.path for module in project.modules for source in module.sources)]
    if any(package.samefile(path) for path in inputs):
        raise BuildError(f"{package} is an input of this build, and will not be overwritten")
