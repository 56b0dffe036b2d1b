"""Choosing the image that a GPU gets."""

from collections.abc import Sequence
from typing import TypeVar

from cudaaot.errors import NoImageError
from cudaaot.image import Image
from cudaaot.targets import capability, listing

T = TypeVar("T")


def cuda_for_ptx(ptx_version: str) -> tuple[int, int]:
    """The first CUDA release that reads PTX of this `.version`."""
    major, _, minor = ptx_version.partition(".")
    if not (major.isdecimal() and minor.isdecimal()) or len(ptx_version) > 8:
        return (0, 0)
    version = (int(major), int(minor))
    # PTX 7.x came with CUDA 11.x, and so on, but CUDA 12.6 brought no new PTX.
    return (12, version[1] + 1) if (8, 6) <= version <= (8, 8) else (version[0] + 4, version[1])


def select(
    what: str,
    holders: Sequence[tuple[Image, T]],
    sm: int,
    driver: tuple[int, int] | None = None,
    gpu: str = "",
) -> tuple[Image, T]:
    """The best of `holders` for a GPU of capability `sm`, and a driver for that CUDA version if one is given."""
    fitting = sorted((h for h in holders if h[0].target.runs_on(sm)), key=lambda h: h[0].target.rank)
    needs = [cuda_for_ptx(image.ptx_version or "") if image.kind == "ptx" else (0, 0) for image, _ in fitting]
    usable = [holder for holder, needed in zip(fitting, needs, strict=True) if not driver or needed <= driver]
    if usable:
        return usable[-1]
    device = f"{gpu or 'a GPU'} of compute capability {capability(sm)}"
    if fitting and driver:
        needed = "{}.{}".format(*min(needs))
        raise NoImageError(
            f"{what} has only PTX for {device}. That PTX needs a driver for CUDA {needed}, and this one is for "
            f'CUDA {driver[0]}.{driver[1]}; add "sm_{sm}" to targets and rebuild, or update the driver'
        )
    targets = listing(image.target for image, _ in holders)
    raise NoImageError(
        f'{what} has no image for {device}. It is built for {targets}; add "sm_{sm}" to targets and rebuild'
    )
