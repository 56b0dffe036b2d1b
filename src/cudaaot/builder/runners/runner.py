"""What the local pool and a cluster have in common."""

from collections.abc import Callable, Mapping
from typing import Protocol

from ..inputs.host_code import host_code
from ..inputs.pch_family import Family, leading_headers, may_precompile
from ..job import Job, Outcome

Jobs = Mapping[str, Job]  # by cache key
ReadContent = Callable[[str], bytes]  # a file's content by its digest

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


def families(jobs: Jobs, contents: ReadContent) -> dict[Family | str, list[str]]:
    """The keys, with the longest jobs first, by the precompiled header that they can share or else by themselves."""
    found: dict[Family | str, list[str]] = {}
    leading: dict[object, list[str]] = {}
    for key in sorted(jobs, key=lambda key: -_cost(jobs[key])):
        job, headers = jobs[key], []
        if may_precompile(job):
            if (source := (job.tree.digest, job.sources, job.compiler)) not in leading:
                text = job.source_text(contents)
                leading[source] = [] if host_code(job, text) else leading_headers(text, job.tree)[0]
            headers = leading[source]
        found.setdefault(Family.of(job, headers) if headers else key, []).append(key)
    return found


def _cost(job: Job) -> int:
    """A guess at how long a job takes."""
    return (len(job.tree.system) + len(job.tree.files) + 10 * len(job.kernels)) * (2 if job.product == "image" else 1)
