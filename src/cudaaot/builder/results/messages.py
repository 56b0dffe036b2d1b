"""Compilers' messages as the user reads them: each once, with paths that lead to the files."""

import os
import re
from collections.abc import Sequence

from cudaaot.errors import CompileError, abridged
from cudaaot.toolchain.nvjitlink import undefined_symbols
from ..inputs.tools import Tools
from ..job import Failure, Output
from ..manifest.project import Module, Project
from ..plan import Task, TaskOutcome
from ..sources import OUTSIDE, Place

_MAX_NAMED = 10
_LOCATION = re.compile(
    r"^(?P<lead>In file included from | +from )?(?P<name>[^\s:(][^:(\n]*)(?=\(\d+\):|:\d+[:,]|: (error|warning))",
    re.MULTILINE,
)


def raise_failures(project: Project, tools: Tools, results: list[TaskOutcome]) -> None:
    failed: dict[str, list[str]] = {}
    diagnostics: list[tuple[Module, str]] = []
    absent: dict[str, None] = {}
    for task, outcome in results:
        if isinstance(outcome, Failure):
            failed.setdefault(task.unit.label, []).append(str(task.job.target))
            diagnostics += [(task.unit.module, text) for text in outcome.diagnostics]
            if any(map(undefined_symbols, outcome.diagnostics)):
                diagnostics += [(task.unit.module, f"note: {text}") for text in task.unit.libraries.ignored]
            if outcome.absent_header:
                absent[outcome.absent_header] = None
    if failed:
        from .header_hints import header_hint

        names = [f"{label} for {', '.join(targets)}" for label, targets in failed.items()]
        hints = (header_hint(header, project, tools.toolkit) for header in list(absent)[:_MAX_NAMED])
        shown = "\n".join([*_once_each(project, tools, diagnostics), *filter(None, hints)])
        raise CompileError(f"cannot compile {'; '.join(abridged(names, _MAX_NAMED, '{:,} more'))}\n{shown}")


def compiler_messages(project: Project, tools: Tools, outputs: Sequence[tuple[Task, Output]]) -> list[str]:
    notes = {
        source: (task.unit.module, f"note: nvcc compiled {source}, since {reason}")
        for task, output in outputs
        for source, reason in output.nvcc_because.items()
    }
    warnings = [(task.unit.module, warning) for task, output in outputs for warning in output.warnings]
    return _once_each(project, tools, [*notes.values(), *warnings])


def _once_each(project: Project, tools: Tools, messages: Sequence[tuple[Module, str]]) -> list[str]:
    """Equal texts of two modules can be about different files, since each numbers its own outside folders."""
    distinct = dict.fromkeys((module.include, text) for module, text in messages)
    return list(dict.fromkeys(with_real_paths(project, [*tools.system, *include], text) for include, text in distinct))


def with_real_paths(project: Project, places: Sequence[Place], text: str) -> str:
    """Name each file as it is reached from the working folder, so that an editor can open it."""
    for name, path in places:
        if name.startswith(f"{OUTSIDE}/"):
            text = text.replace(f"./{name}/", f"{path}/").replace(f"{name}/", f"{path}/")

    def real(location: re.Match[str]) -> str:
        if not os.path.isfile(os.path.normpath(project.folder / location["name"])):
            return location[0]
        return (location["lead"] or "") + os.path.normpath(project.manifest.parent / location["name"])

    return _LOCATION.sub(real, text)
