"""Starting a worker process, and exchanging jobs and outcomes with it."""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

import cudaaot
from cudaaot.image import joined
from ..inputs.tools import Tools
from ..job import Failure, Job, Outcome

ReadContent = Callable[[str], bytes]  # a file's content by its digest

# Not multiprocessing: that would import the user's main script again, or fork a process that uses a GPU.
# cudaaot is loaded from where the parent has it, whatever other copy the path would find.
_START = """
import sys
scratch, parent_pipe, home, *sys.path[:] = sys.argv[1:]
from importlib import machinery, util
spec = machinery.PathFinder.find_spec("cudaaot", [home])
sys.modules["cudaaot"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["cudaaot"])
from cudaaot.builder.worker.main import serve
serve(scratch, int(parent_pipe))
"""
_MAX_RESIDENT_BYTES = 3 << 29  # a worker that grew past this is replaced, since compilers do not give memory back


class WorkerProcess:
    """Runs one job at a time. After a crash or a timeout, the next job starts a new process."""

    def __init__(self, tools: Tools, timeout: float) -> None:
        self._tools, self._timeout = tools, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: set[str] = set()
        self.deadline = 0.0
        self.exit_status: int | None = None  # of the process, if the last job ended by its death

    def run(self, job: Job, contents: ReadContent, precompile: bool = False) -> Outcome:
        self.send(job, contents, precompile)
        return self.receive()

    def send(self, job: Job, contents: ReadContent, precompile: bool) -> None:
        if self._process is None:
            self._start()
        self._job, self.deadline, self.exit_status = job, time.monotonic() + self._timeout, None
        files = (*job.tree.files, *job.libraries)
        new = {digest: contents(digest) for _, digest in files if digest not in self._sent}
        self._sent.update(new)
        self._write((job, new, precompile))

    def fileno(self) -> int:
        """Readable once the job has ended."""
        assert self._process and self._process.stdout
        return self._process.stdout.fileno()

    def receive(self) -> Outcome:
        """Wait for the job, at most until its deadline."""
        assert self._process and self._process.stdout
        ended = select.poll()
        ended.register(self, select.POLLIN)
        if not ended.poll(min(max(0, self.deadline - time.monotonic()) * 1000, 2**31 - 1)):
            return self._fail(f"took longer than the limit of {self._timeout:g} s; raise it with --timeout")
        try:
            reply: tuple[Outcome, int] = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return self._fail(self._cause_of_death())
        outcome, resident_bytes = reply
        if resident_bytes > _MAX_RESIDENT_BYTES:
            self.close()
        return outcome

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), process:  # closes its pipes and waits
            os.close(self._parent_pipe)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _start(self) -> None:
        self._scratch = tempfile.mkdtemp(prefix="cudaaot-")
        self._sent.clear()
        read_end, self._parent_pipe = os.pipe()
        home = os.path.dirname(os.path.dirname(os.path.abspath(cudaaot.__file__)))
        # The script's folder goes last, where a file of the user's cannot stand in for a standard module.
        path = map(os.path.abspath, [*sys.path[1:], *sys.path[:1]])
        assembler = self._tools.open_assembler()
        try:
            with open(os.path.join(self._scratch, "stderr"), "wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, self._scratch, str(read_end), home, *path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._scratch,
                    env={**os.environ, "TMPDIR": self._scratch},
                    pass_fds=[read_end, assembler.descriptor] if assembler else [read_end],
                    start_new_session=True,  # one signal then ends nvcc's children too
                )
        finally:
            os.close(read_end)
        self._write(self._tools._replace(nvptxcompiler=assembler.path) if assembler else self._tools)

    def _write(self, message: object) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # receive() reports why it died
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _cause_of_death(self) -> str:
        assert self._process
        status = self.exit_status = self._process.wait()
        with open(os.path.join(self._scratch, "stderr"), errors="replace") as log:
            last_line = log.read().strip().rpartition("\n")[2][:300]
        if status == -signal.SIGKILL:
            return "was killed, most likely for lack of memory; lower -j"
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"crashed ({how}){last_line and f': {last_line}'}"

    def _fail(self, problem: str) -> Failure:
        self.close()
        return Failure((f"{joined(self._job.sources)}: error: the compiler {problem}",))
