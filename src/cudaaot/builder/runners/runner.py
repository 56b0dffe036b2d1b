"""What the local pool and a cluster have in common."""

from collections.abc import Mapping
from typing import Protocol

from ..inputs.pch_family import pch_family
from ..job import Job, Outcome

Jobs = Mapping[str, Job]  # by cache key

# Making a precompiled header costs about one more compile, so it pays from the third job on.
MIN_JOBS_FOR_PCH = 3


class AssemblerUnavailable(Exception):
    """nvPTXCompiler could not be linked, which shows only once there is a job to run."""


class Runner(Protocol):
    def prepare(self, jobs: Jobs) -> None:
        """Get ready for any of these jobs to be added."""

    def add(self, jobs: Jobs) -> None:
        """Queue jobs that were prepared for."""

    def collect(self, seconds: float) -> dict[str, Outcome]:
        """Wait at most this long for a job to end, and return the outcomes of all that have."""

    def close(self) -> None:
        """Drop the jobs that have not ended."""


def families(jobs: Jobs) -> dict[object, list[str]]:
    """The keys, grouped by the precompiled header that their jobs can share, with the longest jobs first."""
    found: dict[object, list[str]] = {}
    for key in sorted(jobs, key=lambda key: -_cost(jobs[key])):
        found.setdefault(pch_family(jobs[key]) or key, []).append(key)
    return found


def _cost(job: Job) -> int:
    """A guess at how long a job takes."""
    return (len(job.tree.system) + len(job.tree.files) + 10 * len(job.kernels)) * (2 if job.product == "image" else 1)
