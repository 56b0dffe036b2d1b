"""Builds that a test can watch, and interfere with half-way."""

import itertools
import os
from pathlib import Path

from projects import manifest, write_project

from cudaaot.builder.build import build_package, load_project
from cudaaot.builder.settings import Progress, resolve_settings

_numbers = itertools.count()


def variants(folder, count, header="#define SCALE 3\n"):
    """A project with `count` images, and as many jobs again for their signatures."""
    module = f'sources = ["k.cu"]\ndefines = {{ N = "{{N}}" }}\nmatrix = {{ N = {list(range(count))} }}'
    source = '#include "scale.h"\n__global__ void __launch_bounds__(N + 32) k(int* p) { *p = N * SCALE; }\n'
    return write_project(folder, {"cudaaot.toml": manifest(module), "k.cu": source, "scale.h": header})


def empty_cache(parent):
    """A local cache with no results. It shares the linked assembler, which takes seconds to make."""
    tools = Path(os.environ["CUDAAOT_CACHE_DIR"], "tools")
    tools.mkdir(parents=True, exist_ok=True)
    folder = Path(parent, f"cache-{next(_numbers)}")
    folder.mkdir()
    (folder / "tools").symlink_to(tools)
    return folder


class Build(Progress):
    """One build in this process, from an empty local cache. The hooks run as jobs are planned and as each ends."""

    def __init__(self, folder, on_planned=lambda: None, on_finished=lambda: None):
        self.cache, self.labels, self.messages = empty_cache(folder), [], []
        self._on_planned, self._on_finished = on_planned, on_finished

    def run(self, project, **settings):
        settings = resolve_settings(**{"jobs": 1, "cache_dir": self.cache, **settings})
        self.result = build_package(load_project(project, None, None), self.cache / "out.cudaaot", None, settings, self)
        self.package = self.result.package.read_bytes()
        return self

    def planned(self, count):
        self._on_planned()

    def finished(self, label, failed):
        self.labels.append(label)
        self._on_finished()

    def message(self, text):
        self.messages.append(text)
