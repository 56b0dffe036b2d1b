"""This machine's worker processes, and the precompiled headers that each has. `--watch` keeps them between builds."""

from dataclasses import dataclass

from ..inputs.pch_family import Family
from ..inputs.tools import Tools
from ..settings import Settings
from .cores import default_jobs
from .process import WorkerProcess

MAX_LASTING_HEADERS = 8  # shared among the workers, though each may keep two


@dataclass
class Timing:
    """How long a family's jobs took in one worker, in seconds."""

    making: float | None = None  # the job that made the precompiled header
    using: float | None = None  # the last that used it


class Worker:
    def __init__(self, process: WorkerProcess) -> None:
        self.process = process
        self._pid: int | None = None
        self._headers: dict[Family, Timing] = {}

    @property
    def headers(self) -> dict[Family, Timing]:
        """What the process was asked to precompile, with the last used last. It decides itself what it can reuse."""
        if self._pid != self.process.pid:
            self._pid, self._headers = self.process.pid, {}
        return self._headers


class Workers:
    """A process starts when there is a job for it, and stays until `close`."""

    def __init__(self, settings: Settings, *, lasting: bool = False) -> None:
        self.lasting = lasting  # whether later builds will use them
        self.size, self._timeout = settings.jobs or default_jobs(), settings.timeout
        self.capacity = max(2, MAX_LASTING_HEADERS // self.size) if lasting else 1  # precompiled headers in each
        self._tools: Tools | None = None
        self._workers: list[Worker] = []

    def start_build(self, tools: Tools) -> list[Worker]:
        if tools != self._tools:
            self.close()
            self._tools, self._workers = tools, [Worker(WorkerProcess(tools, self._timeout)) for _ in range(self.size)]
        for worker in self._workers:
            worker.process.start_build(self.capacity)
        return self._workers

    def start(self, count: int) -> None:
        """Have at least this many processes, as far as the limit allows."""
        for worker in sorted(self._workers, key=lambda worker: worker.process.pid is None)[:count]:
            worker.process.start()

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.close()
