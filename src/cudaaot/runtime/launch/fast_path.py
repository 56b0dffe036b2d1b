"""The interface to the C launcher. Everything crosses it by name; c/python/launcher.h is the other side."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from cudaaot import driver
from .. import extension
from ..core import captures, contexts, lifetime, stream_refs
from ..core.devices import limits_of
from ..core.lifetime import Resource
from ..memory import libraries
from ..memory.array_refs import PINNED, ArrayRef, View, ViewParts
from ..memory.borrowed import Borrowed, Lender
from ..memory.buffers import Buffer
from ..memory.libraries import Library
from ..memory.torch_tensors import TensorAlias
from ..values import dtypes
from ..values.zeroed import zeroed
from .config import MAX_CLUSTER_BLOCKS
from .loaded_kernel import LoadedKernel
from .packed import PackedLaunch
from .tables import MemberTable, Reader, Row, parameter_offsets
from .tensor_maps import TensorMap

_integer_types: set[type] = set()  # NumPy's, once it is loaded
_real_types: set[type] = set()
_devices: dict[int, bytes] = {}  # a layout for each that has loaded a kernel, with which C makes a TensorMap


class FastPath(NamedTuple):
    """What C needs to run a kernel, a choice of kernels or a bound launch on one device."""

    layout: bytes  # a C struct
    kernel: LoadedKernel
    resources: tuple[Resource, ...]  # those that every launch uses
    readers: tuple[Reader, ...] = ()  # by member
    alternatives: tuple[Any, ...] = ()  # the FastPaths of a choice's later kernels
    # The rest are a bound launch's.
    launch: PackedLaunch | None = None  # which owns its parameters
    owners: tuple[object, ...] = ()
    aliases: tuple[TensorAlias, ...] = ()
    library: Library | None = None  # whose stream "current" is, if it is on this device


@cache
def connect(stream_type: type) -> None:
    """Until this has run, and in a forked child, C hands every call to Python."""
    kinds = [FastPath, Reader, Resource, stream_type, stream_refs.StreamRef, Buffer, TensorMap, ArrayRef, Library, View]
    kinds += [ViewParts, TensorAlias, captures.Capture, captures.ForeignCapture, captures.CapturedLaunch, zeroed]
    types = {kind.__name__: kind for kind in (*kinds, Borrowed, Lender)}
    if extension.available:
        tables = {
            "array_types": libraries.array_types,
            "integer_types": _integer_types,
            "real_types": _real_types,
            "dtypes": dtypes.BY_CODE,
            "devices": _devices,
            "foreign_streams": stream_refs.foreign,
            "fixed_handle_types": stream_refs.fixed_handle_types,
            "handle_readers": stream_refs.handle_readers,
            "callback_threads": driver.callback_threads,
            "our_captures": captures.ours,
            "foreign_captures": captures.foreign,
            "pending": lifetime.pending,
            "pinned": PINNED,
            "max_users": lifetime.MAX_USERS,
        }
        extension.native.connect(driver.address, extension.locator(types), types, tables)
        os.register_at_fork(after_in_child=extension.native.disconnect)


def register_numpy() -> None:
    """Let C read NumPy's scalars, if the program has loaded it."""
    if not _integer_types and (numpy := sys.modules.get("numpy")):
        _real_types.update({numpy.float16, numpy.float32})
        _integer_types.update({numpy.dtype(code).type for code in numpy.typecodes["AllInteger"]})


def for_kernel(kernel: LoadedKernel) -> FastPath | None:
    """None if every launch must go through Python."""
    if not extension.available:
        return None
    info, limits, members = kernel.info, limits_of(kernel.device), kernel.members
    if kernel.device not in _devices:
        _devices[kernel.device] = extension.native.make_layout(_destination(kernel))
    fields = _destination(kernel) | {
        "limits.max_grid": kernel.max_grid,
        "limits.max_block": tuple(limits.block),
        "limits.required_block": info.required_block or (),
        "limits.required_cluster": info.required_cluster or (),
        "limits.max_threads": kernel.max_threads,
        "limits.max_shared_bytes": kernel.max_shared_bytes,
        "limits.max_cluster_blocks": MAX_CLUSTER_BLOCKS if kernel.has_clusters else 0,
        "limits.blocks_are_clusters": kernel.blocks_are_clusters,
    }
    tables: dict[str, list[Row]] = {}
    variables: Sequence[str] = ()
    if members:
        from .contract_tables import ContractTables

        contract = ContractTables(members, parameter_offsets(info.params), limits.multiprocessors)
        fields, variables = fields | contract.fields, contract.variable_names
        tables = {"expressions": contract.expressions, "variables": contract.variables, "rules": contract.rules}
    try:
        table = MemberTable(info.params, kernel.device, members, variables)
        fields |= {"count": len(info.params), "data_bytes": table.data_bytes, "max_arrays": table.max_arrays + 1}
        layout = extension.native.make_layout(fields, members=table.rows, **tables)
    except OverflowError:
        return None
    return FastPath(layout, kernel, (kernel.library,), tuple(table.readers))


def for_choice(paths: Sequence[FastPath | None]) -> FastPath | None:
    first, *others = paths
    return first._replace(alternatives=tuple(others)) if first and all(others) else None


def for_launch(launch: PackedLaunch, library: Library | None) -> FastPath | None:
    if not extension.available:
        return None
    config = launch.config._replace(cluster=launch.config.cluster or (0, 0, 0))
    fields = {f"bound_config.{keyword}": value for keyword, value in config._asdict().items()}
    fields |= _destination(launch.kernel) | {"is_bound": True, "bound_parameters": launch.parameters}
    return FastPath(
        extension.native.make_layout(fields),
        launch.kernel,
        resources=tuple(dict.fromkeys(launch.resources)),
        launch=launch,
        owners=launch.owners,
        aliases=launch.aliases,
        library=library,
    )


def _destination(kernel: LoadedKernel) -> Row:
    return {
        "destination.device": kernel.device,
        "destination.capability": driver.capability(kernel.device),
        "destination.multiprocessors": limits_of(kernel.device).multiprocessors,
        "destination.context": contexts.primary(kernel.device),
        "destination.function": kernel.handle,
    }
