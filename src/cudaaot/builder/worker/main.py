"""The worker process. Compilers crash, leak and serialise their threads, so they run here and nowhere else."""

import os
import pickle
import resource
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cudaaot.errors import Error
from ..job import Failure, Job, Outcome, Output
from . import pch
from .frontend import JobFailed
from .image import build_image
from .stage import Stage


def serve(folder: str, parent_pipe: int) -> None:
    """Answer each request on standard input with an outcome on standard output.

    A request has None for each file that the last had too. A build's first says how many precompiled headers to keep.
    """
    scratch = Path(folder)
    threading.Thread(target=_exit_with_parent, args=(scratch, parent_pipe), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a compiler that prints must not garble a reply
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, lose a job and not the build
    stage = Stage(scratch, pickle.load(sys.stdin.buffer))
    contents: dict[str, bytes] = {}
    with suppress(EOFError, BrokenPipeError):
        while True:
            job, files, precompile, capacity = pickle.load(sys.stdin.buffer)
            contents = {digest: contents[digest] if data is None else data for digest, data in files.items()}
            if capacity:
                pch.store.start_build(capacity)
            outcome = _run(job, contents, stage, precompile)
            pch.store.end_job(_messages(outcome))
            pickle.dump((outcome, _resident_bytes()), replies)
            replies.flush()
    threading.Event().wait()  # until _exit_with_parent has cleaned up


def _run(job: Job, contents: dict[str, bytes], stage: Stage, precompile: bool) -> Outcome:
    try:
        stage.enter(job, contents)
        if job.product == "image":
            return build_image(job, stage, precompile, [(name, contents[digest]) for name, digest in job.libraries])
        if job.product == "constants":
            from .asking import evaluate_constants

            return evaluate_constants(job, stage, precompile)
        from .signatures import read_signatures  # pyelftools is slow to import

        return read_signatures(job, stage, precompile)
    except JobFailed as failed:
        return failed.failure
    except (Error, OSError, MemoryError, RecursionError) as error:
        return Failure((f"{job.sources[0]}: error: {error or type(error).__name__}",))


def _messages(outcome: Outcome) -> tuple[str, ...]:
    if isinstance(outcome, Failure):
        return outcome.diagnostics
    return outcome.warnings if isinstance(outcome, Output) else ()


def _resident_bytes() -> int:
    """Not getrusage, whose peak a process inherits from the one that started it."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def _exit_with_parent(scratch: Path, parent_pipe: int) -> None:
    """The pipe closes when the build ends, however it ends. Then kill this process and its compilers."""
    os.read(parent_pipe, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
