"""Getting each job's outcome: from the local cache, else from the remote one, else by running it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from .inputs.tool_states import ToolStates
from .job import NEVER, Failure, Outcome, Output, Signatures
from .plan import Plan, Task
from .runners.runner import Runner, families
from .settings import NO_CACHE_DIR, NO_CACHE_REASON, Progress

if TYPE_CHECKING:
    from .cache.remote import RemoteCache
    from .runners.workers import Workers

_WAIT_S = 1.0
_WAIT_BESIDE_LOOKUPS_S = 0.05


class Executor:
    """Owns one build's runner and remote cache. Each is imported and opened only when a job needs it."""

    def __init__(self, plan: Plan, progress: Progress, workers: "Workers | None" = None) -> None:
        self._plan, self._settings, self._progress = plan, plan.settings, progress
        self._states = ToolStates(plan.tools, plan.scanner)
        self._workers = workers
        self._runner: Runner | None = None
        self._remote: RemoteCache | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._can_store = plan.settings.cache
        self._interrupted = False  # by an error or by Ctrl-C, after which uploads are not waited for
        self.ran: set[str] = set()  # the keys of the jobs that were not in a cache
        self.stored = False  # whether the local cache has grown
        self.messages: list[str] = []

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        """The outcome of each task. Tasks with equal jobs share one."""
        keys = [task.job.key(self._plan.tools.identity) for task in tasks]
        wanted = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._outcomes}
        for key, task in wanted.items() if self._settings.cache else ():
            self._accept(key, task, self._plan.cache.get(key))
        if missing := {key: task for key, task in wanted.items() if key not in self._outcomes}:
            self._interrupted = True
            remote = self._open_remote()
            if remote and len(missing) == len(wanted) >= remote.MIN_BUNDLE_ENTRIES:
                self._fetch_or_run_as_bundle(missing, remote)
            else:
                self._fetch_or_run(missing, remote)
            self._interrupted = False
        return [self._outcomes[key] for key in keys]

    def relied_on(self) -> dict[str, str | None]:
        """All that the results so far rely on."""
        states: dict[str, str | None] = {}
        for outcome in self._outcomes.values():
            for name, state in () if isinstance(outcome, Failure) else outcome.relies_on.items():
                # Two states of one input mean that it changed during the build.
                states[name] = state if states.get(name, state) == state else NEVER
        return states

    def has_failures(self) -> bool:
        return any(isinstance(outcome, Failure) for outcome in self._outcomes.values())

    def close(self) -> None:
        try:
            if self._runner:
                self._runner.close()
            if self._remote and not self._interrupted:
                self._remote.finish_uploads()
        finally:
            if self._remote:
                self._remote.close()

    def _fetch_or_run_as_bundle(self, tasks: Mapping[str, Task], remote: "RemoteCache") -> None:
        """Fetch the remote bundle for these jobs. If there is none, upload one after they have run."""
        bundle = remote.fetch_bundle(tasks)
        self._fetch_or_run(self._misses(tasks, bundle) if bundle else tasks, remote)
        if not bundle:
            outcomes = {key: self._outcomes[key] for key in tasks}
            remote.upload_bundle({key: b"" if isinstance(o, Failure) else o.to_bytes() for key, o in outcomes.items()})

    def _fetch_or_run(self, tasks: Mapping[str, Task], remote: "RemoteCache | None") -> None:
        """Start each job as soon as the remote cache turns out to lack it, while the other lookups go on."""
        jobs = {key: task.job for key, task in tasks.items()}
        if remote:
            remote.look_up(key for family in families(jobs, self._plan.scanner.content).values() for key in family)
        runner: Runner | None = None
        running = 0
        misses = {} if remote else tasks
        while misses or running or (remote and remote.pending):
            if misses:
                if runner is None:
                    runner = self._runner = self._runner or self._open_runner()
                    runner.prepare(jobs)
                self._progress.planned(len(misses))
                runner.add({key: jobs[key] for key in misses})
                running, misses = running + len(misses), {}
            if runner and running:
                seconds = _WAIT_BESIDE_LOOKUPS_S if remote and remote.pending else _WAIT_S
                for key, outcome in runner.collect(seconds).items():
                    self._finish(key, tasks[key], outcome)
                    running -= 1
            if remote and remote.pending:
                misses = self._misses(tasks, remote.collect(0 if running else _WAIT_S))

    def _misses(self, tasks: Mapping[str, Task], entries: Mapping[str, bytes | None]) -> dict[str, Task]:
        """Copy the remote cache's usable entries to the local one, and return the tasks of the others."""
        for key, entry in entries.items():
            if entry and self._accept(key, tasks[key], entry):
                self._store(key, entry)
        return {key: tasks[key] for key in entries if key not in self._outcomes}

    def _accept(self, key: str, task: Task, entry: bytes | None) -> bool:
        """Take a cache entry as the task's outcome, unless an input that its key lacks has changed."""
        if entry:
            result = (Output if task.job.product == "image" else Signatures).from_bytes(entry)
            if not self._states.differing(result.relies_on.items()):
                self._outcomes[key] = result
        return key in self._outcomes

    def _finish(self, key: str, task: Task, outcome: Outcome) -> None:
        self._outcomes[key] = outcome
        self.ran.add(key)
        if not isinstance(outcome, Failure):
            entry = outcome.to_bytes()
            self._store(key, entry)
            if self._remote:
                self._remote.upload(key, entry)
        self._progress.finished(task.label, failed=isinstance(outcome, Failure))

    def _open_remote(self) -> "RemoteCache | None":
        if self._remote is None and (url := self._settings.remote_cache):
            from .cache.remote import RemoteCache

            self._remote = RemoteCache(url, self._settings.remote_cache_read_only, self._report)
        return self._remote

    def _open_runner(self) -> Runner:
        if self._settings.scheduler:
            from .runners.cluster import Cluster

            return Cluster(self._states, self._settings, self._plan.scanner.content, self._report)
        from .runners.pool import WorkerPool

        return WorkerPool(self._plan.tools, self._settings, self._plan.scanner.content, self._workers)

    def _store(self, key: str, entry: bytes) -> None:
        if self._can_store:
            try:
                self._plan.cache.put(key, entry)
                self.stored = True
            except OSError as error:
                self._can_store = False
                folder = self._plan.cache.folder
                problem = f"cannot write to the cache in {folder}: {error.strerror}"
                self._report(f"warning: {NO_CACHE_REASON if folder == NO_CACHE_DIR else problem}")

    def _report(self, text: str) -> None:
        if text not in self.messages:
            self.messages.append(text)
            self._progress.message(text)
