"""A kernel as one device has loaded it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudaaot import driver
from cudaaot.image import Alias, KernelInfo
from ..core import contexts
from ..core.devices import limits_of
from ..core.lifetime import Resource
from .members import Members


class LoadedKernel(NamedTuple):
    name: str
    info: KernelInfo
    device: int
    library: Resource
    handle: int  # a CUkernel
    max_threads: int
    max_shared_bytes: int  # dynamic
    blocks_are_clusters: bool  # a launch's grid counts clusters, as `__block_size__` has it
    constants: tuple[tuple[str, int], ...]
    members: Members | None  # of its contract

    def sets(self, keyword: str) -> bool:
        """Whether its contract sets this launch keyword."""
        return self.members is not None and getattr(self.members.contract, keyword) is not None

    @property
    def grid_unit(self) -> tuple[int, int, int]:
        """The blocks that one step of a launch's grid stands for."""
        return self.info.required_cluster if self.blocks_are_clusters and self.info.required_cluster else (1, 1, 1)

    @property
    def max_grid(self) -> tuple[int, int, int]:
        (x, y, z), unit = limits_of(self.device).grid, self.grid_unit
        return x // unit[0], y // unit[1], z // unit[2]

    @property
    def has_clusters(self) -> bool:
        return driver.capability(self.device) >= 90


def load(
    name: str, info: KernelInfo, alias: Alias, library: Resource, device: int, blocks_are_clusters: bool
) -> LoadedKernel:
    """Get the CUkernel, and opt in to all shared memory and cluster sizes, so that no launch sets an attribute."""
    with contexts.current(device), contexts.relaxed():
        handle = int(driver.call("cuLibraryGetKernel", library.handle, info.symbol.encode(), about=name))
        max_threads = get_attribute(handle, device, "MAX_THREADS_PER_BLOCK", name)
        shared = limits_of(device).shared_bytes_per_block - get_attribute(handle, device, "SHARED_SIZE_BYTES", name)
        kernel = LoadedKernel(
            name=name,
            info=info,
            device=device,
            library=library,
            handle=handle,
            max_threads=max_threads,
            max_shared_bytes=shared,
            blocks_are_clusters=blocks_are_clusters,
            constants=alias.constants,
            members=Members(alias.contract, info.params) if alias.contract else None,
        )
        set_attribute(kernel, "MAX_DYNAMIC_SHARED_SIZE_BYTES", shared)
        if kernel.has_clusters:
            # Where this is refused, launching a cluster of more than eight blocks is too.
            driver.attempt("cuKernelSetAttribute", _attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1, handle, device)
    return kernel


def get_attribute(handle: int, device: int, name: str, about: str) -> int:
    return int(driver.call("cuKernelGetAttribute", _attribute(name), handle, device, about=about))


def set_attribute(kernel: LoadedKernel, name: str, value: int) -> None:
    driver.call("cuKernelSetAttribute", _attribute(name), value, kernel.handle, kernel.device, about=kernel.name)


def _attribute(name: str) -> object:
    return getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def blocks_per_multiprocessor(kernel: LoadedKernel, block: Sequence[int], shared_bytes: int) -> int:
    query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
    with contexts.current(kernel.device):
        return int(driver.call(query, in_context(kernel), math.prod(block), shared_bytes, about=kernel.name))


def in_context(kernel: LoadedKernel) -> int:
    """The CUfunction for the current context, which some calls take in place of a CUkernel."""
    return int(driver.call("cuKernelGetFunction", kernel.handle, about=kernel.name))
