"""Getting each job's output: from the cache, or else by running it."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cudaaot.builder.cache import Cache
from cudaaot.builder.job import Outcome, Output
from cudaaot.builder.plan import Task
from cudaaot.builder.progress import Progress
from cudaaot.builder.scanner import Scanner
from cudaaot.builder.settings import Settings
from cudaaot.builder.tools import Tools

if TYPE_CHECKING:
    from cudaaot.builder.pool import Pool


class AssemblerUnavailable(Exception):
    """nvPTXCompiler could not be linked, which shows only once there is a job to run."""


class Executor:
    """Owns the workers of one build."""

    def __init__(
        self, tools: Tools, scanner: Scanner, cache: Cache | None, progress: Progress, settings: Settings
    ) -> None:
        self._tools, self._scanner, self._cache, self._progress = tools, scanner, cache, progress
        self._settings = settings
        self._pool: Pool | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._present: dict[str, str | None] = {}
        self._cache_failed = False
        self.ran: set[str] = set()  # the keys of the jobs that were not in a cache

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        """The outcome of each task. Tasks with equal jobs share one."""
        keys = [task.job.key(self._tools.identity) for task in tasks]
        wanted = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._outcomes}
        for key in wanted:
            if output := self._usable(self._cache and self._cache.get(key)):
                self._outcomes[key] = output
        if missing := {key: task.job for key, task in wanted.items() if key not in self._outcomes}:
            pool = self._started_pool()
            self._progress.planned(len(missing))
            for key, outcome in pool.run(missing, self._scanner.content):
                self._outcomes[key] = outcome
                self.ran.add(key)
                if isinstance(outcome, Output):
                    self._store(key, outcome.to_bytes())
                self._progress.finished(wanted[key].label, failed=not isinstance(outcome, Output))
        return [self._outcomes[key] for key in keys]

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _started_pool(self) -> "Pool":
        from cudaaot.builder.machine import default_jobs
        from cudaaot.builder.pool import Pool

        if self._pool is None:
            if not self._tools.ready():
                raise AssemblerUnavailable
            self._pool = Pool(self._tools, self._settings.jobs or default_jobs(), self._settings.timeout)
        return self._pool

    def _usable(self, entry: bytes | None) -> Output | None:
        """A cache entry's output, unless something that its key could not cover has changed."""
        if entry is None:
            return None
        output = Output.from_bytes(entry)
        return output if all(self._state_of(name) == state for name, state in output.relies_on.items()) else None

    def _state_of(self, name: str) -> str | None:
        if name not in self._present:
            if "/" not in name:
                self._present[name] = self._tools.optional_identity(name)
            else:
                paths = (
                    os.path.join(place.path, name.removeprefix(f"{place.name}/"))
                    for place in self._tools.system
                    if name.startswith(f"{place.name}/")
                )
                self._present[name] = self._scanner.digest(next(paths, name))
        return self._present[name]

    def _store(self, key: str, entry: bytes) -> None:
        if self._cache and not self._cache_failed:
            try:
                self._cache.put(key, entry)
            except OSError as error:
                self._cache_failed = True
                self._progress.message(f"warning: cannot write to the cache in {self._cache.folder}: {error.strerror}")
