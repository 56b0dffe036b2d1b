"""What `cudaaot.build` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BuildResult:
    package: Path
    compiled: int  # images that were compiled
    cached: int  # images that came from a cache
    skipped: tuple[str, ...]  # modules that serve none of the targets asked for
    messages: tuple[str, ...]  # warnings and notes, those of cached images too
    reasons: Mapping[str, str]  # why each job ran, by its name
