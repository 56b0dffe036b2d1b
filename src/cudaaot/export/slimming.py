"""Which images an export keeps for some targets."""

from collections.abc import Sequence

from cudaaot.errors import NoImageError
from cudaaot.image import Image
from cudaaot.package.lookup import Match
from cudaaot.targets import Target, listing


def images_for(label: str, images: Sequence[Image], kernels: Sequence[Match], targets: Sequence[Target]) -> list[Image]:
    """For each kernel and target, the image of that very target, or else the best one that serves it."""
    kept: set[int] = set()  # by identity, since to hash an image is to hash every type in it
    for target in targets:
        chosen = [image for kernel in kernels if (image := _best(kernel, target))]
        if not chosen:
            built = listing(image.target for image in images)
            raise NoImageError(f'{label} has no image for {target}. It has {built}; add "{target}" and rebuild')
        kept.update(map(id, chosen))
    return [image for image in images if id(image) in kept]


def _best(kernel: Match, target: Target) -> Image | None:
    serving = [image for image, _ in kernel.holders if _serves(image.target, target)]
    return max(serving, key=lambda image: (image.target == target, image.target.rank), default=None)


def _serves(built: Target, asked: Target) -> bool:
    """A plain target stands for one GPU, but a family or PTX stands for later GPUs too."""
    if asked.virtual and not (built.virtual and built.suffix in ("", asked.suffix)):
        return False
    return built.runs_on(asked.sm) and (built.suffix, asked.suffix) != ("a", "f")
