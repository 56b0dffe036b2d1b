"""The time from saving a source to its package under `cudaaot build --watch`, for bench_build.py."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_PAUSE_S = 1.0  # between a package and the next save, as a person leaves


@contextmanager
def watching(folder: Path, *flags: object) -> Iterator[Callable[[Path, str], float]]:
    """Watch a project, and yield a function that saves a file and returns the seconds until the package is written.

    Each text must be new to the cache, so that an image is compiled.
    """
    command = [Path(sys.executable).with_name("cudaaot"), "build", folder, "--watch", "--json", *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def compiled() -> int:
            result = json.loads(process.stdout.readline() or '{"error": "it has ended"}')
            if result["error"]:
                sys.exit(f"cudaaot build --watch failed: {result['error']}")
            return result["compiled"]

        def save(path: Path, text: str) -> float:
            time.sleep(_PAUSE_S)
            start = time.perf_counter()
            path.write_text(text)
            if not compiled():
                sys.exit(f"the edit of {path} compiled nothing")
            return time.perf_counter() - start

        try:
            compiled()
            yield save
        finally:
            process.terminate()
