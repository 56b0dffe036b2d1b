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
from contextlib import suppress

import cudaaot
from cudaaot.image import joined
from ..inputs.tools import Tools
from ..job import Failure, Job, Outcome
from .runner import ReadContent

# Not multiprocessing: that would import the user's main script again, or fork a process that uses a GPU.
# cudaaot is loaded from where the parent has it, whatever other copy the path would find.
_START = """
import gc, sys
gc.disable()  # importing leaves no garbage
scratch, parent_pipe, home, *sys.path[:] = sys.argv[1:]
from importlib import machinery, util
spec = machinery.PathFinder.find_spec("cudaaot", [home])
sys.modules["cudaaot"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["cudaaot"])
from cudaaot.builder.worker.main import serve
gc.freeze()
gc.enable()
serve(scratch, int(parent_pipe))
"""
_MAX_RESIDENT_BYTES = 3 << 29  # a worker that grew past this is replaced, since compilers do not give memory back


class WorkerProcess:
    """Runs one job at a time. After a crash or a timeout, the next job starts a new process."""

    def __init__(self, tools: Tools, timeout: float) -> None:
        self._tools, self._timeout = tools, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: set[str] = set()  # the digests of the last job's files, which are all that the process holds
        self._capacity = 1
        self._is_new_build = True
        self.deadline = 0.0
        self.exit_status: int | None = None  # of the process, if the last job ended by its death

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start_build(self, capacity: int = 1) -> None:
        """The next jobs are another build's, in which the process may keep this many precompiled headers."""
        self._capacity, self._is_new_build = capacity, True
        if self._process and self._process.poll() is not None:  # it died while idle, which is no job's fault
            self.close()

    def start(self) -> None:
        """Let the process load its code before its first job. Sending a large job waits for that."""
        if self._process is None:
            self._start()

    def run(self, job: Job, contents: ReadContent, precompile: bool = False) -> Outcome:
        self.send(job, contents, precompile)
        return self.receive()

    def send(self, job: Job, contents: ReadContent, precompile: bool) -> None:
        self.start()
        self._job, self.deadline, self.exit_status = job, time.monotonic() + self._timeout, None
        files = (*job.tree.files, *job.libraries)
        data = {digest: None if digest in self._sent else contents(digest) for _, digest in files}
        self._write((job, data, precompile, self._capacity if self._is_new_build else None))
        self._sent, self._is_new_build = set(data), False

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

    def kill(self) -> None:
        """The first half of `close`, which does not wait."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        process, self._process = self._process, None
        if process is None:
            return
        try:
            with suppress(BrokenPipeError), process:  # closes its pipes and waits
                os.close(self._parent_pipe)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _start(self) -> None:
        self._sent, self._is_new_build = set(), True
        assembler = self._tools.open_assembler()
        read_end, self._parent_pipe = os.pipe()
        home = os.path.dirname(os.path.dirname(os.path.abspath(cudaaot.__file__)))
        # The script's folder goes last, where a file of the user's cannot stand in for a standard module.
        path = map(os.path.abspath, [*sys.path[1:], *sys.path[:1]])
        self._scratch = tempfile.mkdtemp(prefix="cudaaot-")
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
        except BaseException:
            os.close(self._parent_pipe)
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise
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
