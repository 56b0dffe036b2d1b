"""What a device says of a kernel that it has loaded."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

from cudaaot import driver
from cudaaot.image import KernelInfo
from cudaaot.runtime import contexts, functions
from cudaaot.runtime.devices import limits_of
from cudaaot.runtime.functions import Function


@dataclass(frozen=True, kw_only=True)
class LoadedKernelInfo(KernelInfo):
    """What the package records of a kernel, with its limits on one device."""

    max_block_threads: int
    max_dynamic_shared_bytes: int


class Occupancy(NamedTuple):
    block: int  # threads
    blocks_per_multiprocessor: int
    grid: int  # the blocks that can be resident on the whole device
    fraction: float  # of a multiprocessor's warps


def describe(function: Function) -> LoadedKernelInfo:
    figures = {field.name: getattr(function.info, field.name) for field in fields(KernelInfo)}
    for figure, attribute in (("registers", "NUM_REGS"), ("shared_bytes", "SHARED_SIZE_BYTES")):
        if figures[figure] is None:  # PTX records neither
            figures[figure] = functions.get_attribute(function.handle, function.device, attribute, function.name)
    return LoadedKernelInfo(
        **figures, max_block_threads=function.max_threads, max_dynamic_shared_bytes=function.max_shared_bytes
    )


def occupancy(function: Function, block: object, shared_bytes: int) -> Occupancy:
    shared_bytes = functions.check_shared_bytes(function, shared_bytes)
    if block is None:
        block = function.info.required_block or _best_block(function, shared_bytes)
    shape = functions.check_block(function, block)
    resident = functions.blocks_per_multiprocessor(function, shape, shared_bytes)
    threads, limits = math.prod(shape), limits_of(function.device)
    occupied = resident * math.ceil(threads / limits.warp_size) * limits.warp_size
    return Occupancy(threads, resident, resident * limits.multiprocessors, occupied / limits.threads_per_multiprocessor)


def _best_block(function: Function, shared_bytes: int) -> int:
    with contexts.current(function.device):
        handle = functions.in_context(function)
        return int(driver.call("cuOccupancyMaxPotentialBlockSize", handle, 0, shared_bytes, 0, about=function.name)[1])
