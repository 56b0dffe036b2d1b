"""The images of one package that the driver has loaded."""

from collections.abc import Sequence
from typing import Protocol, TypeVar
from weakref import WeakSet

from cudaaot import driver
from cudaaot.errors import ClosedError, DriverTooOldError
from cudaaot.image import Image
from cudaaot.package.reader import PackageFile
from cudaaot.package.selection import select
from ..core import contexts
from ..core.lifetime import Resource
from ..core.scopes import RLock

T = TypeVar("T")


class Dependent(Protocol):
    """A kernel or a variable, which closes with its package."""

    def _release(self) -> None: ...


class LoadedImages:
    """Shared by a package and its kernels, so that a kernel works on after the package is collected."""

    def __init__(self, file: PackageFile) -> None:
        self._file: PackageFile | None = file
        self._label = file.name
        self._loaded: dict[tuple[object, ...], Resource] = {}
        self.lock = RLock()
        self.dependents: WeakSet[Dependent] = WeakSet()

    @property
    def file(self) -> PackageFile:
        if self._file is None:
            raise ClosedError(f"the package {self._label} is closed")
        return self._file

    def load(self, name: str, holders: Sequence[tuple[Image, T]], device: int) -> tuple[Resource, Image, T]:
        """Load the best image for a device, once, so that its kernels all see the same variables."""
        image, held = select(name, holders, driver.capability(device), driver.version(), driver.device_name(device))
        # Not by checksum: equal images from two modules each have their own variables.
        key = (image.origin, image.target)
        with self.lock:
            file = self.file
            if key not in self._loaded:
                _check_release(name, image)
                data = file.read(image) + b"\0"  # PTX is read as a C string
                with contexts.current(device), contexts.relaxed():
                    about = f"{name}: loading its {image.target} image"
                    handle = driver.call("cuLibraryLoadData", data, [], [], 0, [], [], 0, about=about)
                self._loaded[key] = Resource(device, int(handle), "cuLibraryUnload")
            return self._loaded[key], image, held

    def __reduce__(self) -> tuple[object, ...]:
        return LoadedImages, (self.file,)

    def close(self) -> None:
        with self.lock:
            file, self._file = self._file, None
            for dependent in list(self.dependents):
                dependent._release()
            self._loaded.clear()
        if file:
            file.close()


def _check_release(name: str, image: Image) -> None:
    """A cubin needs a driver of its toolkit's major release. An older one would say only that the image is invalid."""
    release = image.assembler and image.assembler.release
    if image.kind == "cubin" and release and release[0] > driver.version()[0]:
        major, minor = driver.version()
        raise DriverTooOldError(
            f"{name} was built with CUDA {release[0]}.{release[1]}, and the driver is for CUDA {major}.{minor}; "
            f"update the driver, or rebuild with CUDA {major}"
        )
