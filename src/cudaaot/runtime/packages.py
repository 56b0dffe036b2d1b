"""Opening a package, and taking kernels and variables from it."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol

from cudaaot import driver
from cudaaot.errors import ArgumentError, NoImageError, PackageError
from cudaaot.image import Image, Variable, by_origin, variant_text
from cudaaot.package import lookup
from cudaaot.package.bare import open_package
from cudaaot.package.reader import PackageFile
from . import extension
from .core import contexts, lifetime
from .core.devices import Device, index_of
from .core.lifetime import Resource
from .kernels import Choice, Kernel
from .launch.loaded_images import LoadedImages
from .memory import array_refs
from .memory.buffers import Buffer
from .values import dtypes, variants
from .values.dtypes import BY_NAME
from .values.refusals import show


class Readable(Protocol):
    """What `importlib.resources.files(...) / name` gives."""

    def read_bytes(self) -> bytes: ...


class Package(lifetime.Closable, extension.Finder):
    """Kernels and variables. Each image goes to the driver when something in it is first used."""

    def __init__(self, file: PackageFile, log: str = "") -> None:
        if not isinstance(file, PackageFile):
            raise ArgumentError("a Package is not made directly; open one with cudaaot.load")
        self._name, self._version, self._log = file.name, file.version, log
        self._images = LoadedImages(file)
        self._found = {}  # by the objects that a lookup was given, for C
        self._by_query: dict[object, Kernel] = {}
        self._by_identity: dict[object, Kernel] = {}

    @property
    def name(self) -> str:
        return self._name

    @property
    def version(self) -> str | None:
        return self._version

    @property
    def log(self) -> str:
        """The compiler's warnings, for a package from `cudaaot.compile`."""
        return self._log

    def __repr__(self) -> str:
        return f"<cudaaot.Package {self.name}{f' {self.version}' if self.version else ''}>"

    if TYPE_CHECKING:  # the base class does this, in C where `_find` has answered before

        def kernel(self, name: str, /, **variant: object) -> Kernel: ...

    def _find(self, name: str, /, **variant: object) -> Kernel:
        file, variant = self._file_for(name), variants.concrete(variant)
        query = (name, *((key, type(value), variant_text(value)) for key, value in variant.items()))
        if query not in self._by_query:
            kernels = list(dict.fromkeys(map(self._kernel, variants.find_choices(file, name, variant))))
            self._by_query[query] = kernels[0] if len(kernels) == 1 else Choice(self._images, kernels)
        return self._by_query[query]

    _find.__qualname__ = "Package.kernel"  # for Python's own message about a wrong call

    def kernels(self, name: str | None = None, /, **variant: object) -> list[Kernel]:
        """Every kernel, or every overload and variant of one name that has these matrix values."""
        if name is None and not variant:
            return [self._kernel(match) for match in lookup.all_kernels(self._images.file)]
        matches = lookup.find_kernels(self._file_for(name), str(name), variant, variants.dtypes_among(variant))
        return list(map(self._kernel, matches))

    def variable(self, name: str, /, device: int | Device = 0, **variant: object) -> Buffer:
        """A device's copy of a variable, to read with `stream.download` and write with `stream.copy` or `fill`."""
        holders = lookup.find_variable(self._file_for(name), name, variant, variants.dtypes_among(variant))
        index = index_of(device)
        with self._images.lock:
            library, _, variable = self._images.load(name, holders, index)
            buffer = _as_buffer(variable, library, index)
            self._images.dependents.add(buffer)
        return buffer

    def preload(self, device: int | Device = 0) -> None:
        """Load every kernel and variable that this device has an image for, so that no later use waits for that."""
        index = index_of(device)
        loads: list[Callable[[], object]] = [partial(kernel._load, index) for kernel in self.kernels()]
        for images in by_origin(self._images.file.images()):
            if holders := [(image, None) for image in images if image.variables and not image.kernels]:
                loads.append(partial(self._load_variables, holders, index))
        refusals = []
        for load_one in loads:
            try:
                load_one()
            except NoImageError as refusal:
                refusals.append(refusal)
        if refusals and len(refusals) == len(loads):
            raise refusals[0]

    def _load_variables(self, holders: list[tuple[Image, None]], device: int) -> None:
        """The driver loads an image into a context only once something in it is asked for."""
        library, image, _ = self._images.load(holders[0][0].variables[0].name, holders, device)
        _as_buffer(image.variables[0], library, device)

    def __deepcopy__(self, memo: object) -> "Package":
        """Like its kernels, it is shared by the copies of a model that holds it."""
        return self

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        """Kernels in the same pickle get the same images, and so the same variables."""
        return Package, (self._images.file, self._log), {"_images": self._images}

    def _file_for(self, name: object) -> PackageFile:
        if not isinstance(name, str):
            raise ArgumentError(f"the first positional argument is a name, as a string, but got {show(name)}")
        return self._images.file

    def _kernel(self, match: lookup.Match) -> Kernel:
        image, info = match.holders[0]
        identity = (match.name, match.variant, image.module, image.source, info.symbol, len(match.holders))
        if identity not in self._by_identity:
            self._by_identity[identity] = Kernel(self._images, match)
        return self._by_identity[identity]

    def _release(self) -> None:
        self._images.close()
        self._found.clear()


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview | Readable) -> Package:
    """Open a package, a cubin or a PTX file, from a path, from bytes or from a resource. This touches no GPU."""
    if isinstance(source, str | os.PathLike):
        return Package(open_package(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return Package(open_package(bytes(source)))
    if not hasattr(source, "read_bytes"):
        raise ArgumentError(f"load needs a path, bytes or an importlib resource, but got {show(source)}")
    try:
        data = source.read_bytes()
    except (OSError, KeyError) as error:  # a missing member of a zipped package gives either
        raise PackageError(f"{source} cannot be read: {error}") from None
    return Package(open_package(data, str(source)))


def _as_buffer(variable: Variable, library: Resource, device: int) -> Buffer:
    symbol = variable.symbol.encode()
    with contexts.current(device), contexts.relaxed():
        status, found = driver.attempt("cuLibraryGetGlobal", library.handle, symbol)
        if status != driver.SUCCESS:
            found = driver.call("cuLibraryGetManaged", library.handle, symbol, about=variable.name)
    address, size = map(int, found)
    dtype, shape = dtypes.of_variable(variable.type) if variable.type else (BY_NAME["uint8"], (size,))
    if math.prod(shape) * dtype.itemsize != size:
        dtype, shape = BY_NAME["uint8"], (size,)
    return Buffer(array_refs.make(address, dtype, shape, device, resource=library))
