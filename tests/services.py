"""Real servers for tests and benchmarks: SeaweedFS as an S3 store, and a Dask cluster. All listen on loopback."""

import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUCKET, KEY, SECRET = "cache", "DUMMYACCESSKEY", "dummy-secret-for-tests"
READER_KEY = "DUMMYREADERKEY"


def weed():
    return shutil.which("weed", path=f"{ROOT / '.venv/services/bin'}{os.pathsep}{os.environ['PATH']}")


def why_no_s3():
    if not find_spec("s3fs"):
        return "needs s3fs"
    return None if weed() else "needs SeaweedFS; run scripts/install-services"


def why_no_dask():
    return None if find_spec("distributed") else "needs Dask's distributed"


def require(why_not):
    """Skip a test that lacks a part, except in CI, which must have them all."""
    import pytest

    if why_not:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why_not)


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def workers(parent):
    children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
    if children.exists():
        return [int(pid) for pid in children.read_text().split()]
    states = (stat.read_text().rpartition(")") for stat in Path("/proc").glob("[0-9]*/stat") if stat.exists())
    return [int(head.split()[0]) for head, _, tail in states if int(tail.split()[1]) == parent.pid]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command, log, **options):
    with open(log, "ab") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def s3_environment(port, key=KEY, secret=SECRET):
    """Variables that point an S3 client at a loopback port, and at no file or service that holds real credentials."""
    return {
        "FSSPEC_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


class S3:
    """A SeaweedFS server with one bucket, a key that may write and a key that may only read."""

    def __init__(self, folder, stack):
        import s3fs

        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = ports["s3.port"]
        rights = {KEY: ["Admin", "Read", "Write", "List"], READER_KEY: ["Read", "List"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        command = [weed(), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]
        command += ["-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
        command += ["-volume.minFreeSpace=0", "-master.peers=none"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        self.process = stack.enter_context(running(command, folder / "log", cwd=folder))
        self.files = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{self.port}", use_listings_cache=False
        )
        wait_until(self._takes_files, f"SeaweedFS; see {folder / 'log'}")
        # A new server waits 12 s before it makes a second volume, and holds up writes meanwhile.
        wait_until(lambda: len(list(folder.glob(f"{BUCKET}_*.dat"))) > 1, "SeaweedFS to make its volumes")

    def _takes_files(self):
        assert self.process.poll() is None, "SeaweedFS has exited"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            if not self.files.exists(BUCKET):
                self.files.mkdir(BUCKET)
            self.files.pipe_file(f"{BUCKET}/ready", b"x" * 4096)
            return True
        return False


class Relay(socketserver.ThreadingTCPServer):
    """Stands before a server and counts the bytes sent to it. An HTTP request is noted, and waits `delay` seconds."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port, delay, stack):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target, self._delay = self.server_address[1], port, delay
        self.methods, self.sent = [], 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(self.server_close)
        stack.callback(self.shutdown)

    def finish_request(self, client, _address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(server, client), daemon=True).start()
            while data := client.recv(1 << 16):
                if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    self.methods.append(data.split()[0].decode())
                    time.sleep(self._delay)
                self.sent += len(data)
                server.sendall(data)

    def _answer(self, server, client):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


class Dask:
    """A `dask scheduler`, and the `dask worker` processes added to it, each with one thread."""

    def __init__(self, folder, stack, environment=None):
        self.folder, self._stack = folder, stack
        self._environment = {**os.environ, **(environment or {})}
        protocol = "tls" if "DASK_DISTRIBUTED__COMM__TLS__CA_FILE" in self._environment else "tcp"
        options = ["--host", "127.0.0.1", "--port", "0", "--protocol", protocol, "--scheduler-file", "scheduler.json"]
        self.process = self._start("scheduler", ["scheduler", *options])
        self.address = wait_until(self._published_address, f"the scheduler; see {folder / 'scheduler.log'}")

    def add_worker(self, name, prefix=(), environment=None):
        """`prefix` is a command to run it under. It has no nanny, so it stays dead when it is killed."""
        options = ["--host", "127.0.0.1", "--name", name, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        return self._start(name, ["worker", self.address, *options], prefix, environment)

    def wait_for(self, *names):
        for name in names:
            log = self.folder / f"{name}.log"
            wait_until(lambda log=log: "Registered to" in log.read_text(), f"a worker; see {log}")

    def _start(self, name, arguments, prefix=(), environment=None):
        # Dask opens an HTTP port even with no dashboard.
        command = [*prefix, sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        environment = {**self._environment, **(environment or {})}
        return self._stack.enter_context(
            running(command, self.folder / f"{name}.log", cwd=self.folder, env=environment)
        )

    def _published_address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler.json").read_text())["address"]
        return None
