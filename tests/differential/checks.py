"""The builds that must be equal, for one seed."""

import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, NamedTuple
from unittest import mock

from building import from_whole_sources, signature_jobs

import cudaaot
from cudaaot.package.contents import open_contents
from . import oracle
from .cubins import read_cubin
from .edits import Editor
from .generator import generate

_JOB_SECONDS = 120


class Difference(NamedTuple):
    kind: Literal["program", "type", "cache", "crash"]
    text: str


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)  # of what was compared


def check_project(seed, folder, shared_cache):
    """Hold a build with every shortcut equal to builds with none, and to nvcc."""
    project, report = generate(seed, folder / "files").project, Report(counts=Counter(projects=1))
    cache, package = _new_cache(folder, shared_cache), folder / "whole.cudaaot"
    if error := _build(project, project.write_manifest(), package, report.counts, cache_dir=cache):
        report.differences.append(_failure(project, error))
        return report
    images = _images(package)
    built = sorted((str(image.target), _tile(image)) for image, _ in images)
    if built != sorted(product(project.targets, project.tiles)):
        report.differences.append(Difference("program", f"the package has images only for {built}"))
    for image, code in images:
        found = _against_nvcc(project, image, read_cubin(code), report.counts)
        found += _against_lone_build(project, image, folder, cache)
        report.differences += [Difference(kind, f"{image.target}, TILE={_tile(image)}: {text}") for kind, text in found]
    return report


def _failure(project, error):
    """Every generated project is valid, and the oracle raises if one is not."""
    for target, tile in product(project.targets, project.tiles):
        oracle.compile_with_nvcc(project, target, tile)
    return Difference("program", f"nvcc compiles it, and the build fails: {error}")


def _against_nvcc(project, image, ours, counts):
    """Types are compared only where the program is the same, since another program has other types."""
    names = [kernel.name for kernel in image.kernels] + project.variables
    try:
        theirs, types = oracle.compile_with_nvcc(project, str(image.target), _tile(image), names)
    except oracle.Refused:  # perhaps for a kernel that only our image has
        theirs, types = oracle.compile_with_nvcc(project, str(image.target), _tile(image))
        if set(theirs.code) == {kernel.symbol for kernel in image.kernels}:
            raise
    counts[f"images by {image.compiler}"] += 1
    counts["images with the very instructions of plain nvcc's"] += ours.code == theirs.code
    if texts := list(oracle.program_differences(project, image, ours, theirs)):
        return [Difference("program", text) for text in texts]
    return [Difference("type", text) for text in oracle.type_differences(image, types)]


def _against_lone_build(project, image, folder, cache):
    """A build of one image with no cache has nothing to share a signature or a precompiled header with."""
    lone = replace(project, targets=[str(image.target)], tiles=[_tile(image)])
    package = folder / f"lone-{image.target}-{_tile(image)}.cudaaot"
    with from_whole_sources():
        error = _build(lone, lone.write_manifest("lone.toml"), package, cache_dir=cache, cache=False)
    if error:
        return [Difference("program", f"built by itself, it fails: {error}")]
    ((alone, _),) = _images(package)
    if alone.sha256 != image.sha256:
        return [Difference("program", "built by itself, it has other bytes")]
    return [] if alone == image else [Difference("type", "built by itself, it has other signatures")]


def check_edits(seed, folder, shared_cache, edits):
    """Hold the incremental build after each edit equal to a clean one. It stops at the first difference."""
    editor, report = Editor(generate(seed, folder / "files", small=True)), Report()
    cache, incremental, clean = _new_cache(folder, shared_cache), folder / "cached.cudaaot", folder / "clean.cudaaot"
    manifest = editor.project.write_manifest()
    if error := _build(editor.project, manifest, incremental, cache_dir=cache):
        return Report([_failure(editor.project, error)])
    for number in range(1, edits + 1):
        shutil.rmtree(folder / "files-before", ignore_errors=True)
        shutil.copytree(folder / "files", folder / "files-before", symlinks=True)
        before = incremental.read_bytes()
        edit = editor.edit(undo=bool(error))
        error = _build(editor.project, manifest, incremental, report.counts, cache_dir=cache)
        clean_error = _build(editor.project, manifest, clean, cache_dir=cache, cache=False)
        report.counts["edits"] += 1
        if error and clean_error:
            report.counts["edits that break the build"] += 1
            continue
        if error or clean_error:
            problem = f"only the {'incremental' if error else 'clean'} build fails: {error or clean_error}"
        elif incremental.read_bytes() != clean.read_bytes():
            problem = "the incremental package differs from a clean one"
        else:
            report.counts["edits that change the package"] += clean.read_bytes() != before
            continue
        report.differences.append(Difference("cache", f"after edit {number} ({edit}), {problem}"))
        break
    return report


def _new_cache(folder, shared_cache):
    """An empty cache, but for the linked nvPTXCompiler, which takes seconds to make."""
    cache = folder / "cache"
    cache.mkdir()
    (shared_cache / "tools").mkdir(parents=True, exist_ok=True)
    (cache / "tools").symlink_to(shared_cache / "tools")
    return cache


def _build(project, manifest, package, counts=None, **settings):
    """Returns the error, if it fails. `counts` is told how the build came by its signatures."""
    try:
        with mock.patch.object(sys, "path", [*sys.path, str(project.site)]):
            result = cudaaot.build(manifest, output=package, jobs=1, timeout=_JOB_SECONDS, remote_cache="", **settings)
    except cudaaot.Error as error:
        return str(error)
    if counts is not None and result.compiled:
        counts[f"builds whose signature jobs were: {', '.join(sorted(set(signature_jobs(result)))) or 'none'}"] += 1
    return None


def _images(package):
    with open_contents(package) as contents:
        return [(image, contents.read(image)) for image in contents.images]


def _tile(image):
    return int(dict(image.variant)["TILE"])
