"""From a project to its jobs: one for each source, set of defines and target."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cudaaot.errors import BuildError, ManifestError, PackageError
from cudaaot.image import joined, with_variant
from cudaaot.package.layout import MAX_IMAGES
from cudaaot.targets import Target
from .cache.local import Cache
from .cache.stat_memo import StatMemo
from .inputs.libraries import Libraries, find_libraries
from .inputs.scanner import Scanner
from .inputs.tools import PRELUDE, Tools, find_tools, revision
from .job import Job, Outcome
from .manifest import matrix
from .manifest.project import Module, Project
from .settings import Settings
from .sources import Place, is_cxx

_FIRST_WITH_SUFFIX = {"": 0, "a": 90, "f": 100}
_MAY_BE_A_TYPE = re.compile(r"(?!true$|false$) *[A-Za-z_:][\w :<>,*+-]*", re.ASCII)


class Unit(NamedTuple):
    """One source, or the linked sources of a module, with one set of defines."""

    module: Module
    sources: tuple[Place, ...]
    expansion: matrix.Expansion
    targets: tuple[Target, ...]
    libraries: Libraries = Libraries()
    part: tuple[int, str] | None = None  # the number and the name of one program in a fatbin
    messages: tuple[str, ...] = ()  # about the targets that a fatbin has no cubin for

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its sources, as the package records them."""
        return (self.part[1],) if self.part else tuple(source.name for source in self.sources)

    @property
    def source(self) -> str:
        return joined(self.names)

    @property
    def label(self) -> str:
        return with_variant(f"{self.module.name}/{self.source}", self.expansion.variant)

    @property
    def is_cxx(self) -> bool:
        return any(is_cxx(source.name) for source in self.sources)


class Task(NamedTuple):
    """A job, and the unit that it belongs to."""

    unit: Unit
    job: Job

    @property
    def label(self) -> str:
        image = f"{self.unit.label} {self.job.target}"
        if self.job.product == "image":
            return image
        return f"{image} outline {self.job.product}" if self.job.is_outline else f"{image} {self.job.product}"


class TaskOutcome(NamedTuple):
    task: Task
    outcome: Outcome


class Plan(NamedTuple):
    project: Project
    settings: Settings
    tools: Tools
    cache: Cache
    scanner: Scanner
    units: list[Unit]
    tasks: list[Task]  # those of the images


@contextmanager
def planned(project: Project, settings: Settings) -> Iterator[Plan]:
    """Plan a build. When the block ends, the scans of library headers are saved for the next."""
    cache = Cache(settings.cache_dir)
    memo = StatMemo(cache if settings.cache else None, ["memo", sys.prefix, revision()])
    try:
        tools = find_tools(cache, memo)
        scanner = Scanner(memo, tools.system, os.path.abspath(project.folder))
        units = _units(project, tools, scanner)
        tasks = [Task(unit, make_job(unit, target, scanner)) for unit in units for target in unit.targets]
        yield Plan(project, settings, tools, cache, scanner, units=units, tasks=tasks)
    finally:
        memo.save()


def _units(project: Project, tools: Tools, scanner: Scanner) -> list[Unit]:
    units: list[Unit] = []
    images = 0
    for module in project.modules:
        _check_targets(project, module, tools)
        groups = [module.sources] if module.link else [(source,) for source in module.sources]
        variants = matrix.expand(module)
        images += len(groups) * len(variants) * len(module.targets)
        if images > MAX_IMAGES:
            raise ManifestError(f"{project.manifest}: the build has over {MAX_IMAGES:,} images, the limit; split it")
        libraries = find_libraries(module.options, project.folder, scanner) if module.link else Libraries()
        for sources in groups:
            unit = Unit(module, sources, variants[0], module.targets, libraries)
            if unit.is_cxx:
                units += [unit._replace(expansion=expansion) for expansion in variants]
                continue
            # Defines do not reach PTX or a cubin.
            kernels = tuple(kernel for expansion in variants for kernel in expansion.kernels)
            unit = unit._replace(expansion=matrix.Expansion((), (), kernels, module.matrix))
            is_prebuilt = not module.link and unit.source.lower().endswith((".cubin", ".fatbin"))
            units += _prebuilt_units(unit, scanner) if is_prebuilt else [unit]
    return units


def signature_job(unit: Unit, job: Job) -> Job:
    """It asks for the type of every matrix value, used or not, so that no edit of a contract changes it."""
    patterns, combinations = unit.module.constants.values(), unit.expansion.combinations
    texts = (matrix.cxx_text(value) for value in unit.expansion.values().values())
    return job._replace(
        product="signatures",
        target=job.target.as_ptx(),
        options=job.options._replace(assembler=(), warnings_are_errors=False),
        libraries=(),
        constants=tuple(sorted({matrix.filled(pattern, values) for pattern in patterns for values in combinations})),
        types=tuple(sorted(set(filter(_MAY_BE_A_TYPE.fullmatch, texts)))),
    )


def make_job(unit: Unit, target: Target, scanner: Scanner, more: tuple[str, ...] = ()) -> Job:
    """`more` are headers that an earlier try showed the sources to include."""
    module, defines = unit.module, unit.expansion.defines
    forced = (f"<{PRELUDE}>", *(f'"{name}"' for name in (*module.options.pre_include, *more))) if unit.is_cxx else ()
    tree = scanner.tree(unit.sources, module.include, forced, (*defines, ("__CUDA_ARCH__", f"{target.sm}0")))
    names = tuple(source.name for source in unit.sources)
    options = module.options._replace(defines=(), include=(), libraries=(), library_folders=())
    job = Job("image", names, target, tree, options=options, link=module.link, libraries=unit.libraries.usable)
    if not unit.is_cxx:
        return job._replace(options=options._replace(nvcc=(), pre_include=()), part=unit.part[0] if unit.part else 0)
    include = tuple(folder.name for folder in module.include)
    templates = tuple(dict.fromkeys(kernel for kernel, _ in unit.expansion.kernels if "<" in kernel))
    return job._replace(include=include, defines=defines, kernels=templates, compiler=module.compiler)


def _check_targets(project: Project, module: Module, tools: Tools) -> None:
    for target in module.targets:
        if target.sm in tools.sms and target.sm >= _FIRST_WITH_SUFFIX[target.suffix]:
            continue
        fix = "; the [cu12] extra builds for older GPUs" if 50 <= target.sm < min(tools.sms) else ""
        raise ManifestError(
            f"{project.manifest}: module {module.name} has the target {target}, but NVRTC {tools.toolkit.version} "
            f"supports {', '.join(f'sm_{sm}' for sm in tools.sms)}, with the suffix a from sm_90 and f from sm_100{fix}"
        )


def _prebuilt_units(unit: Unit, scanner: Scanner) -> list[Unit]:
    """A cubin or a fatbin, with the targets that it has in place of its module's."""
    from cudaaot.binary.cubin import read_cubin

    # Even one that serves no target is an input of the build, which its tree records.
    data = scanner.content(make_job(unit, unit.targets[0], scanner).tree.files[0][1])
    try:
        if unit.source.lower().endswith(".fatbin"):
            return list(_fatbin_units(unit, data))
        target = read_cubin(data).target
    except PackageError as error:
        raise BuildError(f"{unit.sources[0].path}: {error}") from None
    return [unit._replace(targets=(target,) if any(target.runs_on(wanted.sm) for wanted in unit.targets) else ())]


def _fatbin_units(unit: Unit, data: bytes) -> Iterator[Unit]:
    from cudaaot.binary import fatbin

    parts = fatbin.parts(data)
    if not any(entry.is_readable for part in parts for entry in part):
        raise PackageError('it has only LTO IR; set link = "lto" in its module' if parts else "it has no device code")
    for number, part in enumerate(parts):
        name, targets, messages = fatbin.part_name(unit.source, number, len(parts)), set(), []
        for wanted in unit.targets:
            if (entry := fatbin.serving(part, wanted)) is None:
                messages.append(
                    f"{name}: warning: it is left out for {wanted}, since it has only {fatbin.describe(part)}"
                )
                continue
            targets.add(wanted if entry.target.virtual else entry.target)
            if entry.target.virtual and not wanted.virtual:
                messages.append(f"note: {name} has no cubin for {wanted}, so one is assembled from its {entry.target}")
        ordered = tuple(sorted(targets, key=lambda target: target.order))
        yield unit._replace(targets=ordered, part=(number, name), messages=tuple(messages))
