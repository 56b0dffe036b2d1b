"""Checking kernels against the manifest's budgets."""

from collections.abc import Iterator

from cudaaot.errors import BuildError, abridged
from cudaaot.image import Image, KernelInfo, with_variant
from ..manifest.project import Module, Project
from .patterns import matches

_MAX_LISTED = 50


def check_budgets(project: Project, images: list[Image]) -> list[str]:
    """Raise if a kernel is over budget. Returns warnings about patterns that match nothing."""
    excesses: list[str] = []
    warnings = []
    for module in project.modules:
        if not module.budgets:
            continue
        cubins = [image for image in images if image.module == module.name and image.kind == "cubin"]
        excesses += [line for image in cubins for kernel in image.kernels for line in _excesses(module, image, kernel)]
        for pattern in dict.fromkeys(budget.kernels for budget in module.budgets):
            if cubins and not any(_matches(kernel, pattern) for image in cubins for kernel in image.kernels):
                warnings.append(f'warning: the budget for "{pattern}" matches no kernel of module {module.name}')
    if excesses:
        lines = "".join(f"\n  {line}" for line in abridged(excesses, _MAX_LISTED))
        raise BuildError(
            f"{project.manifest}: over budget, so no package was written:{lines}\n"
            "To inspect these kernels, raise the budget and build again; nothing is compiled twice."
        )
    return warnings


def _excesses(module: Module, image: Image, kernel: KernelInfo) -> Iterator[str]:
    # For each figure the last budget that matches holds, so that a later one can make an exception.
    limits = {key: limit for b in module.budgets if _matches(kernel, b.kernels) for key, limit in b.limits.items()}
    for key, limit in limits.items():
        figure = getattr(kernel, key.replace("-", "_"))
        if figure is None or figure > limit:
            label = with_variant(f"{module.name}/{kernel.name}", image.variant)
            has = "is not known (recursion, or a prebuilt cubin)" if figure is None else f"is {figure}"
            yield f"{label} for {image.target}: {key} {has}, and the limit is {limit}"


def _matches(kernel: KernelInfo, pattern: str) -> bool:
    return any(matches(name, pattern) for name in (kernel.name, *(alias.name for alias in kernel.aliases)))
