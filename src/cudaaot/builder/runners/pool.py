"""Running jobs on this machine's cores, each where its headers are already precompiled if that is sooner."""

import math
import selectors
import time
from collections import deque
from typing import NamedTuple

from ..inputs.pch_family import Family
from ..inputs.tools import Tools
from ..job import Job, Outcome
from ..settings import Settings
from .runner import MIN_JOBS_FOR_PCH, AssemblerUnavailable, Jobs, ReadContent, families
from .workers import MAX_LASTING_HEADERS, Timing, Worker, Workers

_MAX_HEADERS_S = 4.0  # about the most that a job spends on precompiling


class _Running(NamedTuple):
    key: str
    started: float
    timing: Timing | None  # if it makes or uses a precompiled header


class WorkerPool:
    """A `Runner`. It ends its workers, unless they are lent to it."""

    def __init__(self, tools: Tools, settings: Settings, contents: ReadContent, lent: Workers | None = None) -> None:
        self._tools, self._contents, self._is_lent = tools, contents, lent is not None
        self._all = lent or Workers(settings)
        self._workers: list[Worker] = []
        self._queues: dict[Family | str, deque[str]] = {}
        self._families: set[Family] = set()
        self._waiting: dict[str, Job] = {}
        self._running: dict[Worker, _Running] = {}

    def prepare(self, jobs: Jobs) -> None:
        if not self._tools.ready():
            raise AssemblerUnavailable
        self._workers = self._workers or self._all.start_build(self._tools)

    def add(self, jobs: Jobs) -> None:
        self._waiting.update(jobs)
        self._all.start(len(self._waiting) + len(self._running))
        for family, keys in families(jobs, self._contents).items():
            self._queues.setdefault(family, deque()).extend(keys)
            if isinstance(family, Family):
                self._families.add(family)
        self._start_idle_workers()

    def collect(self, seconds: float) -> dict[str, Outcome]:
        with selectors.PollSelector() as busy:
            for worker in self._running:
                busy.register(worker.process, selectors.EVENT_READ)
                seconds = min(seconds, worker.process.deadline - time.monotonic())
            answered = {entry.fileobj for entry, _ in busy.select(seconds)}
        outcomes, now = {}, time.monotonic()
        for worker, (key, started, timing) in list(self._running.items()):
            if worker.process in answered or worker.process.deadline <= now:
                outcomes[key] = worker.process.receive()
                del self._running[worker]
                if timing and timing.making is None:
                    timing.making = now - started
                elif timing:
                    timing.using = now - started
        self._start_idle_workers()
        return outcomes

    def cancel(self) -> None:
        """As `close`, but lent workers whose jobs have ended by now are spared."""
        self._queues.clear()
        self.collect(0)
        self.close()

    def close(self) -> None:
        for worker in self._running:
            worker.process.close()
        if not self._is_lent:
            self._all.close()

    def _start_idle_workers(self) -> None:
        for worker in self._idle():
            if own := next((family for family in reversed(worker.headers) if family in self._queues), None):
                self._start(worker, own)
        for worker in self._idle():
            if family := self._without_worker() or self._worth_joining():
                self._start(worker, family)

    def _idle(self) -> list[Worker]:
        """Those whose process has started come first, and of these the ones with room for a precompiled header."""
        idle = (worker for worker in self._workers if worker not in self._running) if self._queues else ()
        return sorted(idle, key=lambda worker: (worker.process.pid is None, len(worker.headers)))

    def _holders(self, family: Family | str) -> list[Worker]:
        return [worker for worker in self._workers if family in worker.headers] if family in self._families else []

    def _without_worker(self) -> Family | str | None:
        return next((family for family in self._queues if not self._holders(family)), None)

    def _worth_joining(self) -> Family | str | None:
        """The longest queue that its workers would not finish before another had read the headers."""
        slow = (family for family in self._queues if not self._ends_soon(family))
        return max(slow, key=lambda family: len(self._queues[family]), default=None)

    def _ends_soon(self, family: Family | str) -> bool:
        assert isinstance(family, Family)
        timings = [worker.headers[family] for worker in self._holders(family) if self._uses_a_header(worker)]
        if not timings or (making := timings[0].making) is None:
            return False
        using = timings[0].using or max(making / 3, making - _MAX_HEADERS_S)
        return (math.ceil(len(self._queues[family]) / len(timings)) + 1) * using < making

    def _uses_a_header(self, worker: Worker) -> bool:
        running = self._running.get(worker)
        return bool(running and running.timing and running.timing.making)

    def _pays_to_precompile(self, family: Family) -> bool:
        if self._all.lasting and len(self._families) <= MAX_LASTING_HEADERS:
            return True
        holders = len(self._holders(family))
        of_family = (len(self._queues[family]) + holders) / (holders + 1)
        of_all = (len(self._waiting) + len(self._running)) / len(self._workers)
        return math.ceil(min(of_family, of_all)) >= MIN_JOBS_FOR_PCH  # the jobs that one more worker would get

    def _start(self, worker: Worker, family: Family | str) -> None:
        timing = None
        if isinstance(family, Family) and (family in worker.headers or self._pays_to_precompile(family)):
            timing = worker.headers.pop(family, Timing())
        key = self._queues[family].popleft()
        if not self._queues[family]:
            del self._queues[family]
        worker.process.send(self._waiting.pop(key), self._contents, timing is not None)
        self._running[worker] = _Running(key, time.monotonic(), timing)
        if timing and isinstance(family, Family):
            worker.headers[family] = timing
            if len(worker.headers) > self._all.capacity:
                del worker.headers[next(iter(worker.headers))]
