"""A loaded kernel's resources, limits and occupancy."""

import math
from dataclasses import InitVar, dataclass, field
from typing import Any

from cudaaot import driver
from cudaaot.package.nested_types import Layouts
from cudaaot.signature import Type
from .core import contexts
from .core.devices import limits_of
from .launch import loaded_kernel
from .launch.config import Dimensions, check_block, check_cluster, check_shared_bytes, resident_blocks
from .launch.loaded_kernel import LoadedKernel


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    offset: int
    size: int
    _type: InitVar[Type | None] = None  # no field, so that equality, hashes and `astuple` see only those above

    def __post_init__(self, _type: Type | None) -> None:
        object.__setattr__(self, "_type", _type)

    @property
    def layout(self) -> dict[str, Any] | None:
        """Its type in the package format's keys, with fields, enumerators and a pointee's fields."""
        type_: Type | None = vars(self).get("_type")
        return Layouts().of(type_) if type_ else None


@dataclass(frozen=True)
class Info:
    """A kernel on one device. What is not recorded is None."""

    name: str
    symbol: str
    target: str
    signature: str
    params: tuple[Parameter, ...]
    registers: int
    shared_bytes: int
    stack_bytes: int | None
    spill_bytes: int | None
    max_threads: int  # in a block, by its launch bounds, its registers and the device
    required_block: Dimensions | None
    required_cluster: Dimensions | None
    max_dynamic_shared_bytes: int
    constants: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Occupancy:
    block: int  # threads
    blocks_per_multiprocessor: int
    grid: int  # the largest that is resident all at once, in a launch's units
    fraction: float  # of a multiprocessor's warps


def describe(kernel: LoadedKernel) -> Info:
    info = kernel.info

    def known(figure: int | None, attribute: str) -> int:
        """PTX records none, so the driver is asked."""
        if figure is not None:
            return figure
        return loaded_kernel.get_attribute(kernel.handle, kernel.device, attribute, kernel.name)

    return Info(
        name=info.name,
        symbol=info.symbol,
        target=str(info.target),
        signature=info.signature,
        params=tuple(Parameter(p.name, p.type.name, p.offset, p.size, p.type) for p in info.params),
        registers=known(info.registers, "NUM_REGS"),
        shared_bytes=known(info.shared_bytes, "SHARED_SIZE_BYTES"),
        stack_bytes=info.stack_bytes,
        spill_bytes=info.spill_bytes,
        max_threads=kernel.max_threads,
        required_block=info.required_block,
        required_cluster=info.required_cluster,
        max_dynamic_shared_bytes=kernel.max_shared_bytes,
        constants=dict(kernel.constants),
    )


def occupancy(kernel: LoadedKernel, block: object, shared_bytes: int, cluster: object) -> Occupancy:
    shared_bytes = check_shared_bytes(kernel, shared_bytes)
    if block is None:
        block = kernel.info.required_block or _best_block(kernel, shared_bytes)
    shape = check_block(kernel, block)
    resident = loaded_kernel.blocks_per_multiprocessor(kernel, shape, shared_bytes)
    threads, limits = math.prod(shape), limits_of(kernel.device)
    occupied = resident * math.ceil(threads / limits.warp_size) * limits.warp_size
    grid = resident_blocks(kernel, shape, shared_bytes, check_cluster(kernel, cluster)) // math.prod(kernel.grid_unit)
    return Occupancy(threads, resident, grid, occupied / limits.threads_per_multiprocessor)


def _best_block(kernel: LoadedKernel, shared_bytes: int) -> int:
    with contexts.current(kernel.device):
        handle = loaded_kernel.in_context(kernel)
        return int(driver.call("cuOccupancyMaxPotentialBlockSize", handle, 0, shared_bytes, 0, about=kernel.name)[1])
