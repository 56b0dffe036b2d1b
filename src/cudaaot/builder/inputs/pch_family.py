"""Which jobs can share a precompiled header."""

from ..job import Job

# With fewer toolkit headers than this, writing a precompiled header takes longer than it saves.
MIN_HEADERS_FOR_PCH = 100


def pch_family(job: Job) -> object:
    """Equal for jobs that can share one. None if this job has no use for one."""
    needs_none = job.link or job.compiler == "nvcc" or job.options.pre_include
    if needs_none or len(job.tree.system) < MIN_HEADERS_FOR_PCH:
        return None
    return job.product, job.sources, job.target, job.tree.digest, job.include, job.options
