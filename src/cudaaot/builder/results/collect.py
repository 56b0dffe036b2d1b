"""From the jobs' results to the package's images, with the checks that need a whole module."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cudaaot.errors import ManifestError
from cudaaot.image import Alias, Image, KernelInfo
from cudaaot.package.names import canonical, spellings, stem
from ..inputs.scanner import Scanner
from ..job import Output
from ..manifest.project import Project
from ..manifest.table import manifest_error, suggestion
from ..plan import Task, Unit
from ..sources import is_container
from .aliases import with_full_aliases
from .contracts import names_in_contract


def collect_images(
    project: Project, outputs: list[tuple[Task, Output]], scanner: Scanner
) -> tuple[list[Image], list[str]]:
    """The images, each with its module, source and aliases, and warnings about sources that gave none."""
    images = []
    found: set[tuple[str, str, Alias]] = set()
    with_kernels: set[tuple[str, str]] = set()
    for task, output in outputs:
        unit = task.unit
        aliases: dict[str, list[Alias]] = {}
        for entry, alias, kernel in _listed(unit, output):
            aliases.setdefault(kernel.symbol, []).append(alias)
            found.add((unit.module.name, entry, alias))
        image = output.image
        kernels = tuple(
            replace(k, aliases=tuple(aliases[k.symbol])) if k.symbol in aliases else k for k in image.kernels
        )
        kernels = tuple(with_full_aliases(unit, output, kernels, partial(names_in_contract, unit.module)))
        if kernels:
            with_kernels.add((unit.module.name, unit.source))
            images.append(
                replace(
                    image,
                    kernels=kernels,
                    module=unit.module.name,
                    sources=unit.names,
                    variant=unit.expansion.variant,
                    named=unit.expansion.named,
                )
            )

    for (unit, _), _ in outputs:
        for entry, alias in unit.expansion.kernels:
            if (unit.module.name, entry, alias) not in found:
                raise _no_such_kernel(project, unit, entry, outputs)

    warnings = []
    empty = {key: task for task, _ in outputs if (key := (task.unit.module.name, task.unit.source)) not in with_kernels}
    for task in empty.values():
        _refuse_uninstantiated_templates(project, task, scanner, others=bool(images))
        warnings.append(f"{task.unit.source}: warning: no kernels, so it is left out of module {task.unit.module.name}")
    if not images:
        names = ", ".join(source for _, source in list(empty)[:5]) or "its sources"
        raise ManifestError(f"{project.manifest}: there is no __global__ function for these targets in {names}")
    return images, warnings


def _listed(unit: Unit, output: Output) -> Iterator[tuple[str, Alias, KernelInfo]]:
    """Each entry of `kernels` with the kernels of this image that it names."""
    if not unit.expansion.kernels:
        return
    by_symbol = {kernel.symbol: kernel for kernel in output.image.kernels}
    by_stem: dict[str, list[tuple[str, KernelInfo]]] = {}
    for kernel in output.image.kernels:
        name = canonical(kernel.name)
        by_stem.setdefault(stem(name), []).append((name, kernel))
    for entry, alias in unit.expansion.kernels:
        if (symbol := output.symbols.get(entry, entry)) in by_symbol:
            yield entry, alias, by_symbol[symbol]
            continue
        wanted = canonical(entry)
        for name, kernel in by_stem.get(stem(wanted), ()):
            if spellings(name).rank(wanted) is not None:
                yield entry, alias, kernel


def _no_such_kernel(project: Project, unit: Unit, entry: str, outputs: list[tuple[Task, Output]]) -> ManifestError:
    own = [output for task, output in outputs if task.unit.module is unit.module]
    names = sorted({kernel.name for output in own for kernel in output.image.kernels})
    if reason := next((output.rejected[entry] for output in own if entry in output.rejected), None):
        fix = f"give it its namespace, and include the header of each type in it. The compiler says: {reason}"
    elif names:
        fix = suggestion(entry, names[:200])
    else:
        fix = 'check its spelling; a template needs its namespace and arguments, as in "ops::pad<float, 8>"'
    return manifest_error(project.manifest, unit.module.title, f'kernels: no source has "{entry}"; {fix}')


def _refuse_uninstantiated_templates(project: Project, task: Task, scanner: Scanner, others: bool) -> None:
    """Fail on a kernel template in a source that gave no kernel, or in its headers if no source gave any."""
    from cudaaot.toolchain.cxx_text import template_kernels

    for name, digest in task.job.tree.files:
        if is_container(name):
            continue
        if (name in task.job.sources or not others) and (examples := template_kernels(scanner.content(digest))):
            entries = ", ".join(f'"{example}"' for example in dict.fromkeys(examples))
            where = f"[{title}]" if (title := task.unit.module.title) else "the call"
            raise ManifestError(
                f"{project.manifest}: {name} has only kernel templates, and nothing instantiates them. Add a line "
                f"like this to {where}, with the arguments that you need:\n"
                f"  kernels = [{entries}]"
            )
