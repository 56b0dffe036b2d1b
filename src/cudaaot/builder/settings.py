"""How a build runs, and how it reports progress. None of this changes the package."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaaot.errors import BuildError, ManifestError

DEFAULT_TIMEOUT = 1800.0

# The cache's folder for a user who has no home. Nothing can be read or written there.
NO_CACHE_DIR = Path(os.devnull, "cudaaot")
NO_CACHE_REASON = "there is no cache, since this user has no home folder; set CUDAAOT_CACHE_DIR"

_UNITS = ["", "k", "m", "g", "t"]


class Settings(NamedTuple):
    jobs: int | None  # None for as many as fit
    timeout: float  # in seconds, for each job
    cache: bool
    cache_dir: Path
    cache_size: int
    remote_cache: str | None
    remote_cache_read_only: bool
    scheduler: str | None
    explain: bool = True  # keep a record of this build, to say why the next one's jobs run
    prune: bool = True  # the cache, before the package is written


class Progress:
    """Ignores every event. The command line's subclasses show them."""

    def planned(self, count: int) -> None:
        """This many more jobs are about to run."""

    def finished(self, label: str, failed: bool) -> None:
        """A job has ended."""

    def message(self, text: str) -> None:
        """A warning or a note."""


def resolve_settings(
    *,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    cache: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    remote_cache: str | None = None,
    remote_cache_read_only: bool = False,
    scheduler: str | None = None,
) -> Settings:
    """Check what the caller gave, and take the rest from the environment."""
    if not (jobs is None or (isinstance(jobs, int) and jobs > 0)):
        raise ManifestError(f"jobs must be a whole number above zero, but is {jobs!r}")
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ManifestError(f"timeout must be a number of seconds above zero, but is {timeout!r}")
    try:
        cache_size = parse_size(os.environ.get("CUDAAOT_CACHE_SIZE") or "5GB")
    except BuildError as error:
        raise BuildError(f"CUDAAOT_CACHE_SIZE: {error}") from None
    if remote_cache is None:
        remote_cache = os.environ.get("CUDAAOT_REMOTE_CACHE")
    # Any value but a plain "no" counts, since a misspelling must not let an untrusted build write.
    switch = os.environ.get("CUDAAOT_REMOTE_CACHE_READ_ONLY", "").strip().lower()
    return Settings(
        jobs,
        timeout,
        cache,
        cache_dir=Path(cache_dir or os.environ.get("CUDAAOT_CACHE_DIR") or _user_cache()).absolute(),
        cache_size=cache_size,
        remote_cache=remote_cache if cache else None,
        remote_cache_read_only=remote_cache_read_only or switch not in ("", "0", "false", "no", "off"),
        scheduler=scheduler,
    )


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", text.strip().lower())
    if not match:
        raise BuildError(f'"{text}" is not a size; write one like 500MB or 20GB')
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS.index(match[2]))


def _user_cache() -> Path:
    import platformdirs

    try:
        folder = platformdirs.user_cache_path("cudaaot")
    except RuntimeError:
        return NO_CACHE_DIR
    return NO_CACHE_DIR if folder.parts[0] == "~" else folder  # older releases of platformdirs leave the "~"
