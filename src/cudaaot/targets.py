"""Targets, and the rules for which GPU runs which."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudaaot.errors import TargetError

_SPELLING = re.compile(r"(sm|compute)?[_-]?(?:([1-9][0-9]?)\.([0-9])|([1-9][0-9]{1,2}))([af]?)")
_SUFFIX_RANK = {"": 0, "f": 1, "a": 2}


class Target(NamedTuple):
    """`sm_90a` is Target(90, "a"), and `compute_80` is Target(80, virtual=True)."""

    sm: int
    suffix: str = ""
    virtual: bool = False

    @classmethod
    def parse(cls, text: str | int | float) -> "Target":
        """Read `sm_90`, `SM_90`, `sm90`, `90`, `9.0`, `9.0a` or `compute_90`."""
        match = _SPELLING.fullmatch(str(text).strip().lower())
        if not match:
            raise TargetError(f'{text!r} is not a target; write one like "sm_90", "sm_90a" or "sm_100f"')
        prefix, major, minor, whole, suffix = match.groups()
        return cls(int(whole or major + minor), suffix, prefix == "compute")

    def __str__(self) -> str:
        return f"{'compute' if self.virtual else 'sm'}_{self.sm}{self.suffix}"

    def as_ptx(self) -> "Target":
        return self._replace(virtual=True)

    def as_cubin(self) -> "Target":
        return self._replace(virtual=False)

    def runs_on(self, sm: int) -> bool:
        """Whether a GPU of this compute capability (86 for 8.6) can load the target."""
        if self.suffix == "a":
            return sm == self.sm
        if self.virtual and not self.suffix:
            return sm >= self.sm
        if self.sm in _STANDALONE or sm in _STANDALONE:
            return sm == self.sm
        return sm // 10 == self.sm // 10 and sm >= self.sm

    def builds_for(self, wanted: "Target") -> bool:
        """Whether code for this target can be assembled or linked into an image for another."""
        return self.runs_on(wanted.sm) and (not self.suffix or wanted.suffix in (self.suffix, "a"))

    @property
    def order(self) -> tuple[bool, int, str]:
        """For lists that people read: cubins first, and by SM."""
        return (self.virtual, self.sm, self.suffix)

    @property
    def rank(self) -> tuple[bool, int, int]:
        """Among targets that run on a GPU, the highest rank is the best."""
        return (not self.virtual, _SUFFIX_RANK[self.suffix], self.sm)


# Tegra parts, to which NVIDIA's promise of binary compatibility within a major version does not extend.
_STANDALONE = frozenset({53, 62, 72, 87, 101})


def listing(targets: Iterable[Target], separator: str = ", ") -> str:
    return separator.join(map(str, sorted(set(targets), key=lambda target: target.order)))


def capability(sm: int) -> str:
    """86 as "8.6"."""
    return f"{sm // 10}.{sm % 10}"
