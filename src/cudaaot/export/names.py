"""Names for Python and for files.

A package may come from anyone, so these names keep only its ASCII letters and digits, and "_".
"""

import hashlib
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, combinations, islice
from pathlib import PurePosixPath
from typing import NamedTuple

from cudaaot.image import Image, Variant
from cudaaot.package.lookup import Match

# Generated code needs these built-ins, and its module has a `package` of its own.
_BUILT_INS = ("AttributeError", "bool", "bytes", "complex", "dict", "float", "int", "list", "object", "str", "tuple")
RESERVED = frozenset([*keyword.kwlist, *_BUILT_INS, "package"])

MAX_LENGTH = 100
# One long text can be shared by thousands of kernels, so no more of it is read than could end up in a name.
_MAX_READ = 5 * MAX_LENGTH
_MAX_OTHER_STEMS = 64


class Claim(NamedTuple):
    """A wanted name, and the words that may be added if others want it too."""

    name: str
    details: Sequence[Sequence[str]]  # groups of words, in the order in which to try them
    identity: object  # its repr is the same in every export of this thing, and in none of another


def words(text: str) -> str:
    """`ops_pad_half_8` for `ops::pad<__half, 8>`."""
    plain = unicodedata.normalize("NFKD", text[:_MAX_READ]).encode("ascii", "ignore").decode()  # "é" is "e"
    spelled = re.sub(r"(?<!\w)-(?=\d)", "minus", plain).replace("*", " ptr ")
    return "_".join(word.lstrip("_") for word in re.findall(r"_*[A-Za-z0-9]\w*", spelled))


def identifier(text: str, fallback: str) -> str:
    """It never starts with "_", which leaves those names to generated code."""
    name = words(text)
    return name if name[:1].isalpha() else f"{fallback}_{name}".removesuffix("_")


def of_c_files(package: str) -> str:
    return identifier(package, "kernels")[:MAX_LENGTH]


def settle(claims: Sequence[Claim], reserved: Collection[str] = ()) -> list[str]:
    """A different name for each claim. None depends on their order, so a reordered manifest swaps no two."""
    names = [claim.name for claim in claims]
    for step in range(max((len(claim.details) for claim in claims), default=0)):
        rivals: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            rivals.setdefault(name, []).append(at)
        for group in (group for group in rivals.values() if len(group) > 1):
            shared = set.intersection(*(set(claims[at].details[step]) for at in group))
            for at in group:
                own = [word for word in claims[at].details[step] if word and word not in shared]
                names[at] = "_".join([names[at], *own])

    uses = Counter(names)
    for at, name in enumerate(names):
        if uses[name] > 1 or len(name) > MAX_LENGTH:
            digest = hashlib.sha256(ascii(claims[at].identity).encode()).hexdigest()
            names[at] = f"{name[: MAX_LENGTH - 9]}_{digest[:8]}"

    taken = set(reserved)
    # The reserved go last, so that `lambda` cannot take the name of a kernel that is called `lambda_`.
    for at in sorted(range(len(names)), key=lambda at: names[at] in reserved):
        while names[at] in taken:
            names[at] += "_"
        taken.add(names[at])
    return names


def kernel_names(kernels: Sequence[Match]) -> list[str]:
    claims = []
    for kernel in kernels:
        image, info = kernel.holders[0]
        types = " ".join(param.type.name[:_MAX_READ] for param in info.params[:MAX_LENGTH])
        details = (_values(kernel.variant), [words(image.module or "")], [_stem(image)], [words(types) or "void"])
        identity = (kernel.name, kernel.variant, image.module, image.source, info.symbol)
        claims.append(Claim(_with_variant(kernel), details, identity))
    return settle(claims, RESERVED)


def _with_variant(kernel: Match) -> str:
    """A variant's name has its matrix values even if it is the only one, so that adding a value renames nothing."""
    name, image = identifier(kernel.name, "kernel"), kernel.holders[0][0]
    if "<" in kernel.name:  # it spells all but those of its defines, and those that are names for another text
        unspelled = tuple(pair for pair in kernel.variant if pair in image.variant or pair in image.named)
    else:
        unspelled = tuple((key, value) for key, value in kernel.variant if f"_{words(value)}_" not in f"_{name}_")
    return "_".join([name, *filter(None, _values(unspelled))])


def file_stems(images: Sequence[Image]) -> list[str]:
    """`module.source`, for images that each differ in their origin."""
    return settle([_file_claim(image) for image in images])


def other_stems(image: Image) -> list[str]:
    """The shortest of the stems that its files could have beside other sources and variants."""
    claim = _file_claim(image)
    details = [word for group in claim.details for word in group if word]
    choices = chain.from_iterable(combinations(details, count) for count in range(len(details) + 1))
    return ["_".join([claim.name, *chosen]) for chosen in islice(choices, _MAX_OTHER_STEMS)]


def _file_claim(image: Image) -> Claim:
    name = f"{words(image.module or '') or 'module'}.{_stem(image) or 'source'}"
    return Claim(name, (_values(image.variant), words(image.source or "").split("_")), image.origin)


def _values(variant: Variant) -> list[str]:
    return [words(f"{key} {value}") for key, value in variant]


def _stem(image: Image) -> str:
    """The file names of its sources, as far as they lie in the last characters of `image.source`."""
    stems: list[str] = []
    room = _MAX_READ
    for source in reversed(image.sources):
        if room <= 0:
            break
        stems.insert(0, PurePosixPath(source[-room:]).stem)
        room -= len(source) + 1
    return words(" ".join(stems))
