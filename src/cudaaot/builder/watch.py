"""Building again whenever the inputs change.

The file system's events only say when to look. Each look plans the build afresh, and compares that plan with the last
one built. So whatever changes a build is noticed, also if it came during the last, and nothing else starts one.
"""

import gc
import os
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NamedTuple

from cudaaot.errors import BuildError, Error
from .build import BuildResult, PathLike, build_plan
from .file_events import Watched, when_to_look
from .inputs.scanner import Scanner
from .inputs.tool_states import ToolStates
from .job import States, digest_of
from .manifest.project import Project
from .plan import Plan, planned
from .runners.pool import WorkerPool
from .runners.runner import AssemblerUnavailable, families
from .runners.workers import MAX_LASTING_HEADERS, Workers
from .settings import Progress, Settings


class Rebuild(NamedTuple):
    started: float  # by time.monotonic
    run: Callable[[Progress], BuildResult]  # it raises what a single build would


class Watch:
    """Owns the workers, which stay warm from one build to the next."""

    def __init__(
        self,
        manifest: PathLike,
        load: Callable[[], Project],
        output: PathLike | None,
        depfile: PathLike | None,
        settings: Settings,
    ) -> None:
        self._manifest, self._load, self._output, self._depfile = os.path.abspath(manifest), load, output, depfile
        self._settings = settings._replace(prune=False)
        self._workers = Workers(settings, lasting=True)
        self._is_first = True
        self._warming: WorkerPool | None = None
        self._built: str | None = None  # the digest of the last build's plan, or why there was none
        self._digests: dict[str, str | None] = {}  # of the files that it read or missed, by path
        self._relies_on: States | None = None  # that build's; None if it failed
        self._used: list[str] = []  # the paths of the headers that it relies on
        self._changed: dict[str, str | None] = {}  # those that it found in another state than they had after it
        self._watched = Watched.of([self._manifest], [self._manifest])

    def rebuilds(self) -> Generator[Rebuild, None, None]:
        """The first build, and then one for each change, without end. Run each before asking for the next."""
        with closing(self._workers):
            while True:
                watched = self._watched
                with closing(when_to_look(watched, at_once=self._built is None)) as moments:
                    for was_saved in moments:
                        has_built = yield from self._look(was_saved, moments.close)
                        gc.collect()  # a plan holds the sources' text, in cycles
                        if has_built or self._watched != watched:
                            break

    def _look(self, was_saved: bool, stop_events: Callable[[], None]) -> Generator[Rebuild, None, bool]:
        """Yield a build if one is due, and return whether one was."""
        started = time.monotonic()
        with ExitStack() as cleanup:
            try:
                plan = cleanup.enter_context(planned(self._load(), self._settings))
            except (Error, OSError) as error:
                self._watched = self._watched._replace(any_file=True)  # the fault may be in one that no build has read
                is_due, self._built = was_saved or self._built != str(error), str(error)
                if is_due:
                    yield Rebuild(started, partial(_fail, error))
                return is_due
            digest = _digest_of_plan(plan)
            if is_due := was_saved or digest != self._built or self._digests != _digests(plan.scanner, self._digests):
                stop_events()  # the build's own files would raise some
                self._built = digest
                yield Rebuild(started, partial(self._build, plan))
                self._remember(plan)
            elif self._warming:
                with suppress(Error, OSError):
                    self._warming.collect(0)  # which starts its next jobs
            files = [str(plan.project.manifest), *self._digests, *plan.scanner.read, *plan.scanner.missed]
            self._watched = Watched.of(files, plan.project.searched)
            return is_due

    def _build(self, plan: Plan, progress: Progress) -> BuildResult:
        if self._warming:
            self._warming.cancel()
        self._warming = self._relies_on = None
        result, self._relies_on = build_plan(plan, self._output, self._depfile, progress, self._workers)
        if self._is_first and not result.compiled and not self._settings.scheduler:
            self._start_warming(plan)
        self._is_first = False
        return result

    def _start_warming(self, plan: Plan) -> None:
        """Precompile the headers of the source that was saved last, by compiling it again for nothing."""
        with suppress(Error, OSError, AssemblerUnavailable):
            saved = {source: os.stat(source.path).st_mtime for unit in plan.units for source in unit.sources}
            latest = max(saved, key=saved.__getitem__)
            jobs = {str(at): job for at, (unit, job) in enumerate(plan.tasks) if latest in unit.sources}
            keys = [keys[0] for family, keys in families(jobs, plan.scanner.content).items() if family not in jobs]
            if jobs := {key: jobs[key] for key in keys[:MAX_LASTING_HEADERS]}:
                self._warming = WorkerPool(plan.tools, self._settings, plan.scanner.content, self._workers)
                self._warming.prepare(jobs)
                self._warming.add(jobs)

    def _remember(self, plan: Plan) -> None:
        """Note the files that only running the jobs has shown to be inputs, such as the host's headers."""
        states, scanner = ToolStates(plan.tools, plan.scanner), plan.scanner
        if self._relies_on is None:  # a failed job does not say what it read, so those of earlier builds stay
            used = {path: self._digests.get(path) for path in self._used}
        else:
            used = {states.path_of(name): digest for name, digest in self._relies_on.items() if "/" in name}
        self._used, self._digests = list(used), _digests(scanner, [*used, *scanner.read, *scanner.missed])
        # A header that changed during the compile needs another build. One dated in the future always seems to have.
        changed = {path: now for path, now in self._digests.items() if used.get(path, now) != now}
        if changed and changed != self._changed and self._relies_on:
            self._built = ""
        self._changed = changed
        if self._settings.cache:
            with suppress(OSError):
                plan.cache.prune(self._settings.cache_size, keep_tools=True)


def _fail(error: Exception, progress: Progress) -> BuildResult:
    raise error


def _digest_of_plan(plan: Plan) -> str:
    trees = [(tree.digest, tree.host_probes) for tree in plan.scanner.trees.values()]
    libraries = {unit.module.name: unit.libraries for unit in plan.units}
    project = plan.project._replace(searched=())  # which the package's own folder may join
    return digest_of([repr(project), plan.tools.identity, plan.tools.system, trees, libraries])


def _digests(scanner: Scanner, paths: Iterable[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for path in paths:
        with suppress(BuildError):  # such as a library over the limit, which the plan's digest covers
            found[path] = scanner.digest(path)
    return found
