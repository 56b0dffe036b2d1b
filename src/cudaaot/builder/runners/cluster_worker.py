"""What runs on a Dask worker: a check that its tools are the client's, then the jobs, each in a compiler process."""

import pickle
import signal
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from cudaaot.binary import zstd
from cudaaot.errors import Error
from ..cache.local import Cache
from ..cache.stat_memo import StatMemo
from ..inputs.scanner import Scanner
from ..inputs.tool_states import ToolStates
from ..inputs.tools import Tools, find_tools
from ..job import Failure, Job, Outcome, Tree
from ..settings import resolve_settings
from .process import WorkerProcess

_BUILDS_AT_ONCE = 8

_preparing = threading.Lock()
_thread = threading.local()


class InputFiles(NamedTuple):
    """Trees and files by their digests. They are sent to a worker once, for all the jobs that name them."""

    trees: dict[str, Tree]
    contents: dict[str, bytes]

    def pack(self) -> tuple[int, bytes]:
        data = pickle.dumps(self)
        return len(data), zstd.compress(data, zstd.FASTEST)


class Batch(NamedTuple):
    """Jobs for one worker to run in a row. Their trees come in `InputFiles`."""

    jobs: list[Job]
    timeout: float
    precompile: bool


class Reply(NamedTuple):
    outcomes: list[Outcome]
    optional_tools: dict[str, str | None]  # the identities of nvcc and the linker


class _Mismatch(Exception):
    """This worker could give other output than the client would."""


def run(
    build: str, identity: Mapping[str, str], batch: bytes, inputs: Sequence[tuple[int, bytes]]
) -> tuple[str, str, str | None, bytes]:
    """This worker's address and name, then either how its tools differ or its pickled `Reply`.

    Clients of other versions call this too, so keep its arguments and its result plain and unchanged.
    Nothing is unpickled before the versions are known to be equal.
    """
    from distributed import get_worker

    worker = get_worker()
    try:
        with _preparing:
            states = _tool_states(build, tuple(identity.items()))
            unpacked = [_unpacked(states, *files) for files in inputs]
    except (_Mismatch, Error) as reason:
        return worker.address, str(worker.name), str(reason), b""
    return worker.address, str(worker.name), None, pickle.dumps(_run_batch(pickle.loads(batch), unpacked, states))


def _run_batch(batch: Batch, inputs: list[InputFiles], states: ToolStates) -> Reply:
    from distributed import Reschedule

    def content(digest: str) -> bytes:
        return next(files.contents[digest] for files in inputs if digest in files.contents)

    worker = _this_threads_worker(states.tools, batch.timeout)
    worker.start_build()
    outcomes = []
    for job in batch.jobs:
        tree = next(files.trees[job.tree.digest] for files in inputs if job.tree.digest in files.trees)
        outcome = worker.run(job._replace(tree=tree), content, batch.precompile)
        # A batch system ends a worker by signalling all its processes, and the compiler may die first.
        if isinstance(outcome, Failure) and worker.exit_status == -signal.SIGTERM:
            raise Reschedule
        outcomes.append(outcome)
    return Reply(outcomes, {part: states.state_of(part) for part in ("nvcc", "nvjitlink")})


@lru_cache(_BUILDS_AT_ONCE)
def _tool_states(build: str, wanted: Iterable[tuple[str, str]]) -> ToolStates:
    """Found again for each `build`, since a worker can outlive an upgrade."""
    identity = dict(wanted)
    memo = StatMemo()
    tools = find_tools(Cache(resolve_settings().cache_dir), memo)
    if identity.get("assembler", "").startswith("ptxas") or not tools.ready():
        tools = tools.with_ptxas()
    for part, own in tools.identity.items():
        if identity.get(part) != own:
            raise _Mismatch(f"its {part} is {own}, and this machine's is {identity.get(part)}")
    return ToolStates(tools, Scanner(memo, tools.system))


@lru_cache(_BUILDS_AT_ONCE)
def _unpacked(states: ToolStates, size: int, frame: bytes) -> InputFiles:
    files: InputFiles = pickle.loads(zstd.decompress(frame, size))
    if header := states.differing({header for tree in files.trees.values() for header in tree.system}):
        how = "is not the same as this machine's" if states.state_of(header) else "is missing"
        raise _Mismatch(f"its header {header} {how}")
    return files


def _this_threads_worker(tools: Tools, timeout: float) -> WorkerProcess:
    if getattr(_thread, "made_for", None) != (tools, timeout):
        if hasattr(_thread, "worker"):
            _thread.worker.close()
        _thread.worker, _thread.made_for = WorkerProcess(tools, timeout), (tools, timeout)
    worker: WorkerProcess = _thread.worker
    return worker
