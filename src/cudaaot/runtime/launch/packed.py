"""A checked and packed launch, and queueing it from Python."""

import ctypes
from collections.abc import Mapping, Sequence
from itertools import accumulate

from cudaaot import driver
from ..core.captures import Capture, CapturedLaunch
from ..core.stream_refs import StreamRef
from ..memory import torch_tensors
from .arguments import Packer
from .config import configure, driver_config
from .loaded_kernel import LoadedKernel


class PackedLaunch:
    """It never changes, so any number of threads may submit it. It keeps alive all that it refers to."""

    def __init__(
        self,
        kernel: LoadedKernel,
        options: Mapping[str, object],
        values: Sequence[object],
        stream: StreamRef | None,
        op: object = None,
    ) -> None:
        packer = Packer(kernel.device, stream, kernel.members, op)
        if kernel.members:
            from .contracts import Checker

            parts = packer.arguments(kernel.name, kernel.info, values)
            self.config = Checker(kernel, packer.passed, parts, options).check()
        else:
            self.config = configure(kernel, options)
            parts = packer.arguments(kernel.name, kernel.info, values)
        self.kernel, self.owners = kernel, tuple(packer.owners)
        self.resources = (kernel.library, *packer.resources)
        self.aliases = torch_tensors.aliases_among(packer.owners)
        self._data = ctypes.create_string_buffer(b"".join(parts))
        starts = list(accumulate(map(len, parts), initial=ctypes.addressof(self._data)))
        self._pointers = (ctypes.c_void_p * len(starts))(*starts)
        self.parameters = ctypes.addressof(self._pointers) if parts else 0  # as cuLaunchKernel takes them

    def submit(self, stream: StreamRef, capture: Capture | None) -> None:
        """The stream's context must be current."""
        config, handle, name = self.config, self.kernel.handle, self.kernel.name
        if not config.is_empty:
            for resource in self.resources:
                resource.record_use(stream)
            if config.cluster or config.cooperative or config.dependent:
                extended = driver_config(config, stream.handle)
                driver.call("cuLaunchKernelEx", extended, handle, self.parameters, 0, about=name)
            else:
                shape = (*config.grid, *config.block, config.shared_bytes)
                driver.call("cuLaunchKernel", handle, *shape, stream.handle, self.parameters, 0, about=name)
        if capture and capture.ours:
            node = 0 if config.is_empty else int(driver.call("cuStreamGetCaptureInfo", stream.handle)[3][0])
            capture.launches.append(self.captured(node))
        elif capture:
            # Not the foreign arrays: PyTorch reuses their memory within its graph once they are dropped.
            capture.keep(self.resources)

    def captured(self, node: int) -> CapturedLaunch:
        return CapturedLaunch(node, self.kernel, self.config, self.resources, self.owners)
