"""Kernels, choices of kernels, and bound launches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NoReturn

from cudaaot import driver
from cudaaot.errors import ArgumentError, NoImageError, StateError
from cudaaot.image import with_variant
from cudaaot.package.lookup import Match
from . import extension
from .core import captures, contexts, stream_refs
from .core.devices import Device, index_of
from .core.stream_refs import StreamLike, StreamRef
from .launch import fast_path, loaded_kernel, origins
from .launch.config import Extent, LaunchConfig
from .launch.loaded_images import LoadedImages
from .launch.loaded_kernel import LoadedKernel
from .launch.packed import PackedLaunch
from .launch.untraced import untraced
from .memory import torch_tensors
from .memory.borrowed import Lender
from .streams import Stream
from .values import scalars

if TYPE_CHECKING:  # its classes take a program's start two milliseconds
    from .kernel_info import Info, Occupancy


class Kernel(extension.Launchable):
    """A kernel of a package. Call it to launch it: `kernel(*arguments, grid=, block=, stream=)`."""

    def __init__(self, images: LoadedImages, match: Match) -> None:
        self._images, self._match = images, match
        self._loaded: dict[int, LoadedKernel] = {}
        self._fast_paths = {}
        with images.lock:
            images.dependents.add(self)

    @property
    def name(self) -> str:
        return self._match.name

    @property
    def variant(self) -> dict[str, str]:
        """Its matrix values, as text."""
        return dict(self._match.variant)

    @property
    def constants(self) -> dict[str, int]:
        """The values of its module's `constants`, if they are the same for every target. This touches no GPU."""
        first, *others = (dict(self._match.alias_in(*holder).constants) for holder in self._match.holders)
        if differing := [name for other in others for name in {**first, **other} if first.get(name) != other.get(name)]:
            raise StateError(
                f"{self.name}: the constant {differing[0]} differs between targets; use kernel.info(device).constants"
            )
        return first

    def __repr__(self) -> str:
        return f"<cudaaot.Kernel {with_variant(self.name, self._match.variant)}>"

    def __deepcopy__(self, memo: object) -> "Kernel":
        """Like a function, it is shared by the copies of a model that holds it."""
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """The pickle holds the whole package, once for all its kernels."""
        return Kernel, (self._images, self._match)

    if TYPE_CHECKING:  # the base class does this, in C where it can

        def __call__(  # type: ignore[override]
            self,
            /,
            *arguments: object,
            grid: Extent | None = None,
            block: Extent | None = None,
            stream: StreamLike | Lender | Literal["current"],
            shared_bytes: int | None = None,
            cluster: Extent | None = None,
            cooperative: bool | None = None,
            dependent: bool | None = None,
        ) -> None: ...

    def bind(
        self,
        /,
        *arguments: object,
        grid: Extent | None = None,
        block: Extent | None = None,
        shared_bytes: int | None = None,
        cluster: Extent | None = None,
        cooperative: bool | None = None,
        dependent: bool | None = None,
    ) -> "BoundLaunch":
        """Check and pack a launch once, to run it any number of times with `bound(stream=...)`."""
        options = {"grid": grid, "block": block, "shared_bytes": shared_bytes, "cluster": cluster}
        return BoundLaunch(self, arguments, {**options, "cooperative": cooperative, "dependent": dependent})

    def info(self, device: int | Device = 0) -> "Info":
        """The target, signature and limits of the image that this device gets."""
        from . import kernel_info

        return kernel_info.describe(self._load(index_of(device)))

    def occupancy(
        self,
        block: Extent | None = None,
        *,
        shared_bytes: int = 0,
        device: int | Device = 0,
        cluster: Extent | None = None,
    ) -> "Occupancy":
        """How many such blocks run at once. Without `block`, it suggests the size that keeps the most threads busy."""
        from . import kernel_info

        return kernel_info.occupancy(self._load(index_of(device)), block, shared_bytes, cluster)

    def set_carveout(self, percent: int | None, *, device: int | Device = 0) -> None:
        """Prefer that this share of the on-chip memory be shared memory, and the rest cache. None is the default."""
        value = -1 if percent is None else scalars.checked(f"{self.name}: the carve-out", percent, 0, 100)
        loaded = self._load(index_of(device))
        with contexts.current(loaded.device):
            loaded_kernel.set_attribute(loaded, "PREFERRED_SHARED_MEMORY_CARVEOUT", value)

    def _load(self, device: int) -> LoadedKernel:
        if loaded := self._loaded.get(device):
            return loaded
        with self._images.lock:
            library, image, info = self._images.load(self.name, self._match.holders, device)
            counts_clusters = self._images.file.blocks_are_clusters(image, info)
            alias = self._match.alias_in(image, info)
            loaded = self._loaded[device] = loaded_kernel.load(self.name, info, alias, library, device, counts_clusters)
            fast_path.connect(Stream)
            if path := fast_path.for_kernel(loaded):
                self._fast_paths[device] = path
        return loaded

    def _pack(
        self,
        device: int,
        options: Mapping[str, object],
        arguments: Sequence[object],
        stream: StreamRef | None,
        op: Lender | None = None,
    ) -> PackedLaunch:
        return PackedLaunch(self._load(device), options, arguments, stream, op)

    @untraced
    def _launch(self, /, *arguments: object, stream: object = None, **options: object) -> None:
        """The whole launch, in Python. C comes here for all that it does not handle, and for every refusal."""
        if unknown := [name for name in options if name not in LaunchConfig._fields]:
            raise ArgumentError(
                f"{self.name}: {unknown[0]} is no launch keyword. Kernel arguments are positional, and the "
                "keywords are grid, block, stream, shared_bytes, cluster, cooperative and dependent"
            )
        if isinstance(stream, Lender):
            stream._launch(self, options, arguments)
        else:
            ref = _resolve(self.name, stream, arguments, lambda: origins.makers_of(arguments))
            self._submit(ref, options, arguments, None)

    def _submit(
        self, stream: StreamRef, options: Mapping[str, object], arguments: Sequence[object], op: Lender | None
    ) -> None:
        with contexts.current(stream.device):
            capture = captures.capture_on(stream, self.name)
            self._pack(stream.device, options, arguments, None if capture else stream, op).submit(stream, capture)
        fast_path.register_numpy()

    def _fail(self, status: int, call: str) -> NoReturn:
        """The C launcher calls this when the driver returns an error."""
        raise driver.failure(status, call, self.name)

    def _release(self) -> None:
        self._fast_paths.clear()
        self._loaded.clear()


class Choice(Kernel):
    """Kernels of one name. Each launch takes the first that accepts it."""

    def __init__(self, images: LoadedImages, kernels: Sequence[Kernel]) -> None:
        first = kernels[0]._match
        shared = tuple(pair for pair in first.variant if all(pair in kernel._match.variant for kernel in kernels))
        super().__init__(images, Match(first.name, shared, ()))
        self._kernels = kernels
        self._fitting: dict[int, list[Kernel]] = {}  # by device

    @property
    def constants(self) -> dict[str, int]:
        """Those on which all its kernels agree."""
        first, *others = (kernel.constants for kernel in self._kernels)
        return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}

    def __repr__(self) -> str:
        variants = (with_variant(kernel.name, kernel._match.variant) for kernel in self._kernels)
        return f"<cudaaot.Kernel {' or '.join(variants)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Choice, (self._images, self._kernels)

    def _load(self, device: int) -> NoReturn:
        raise StateError(f"{self.name} is a choice of {len(self._kernels)} kernels here; look one up to ask about it")

    def _pack(
        self,
        device: int,
        options: Mapping[str, object],
        arguments: Sequence[object],
        stream: StreamRef | None,
        op: Lender | None = None,
    ) -> PackedLaunch:
        *earlier, last = self._fitting.get(device) or self._load_all(device)
        for kernel in earlier:
            with suppress(ArgumentError):
                return kernel._pack(device, options, arguments, stream, op)
        return last._pack(device, options, arguments, stream, op)

    def _load_all(self, device: int) -> list[Kernel]:
        """Those that have an image for the device."""
        fitting = []
        with self._images.lock:
            for kernel in self._kernels:
                try:
                    kernel._load(device)
                    fitting.append(kernel)
                except NoImageError:
                    if not fitting and kernel is self._kernels[-1]:
                        raise
            self._fitting[device] = fitting
            if path := fast_path.for_choice([kernel._fast_paths.get(device) for kernel in fitting]):
                self._fast_paths[device] = path
        return fitting

    def _release(self) -> None:
        super()._release()
        self._fitting.clear()


class BoundLaunch(extension.Launchable):
    """A launch that lacks only its stream. It keeps its kernel and its arrays alive, also if they are closed."""

    def __init__(self, kernel: Kernel, arguments: tuple[object, ...], options: Mapping[str, object]) -> None:
        self._kernel, self._arguments, self._options = kernel, arguments, options
        self._makers = origins.makers_of(arguments)
        self._launches: dict[int, PackedLaunch] = {}
        self._fast_paths = {}
        self._on(origins.default_device(arguments))

    def __repr__(self) -> str:
        return f"<cudaaot.BoundLaunch of {self._kernel.name}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a BoundLaunch belongs to this process, and cannot be pickled or copied; bind its kernel again"
        )

    if TYPE_CHECKING:

        def __call__(self, *, stream: StreamLike | Literal["current"]) -> None: ...  # type: ignore[override]

    def _on(self, device: int) -> PackedLaunch:
        if device not in self._launches:
            launch = self._launches[device] = self._kernel._pack(device, self._options, self._arguments, None)
            library, its_device = next(iter(self._makers.values())) if len(self._makers) == 1 else (None, None)
            if path := fast_path.for_launch(launch, library if its_device == device else None):
                self._fast_paths[device] = path
        return self._launches[device]

    @untraced
    def _launch(self, /, *arguments: object, stream: object = None, **unknown: object) -> None:
        if arguments or unknown:
            raise ArgumentError(
                f"{self._kernel.name}: a bound launch takes only stream=; bind again to change the rest"
            )
        ref = _resolve(self._kernel.name, stream, self._arguments, lambda: self._makers)
        launch = self._on(ref.device)
        torch_tensors.require_unmoved(launch.aliases, self._kernel.name, "bind", "bind again")
        with contexts.current(ref.device):
            launch.submit(ref, captures.capture_on(ref, self._kernel.name))

    def _fail(self, status: int, call: str) -> NoReturn:
        self._kernel._fail(status, call)


def _resolve(
    kernel: str, stream: object, arguments: Sequence[object], makers: Callable[[], origins.Makers]
) -> StreamRef:
    try:
        if origins.is_current(stream):
            return origins.current_stream(makers())
        return stream_refs.resolve(stream, lambda: origins.default_device(arguments))
    except ArgumentError as error:
        raise ArgumentError(f"{kernel}: {error}") from None
