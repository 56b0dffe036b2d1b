from typing import Any

_Dimensions = tuple[int, int, int]
_Target = tuple[int, int, int]  # the device, its context and the kernel

class KernelBase:
    _plans: dict[int, Any]
    def __call__(self, /, *arguments: object, **options: object) -> None: ...

class BoundBase:
    _plans: dict[int, Any]
    def __call__(self, /, *arguments: object, **options: object) -> None: ...

def connect(
    functions: tuple[int, ...],
    slots: tuple[object, ...],
    stream_type: type,
    readers: dict[type, int],
    lasting_streams: dict[int, Any],
    steady_types: set[type],
    callback_threads: set[int],
    /,
) -> None: ...
def disconnect() -> None: ...
def describe_kernel(
    target: _Target,
    most_grid: _Dimensions,
    most_block: _Dimensions,
    most_threads: int,
    most_shared_bytes: int,
    most_cluster_blocks: int,
    required_block: _Dimensions,
    required_cluster: _Dimensions,
    slots: tuple[tuple[object, ...], ...],
    /,
) -> bytes | None: ...
def describe_launch(
    target: _Target,
    grid: _Dimensions,
    block: _Dimensions,
    shared_bytes: int,
    cluster: _Dimensions,
    cooperative: bool,
    dependent: bool,
    parameters: int,
    /,
) -> bytes: ...
def dlpack_deleters() -> tuple[int, int, int]: ...
