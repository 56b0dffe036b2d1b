"""How a build runs. None of it changes the package."""

import os
from typing import NamedTuple

DEFAULT_TIMEOUT = 1800.0


class Settings(NamedTuple):
    jobs: int | None = None  # None for as many as fit
    timeout: float = DEFAULT_TIMEOUT  # in seconds, for each job
    cache: bool = True  # False turns the remote cache off too
    cache_dir: str | os.PathLike[str] | None = None
    remote_cache: str | None = None  # None for the environment's
    remote_cache_read_only: bool = False
    scheduler: str | None = None
    explain: bool = True  # keep a record of this build, to say why the next one's jobs run
