"""A launch's configuration, checked here since the driver answers nearly every mistake with INVALID_VALUE."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cudaaot import driver
from cudaaot.errors import ArgumentError
from ..core import contexts
from ..core.devices import limits_of
from ..values import scalars
from ..values.refusals import show
from .loaded_kernel import LoadedKernel, blocks_per_multiprocessor, in_context

Extent = int | Sequence[int]
Dimensions = tuple[int, int, int]

MAX_CLUSTER_BLOCKS = 16


class LaunchConfig(NamedTuple):
    """The launch keywords but `stream`, checked."""

    grid: Dimensions
    block: Dimensions
    shared_bytes: int
    cluster: Dimensions | None
    cooperative: bool
    dependent: bool

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid


def configure(kernel: LoadedKernel, options: Mapping[str, object]) -> LaunchConfig:
    """A keyword that is None counts as not passed."""
    config = LaunchConfig(**{keyword: check(kernel, options.get(keyword)) for keyword, check in KEYWORD_CHECKS.items()})
    require_fit(kernel, config)
    return config


def require_fit(kernel: LoadedKernel, config: LaunchConfig) -> None:
    """The rules that join several keywords."""
    shape = None if kernel.blocks_are_clusters else config.cluster or kernel.info.required_cluster
    if shape and any(blocks % size for blocks, size in zip(config.grid, shape, strict=True)):
        raise ArgumentError(f"{kernel.name}: the grid {config.grid} is not a multiple of the cluster {shape}")
    if config.cooperative:
        resident = resident_blocks(kernel, config.block, config.shared_bytes, config.cluster)
        if (blocks := math.prod(config.grid) * math.prod(kernel.grid_unit)) > resident:
            raise ArgumentError(
                f"{kernel.name}: a cooperative grid must be resident all at once, which {resident:,} such blocks "
                f"can be on device {kernel.device}, but got {blocks:,}"
            )


def resident_blocks(kernel: LoadedKernel, block: Dimensions, shared_bytes: int, cluster: Dimensions | None) -> int:
    """How many blocks the device runs at once. Even clusters of one block can fit fewer than plain blocks do."""
    shape = cluster or kernel.info.required_cluster
    if not shape:
        return blocks_per_multiprocessor(kernel, block, shared_bytes) * limits_of(kernel.device).multiprocessors
    one_cluster = driver_config(LaunchConfig(shape, block, shared_bytes, shape, cooperative=False, dependent=False), 0)
    with contexts.current(kernel.device):
        clusters = driver.call("cuOccupancyMaxActiveClusters", in_context(kernel), one_cluster, about=kernel.name)
    return int(clusters) * math.prod(shape)


def check_block(kernel: LoadedKernel, block: object) -> Dimensions:
    limits, info = limits_of(kernel.device), kernel.info
    checked = _dimensions(kernel, "block", block, 1, limits.block)
    if kernel.blocks_are_clusters and info.required_block and checked == (1, 1, 1):
        checked = info.required_block  # CUDA's placeholder for such a kernel's block
    threads = math.prod(checked)
    if info.required_block and checked != info.required_block:
        raise ArgumentError(f"{kernel.name} was compiled for block={info.required_block}, but got {checked}")
    if threads > kernel.max_threads:
        if threads > limits.threads_per_block:
            limit = f"device {kernel.device} allows {limits.threads_per_block}"
        elif info.max_threads == kernel.max_threads:
            limit = f"its __launch_bounds__ allow {kernel.max_threads}"
        else:
            limit = f"the registers that it uses allow {kernel.max_threads}"
        raise ArgumentError(f"{kernel.name}: the block has {threads} threads, but {limit}")
    return checked


def check_shared_bytes(kernel: LoadedKernel, shared_bytes: object) -> int:
    if shared_bytes is None:
        return 0
    size = scalars.checked(f"{kernel.name}: shared_bytes", shared_bytes, 0, (1 << 63) - 1)
    if size > kernel.max_shared_bytes:
        total = limits_of(kernel.device).shared_bytes_per_block
        raise ArgumentError(
            f"{kernel.name}: shared_bytes is {size}, but at most {kernel.max_shared_bytes} fit: device "
            f"{kernel.device} has {total} for a block, and {total - kernel.max_shared_bytes} are static"
        )
    return size


def check_cluster(kernel: LoadedKernel, cluster: object) -> Dimensions | None:
    if cluster is None:
        return None
    name, required = kernel.name, kernel.info.required_cluster
    if not kernel.has_clusters:
        raise ArgumentError(f"{name}: clusters need compute capability 9.0, which device {kernel.device} lacks")
    checked = _dimensions(kernel, "cluster", cluster, 1, (MAX_CLUSTER_BLOCKS,) * 3)
    if required and checked != required:
        raise ArgumentError(f"{name} was compiled for cluster={required}, but got {checked}")
    if math.prod(checked) > MAX_CLUSTER_BLOCKS:
        raise ArgumentError(f"{name}: a cluster has at most {MAX_CLUSTER_BLOCKS} blocks, but got {checked}")
    return checked


def _check_flag(keyword: str, kernel: LoadedKernel, flag: object) -> bool:
    return flag is not None and bool(scalars.checked(f"{kernel.name}: {keyword}", flag, 0, 1))


KEYWORD_CHECKS: dict[str, Callable[[LoadedKernel, object], Any]] = {
    "grid": lambda kernel, grid: _dimensions(kernel, "grid", grid, 0, kernel.max_grid),
    "block": check_block,
    "shared_bytes": check_shared_bytes,
    "cluster": check_cluster,
    "cooperative": partial(_check_flag, "cooperative"),
    "dependent": partial(_check_flag, "dependent"),
}


def _dimensions(kernel: LoadedKernel, keyword: str, given: object, low: int, high: Dimensions) -> Dimensions:
    if given is None:
        raise ArgumentError(f"{kernel.name}: {keyword}= is required")
    lengths = [scalars.plain(each) for each in (given if isinstance(given, tuple | list) else (given,))]
    checked = [int(length) for length in lengths if isinstance(length, int)]
    if not 1 <= len(checked) <= 3 or len(checked) < len(lengths):
        raise ArgumentError(f"{kernel.name}: {keyword} needs one to three integers, but got {show(given)}")
    x, y, z = (*checked, 1, 1)[:3]
    for axis, length, limit in zip("xyz", (x, y, z), high, strict=True):
        if not low <= length <= limit:
            raise ArgumentError(f"{kernel.name}: {keyword}.{axis} is {show(length)}, but must be {low} to {limit}")
    return x, y, z


def set_shape(structure: Any, config: LaunchConfig) -> None:
    """Fill the fields that CUlaunchConfig and CUDA_KERNEL_NODE_PARAMS have in common."""
    structure.gridDimX, structure.gridDimY, structure.gridDimZ = config.grid
    structure.blockDimX, structure.blockDimY, structure.blockDimZ = config.block
    structure.sharedMemBytes = config.shared_bytes


def driver_config(config: LaunchConfig, stream: int) -> object:
    """The same as a CUlaunchConfig."""
    api = driver.api()
    attributes = []

    def add(name: str) -> Any:
        attribute = api.CUlaunchAttribute()
        attribute.id = getattr(api.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        attributes.append(attribute)
        return attribute.value

    if config.cluster:
        shape = add("CLUSTER_DIMENSION").clusterDim
        shape.x, shape.y, shape.z = config.cluster
    if config.cooperative:
        add("COOPERATIVE").cooperative = 1
    if config.dependent:
        add("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    extended = api.CUlaunchConfig()
    set_shape(extended, config)
    extended.hStream, extended.attrs, extended.numAttrs = stream, attributes, len(attributes)
    return extended
