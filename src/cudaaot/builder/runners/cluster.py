"""Running jobs on the workers of a Dask scheduler, which share no files with this machine."""

import itertools
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from cudaaot.errors import BuildError
from cudaaot.image import joined
from ..cache.fsspec_store import without_secrets
from ..cache.remote import drain
from ..inputs.tool_states import ToolStates
from ..job import NEVER, Failure, Job, Outcome
from ..settings import Settings
from .cluster_worker import Batch, InputFiles, Reply
from .pool import WorkerPool
from .runner import MIN_JOBS_FOR_PCH, Jobs, ReadContent, families

try:
    import dask
    from distributed import Client, KilledWorker
except ImportError:
    raise BuildError("a build on a cluster needs Dask; install it with: pip install distributed") from None

CONNECT_S = 10.0
_POLL_WORKERS_S = 2.0
_MAX_BATCH = 8

# A task is an expression and not a pickled function. So the scheduler needs no cudaaot, and a worker with
# another cudaaot or another Python can still say what it has.
_RUN = "__import__('pkgutil').resolve_name('cudaaot.builder.runners.cluster_worker:run')"
_TASK = partial(eval, f"{_RUN}(*arguments)", None)


class Cluster:
    """A `Runner`. Dask places the jobs, and runs those of a lost worker again."""

    def __init__(
        self, states: ToolStates, settings: Settings, contents: ReadContent, report: Callable[[str], None]
    ) -> None:
        address = settings.scheduler or ""
        self._name = f"the Dask scheduler at {without_secrets(address)}"
        self._states, self._timeout, self._contents, self._report = states, settings.timeout, contents, report
        self._local_pool = WorkerPool(states.tools, settings, contents)
        self._build = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._inputs: list[Any] = []
        self._sent: set[str] = set()  # digests of trees and files
        self._batches: dict[Any, Jobs] = {}  # by future
        self._ended: SimpleQueue[Any] = SimpleQueue()
        self._refused: dict[str, str] = {}  # the name and the reason, by address
        self._workers: dict[str, int] = {}  # the threads of those not refused, by address
        self._running_here = 0
        self._client = self._connect(address)
        self._last_poll = self._last_had_workers = time.monotonic()

    def prepare(self, jobs: Jobs) -> None:
        """Send the files that these jobs read."""
        trees = {job.tree.digest: job.tree for job in jobs.values() if job.tree.digest not in self._sent}
        files = (*(tree.files for tree in trees.values()), *(job.libraries for job in jobs.values()))
        digests = {digest for pairs in files for _, digest in pairs} - self._sent
        if not trees and not digests:
            return
        self._sent.update(trees, digests)
        inputs = InputFiles(trees, {digest: self._contents(digest) for digest in digests})
        # A task and not scattered data, which would be lost with the only worker that held it.
        with self._connection(), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            self._inputs.append(self._client.submit(tuple, inputs.pack(), key=self._key("files"), priority=1))
            self._poll_workers()

    def add(self, jobs: Jobs) -> None:
        with self._connection():
            self._submit(_batches(jobs, self._contents, len(self._batches), sum(self._workers.values())))

    def collect(self, seconds: float) -> dict[str, Outcome]:
        outcomes = self._local_pool.collect(0) if self._running_here else {}
        self._running_here -= len(outcomes)
        ended = drain(self._ended, 0 if outcomes else seconds)
        if ended:
            self._last_had_workers = time.monotonic()
        again, errors = [], []
        for future, result in zip(ended, self._results(ended), strict=True):
            jobs = self._batches.pop(future)
            if isinstance(result, KilledWorker):
                outcomes.update({key: _lost(job) for key, job in jobs.items()})
            elif isinstance(result, Exception):
                errors.append(result)
                again.append(jobs)
            elif reply := self._checked_reply(*result):
                outcomes.update(self._trusted_outcomes(jobs, reply))
            else:
                again.append(jobs)
        with self._connection():
            if errors:
                self._refuse_workers_without_cudaaot(errors)
            if again or (not ended and time.monotonic() - self._last_poll > _POLL_WORKERS_S):
                self._poll_workers()
            self._submit(again)
        return outcomes

    def close(self) -> None:
        """The scheduler then drops this build's files, and the jobs that have not started."""
        self._local_pool.close()
        with suppress(OSError):
            self._client.close(timeout=CONNECT_S)

    def _connect(self, address: str) -> Any:
        # Made in two steps to close it after a failure, or its finalizer would hang when Python exits.
        client = Client.__new__(Client)
        try:
            # Dask warns of every package whose version differs, and only its own can matter here.
            with warnings.catch_warnings(record=True) as caught:
                client.__init__(address, timeout=CONNECT_S, set_as_default=False, name="cudaaot")
        except BaseException as error:
            with suppress(Exception):
                client.close(timeout=1)
            if not isinstance(error, Exception):
                raise
            reason = str(error.__cause__ or error).replace(address, without_secrets(address))
            raise BuildError(f"cannot connect to {self._name}: {reason}") from None
        if any("| distributed" in str(warning.message) for warning in caught):
            self._report(
                f"warning: {self._name}, its workers and this machine do not all have the same version of Dask"
            )
        return client

    @contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise BuildError(f"lost the connection to {self._name}; what was compiled is in the cache") from None
            raise

    def _key(self, kind: str) -> tuple[str, int]:
        # Dask holds back the tasks of one large group until a worker is free, and then keeps to their order.
        return f"cudaaot-{kind}-{self._build}", next(self._numbers)

    def _submit(self, batches: list[Jobs]) -> None:
        if not batches:
            return
        identity = self._states.tools.identity
        calls = [{"arguments": [self._build, identity, self._packed(jobs), self._inputs]} for jobs in batches]
        # Only a preference, so that later workers get jobs too. A refused one returns its jobs unrun.
        preferred = {"workers": list(self._workers), "allow_other_workers": True} if self._refused else {}
        keys = [self._key("compile") for _ in batches]
        futures = self._client.map(_TASK, calls, key=keys, pure=False, fifo_timeout="0 ms", **preferred)
        for future, jobs in zip(futures, batches, strict=True):
            self._batches[future] = jobs
            future.add_done_callback(self._ended.put)

    def _packed(self, jobs: Jobs) -> bytes:
        bare = [job.without_files() for job in jobs.values()]
        return pickle.dumps(Batch(bare, self._timeout, len(jobs) >= MIN_JOBS_FOR_PCH))

    def _results(self, futures: list[Any]) -> list[Any]:
        """What each task returned or raised."""
        with suppress(Exception):
            return list(self._client.gather(futures)) if futures else []
        return [_result(future) for future in futures]

    def _checked_reply(self, address: str, name: str, mismatch: str | None, pickled: bytes) -> Reply | None:
        """A task's reply, or None if its worker is refused."""
        if mismatch is None:
            reply: Reply = pickle.loads(pickled)
            used = (pair for each in reply.outcomes if not isinstance(each, Failure) for pair in each.relies_on.items())
            other = self._states.differing(pair for pair in used if pair[1] != NEVER)
            if other is None:
                return reply
            mismatch = f"its {'nvcc or host compiler' if other == 'nvcc' else other} is not the same as this machine's"
        self._refuse(address, name, mismatch)
        return None

    def _trusted_outcomes(self, jobs: Jobs, reply: Reply) -> dict[str, Outcome]:
        """A worker with another nvcc or linker may run jobs that use neither. Those that fail there run again here."""
        outcomes = dict(zip(jobs, reply.outcomes, strict=True))
        failed = {key: jobs[key] for key, outcome in outcomes.items() if isinstance(outcome, Failure)}
        if not failed or not self._states.differing(reply.optional_tools.items()):
            return outcomes
        self._report("note: jobs that failed on a worker with another nvcc or linker ran on this machine")
        self._local_pool.prepare(failed)
        self._local_pool.add(failed)
        self._running_here += len(failed)
        return {key: outcome for key, outcome in outcomes.items() if key not in failed}

    def _refuse_workers_without_cudaaot(self, errors: list[Exception]) -> None:
        """Nothing else should make a task raise. Dask does not say where one did, so every worker is asked."""
        answers = self._client.run(eval, f"bool({_RUN})", on_error="return")
        lacking = {address: answer for address, answer in answers.items() if isinstance(answer, ImportError)}
        workers = self._client.sync(self._client.scheduler.identity)["workers"]
        for address, answer in lacking.items():
            name = str(workers.get(address, {}).get("name", address))
            self._refuse(address, name, f"it cannot import cudaaot, or has another version of it ({answer})")
        for error in errors:
            if not (lacking and isinstance(error, ImportError)):
                raise BuildError(f"a task on {self._name} failed: {type(error).__name__}: {error}")

    def _refuse(self, address: str, name: str, reason: str) -> None:
        if address not in self._refused:
            self._refused[address] = f"{address if name == address else f'{name} at {address}'}: {reason}"
            self._report(f"warning: refused the Dask worker {self._refused[address]}")

    def _poll_workers(self) -> None:
        """List the workers, and fail the build if none can run its jobs."""
        self._last_poll = now = time.monotonic()
        threads = self._client.nthreads()
        self._workers = {address: count for address, count in threads.items() if address not in self._refused}
        if self._workers:
            self._last_had_workers = now
        elif threads:
            reasons = "".join(f"\n{self._refused[address]}" for address in threads)
            raise BuildError(f"every worker of {self._name} was refused; install what this machine has{reasons}")
        elif now - self._last_had_workers > self._timeout:
            raise BuildError(f"{self._name} had no worker for {self._timeout:g} s; start one, or raise --timeout")
        else:
            self._report(f"note: waiting for a worker to join {self._name}")


def _lost(job: Job) -> Failure:
    problem = "every Dask worker that ran it was lost, most likely for lack of memory"
    return Failure((f"{joined(job.sources)}: error: {problem}",))


def _result(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        return error


def _batches(jobs: Jobs, contents: ReadContent, backlog: int, threads: int) -> list[Jobs]:
    """Longest first. Jobs go singly, or together where that saves precompiling and leaves no thread idle."""
    # With no workers yet, batches stay small, since many may come.
    share = (backlog + len(jobs)) // threads if threads else MIN_JOBS_FOR_PCH
    size = 1 if share < MIN_JOBS_FOR_PCH else min(max(share // 2, MIN_JOBS_FOR_PCH), _MAX_BATCH)
    batches: list[Jobs] = []
    for keys in families(jobs, contents).values():
        count = max(1, len(keys) // size) if len(keys) >= MIN_JOBS_FOR_PCH else len(keys)
        batches += [{key: jobs[key] for key in keys[start::count]} for start in range(count)]
    return batches
