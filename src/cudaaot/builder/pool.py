"""Running jobs on this machine's cores."""

import selectors
import time
from collections import deque
from collections.abc import Iterator, Mapping

from cudaaot.builder import precompiled
from cudaaot.builder.job import Job, Outcome
from cudaaot.builder.tools import Tools
from cudaaot.builder.worker import Contents, Worker

# Making a precompiled header costs about one more compile, so it pays from the third job on.
_FEWEST_TO_PRECOMPILE = 3


def cost(job: Job) -> int:
    """A guess at how long a job takes, good only for putting the long ones first."""
    return (len(job.tree.system) + len(job.tree.files) + 10 * len(job.kernels)) * (2 if job.product == "image" else 1)


class Pool:
    """Workers start when there is a job for them, and stay for the next call of `run`."""

    def __init__(self, tools: Tools, size: int, timeout: float) -> None:
        self._workers = [Worker(tools, timeout) for _ in range(size)]

    def run(self, jobs: Mapping[str, Job], contents: Contents) -> Iterator[tuple[str, Outcome]]:
        """Yield each job's key and outcome as it ends."""
        families: dict[object, deque[str]] = {}
        for key in sorted(jobs, key=lambda key: -cost(jobs[key])):
            families.setdefault(precompiled.family(jobs[key]) or key, deque()).append(key)
        unclaimed = deque(families.values())
        claims: dict[Worker, deque[str]] = {}  # a worker stays with one family, whose precompiled header it has
        precompiling: dict[Worker, bool] = {}

        def start_next(worker: Worker) -> None:
            if not claims.get(worker):
                claims[worker] = unclaimed.popleft() if unclaimed else _half_of(max(claims.values(), key=len))
                precompiling[worker] = len(claims[worker]) >= _FEWEST_TO_PRECOMPILE
            if claims[worker]:
                key = claims[worker].popleft()
                worker.send(jobs[key], contents, precompiling[worker])
                busy.register(worker, selectors.EVENT_READ, (worker, key))

        with selectors.DefaultSelector() as busy:
            for worker in self._workers[: len(jobs)]:
                start_next(worker)
            while running := [entry.data for entry in busy.get_map().values()]:
                wait = min(worker.deadline for worker, _ in running) - time.monotonic()
                ended = [entry.data for entry, _ in busy.select(min(max(0, wait), 3600))]
                for worker, key in running:
                    if (worker, key) in ended or worker.deadline <= time.monotonic():
                        busy.unregister(worker)
                        outcome = worker.receive()
                        start_next(worker)
                        yield key, outcome

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def _half_of(queue: deque[str]) -> deque[str]:
    return deque(queue.pop() for _ in range((len(queue) + 1) // 2))
