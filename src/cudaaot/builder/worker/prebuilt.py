"""The code that a job takes from fatbins, object files and static libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from cudaaot.binary import elf, fatbin, host
from cudaaot.binary.cubin import is_relocatable, read_cubin
from cudaaot.binary.linkage import Linkage, of_elf, read_linkage
from cudaaot.binary.ptx import read_ptx
from cudaaot.errors import PackageError
from cudaaot.image import Image
from cudaaot.package.selection import cuda_for_ptx
from cudaaot.targets import Target
from cudaaot.toolchain.nvjitlink import Input
from ..inputs.tools import Tools
from ..job import Job
from .frontend import JobFailed


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except PackageError as error:
        raise JobFailed(f"{name}: error: {error}") from None


def read_image(name: str, code: bytes) -> Image:
    with reading(name):
        return read_cubin(code) if code.startswith(elf.MAGIC) else read_ptx(code)


def linkage_of(given: Input) -> Linkage:
    with reading(given.name):
        return read_linkage(given.code)


def check_ptx(job: Job, name: str, ptx: Image, tools: Tools) -> None:
    if (needed := cuda_for_ptx(ptx.ptx_version or "")) > tools.toolkit.release:
        raise JobFailed(
            f"{name}: error: it has .version {ptx.ptx_version}, which came with CUDA {needed[0]}.{needed[1]}, and this "
            f"toolkit is CUDA {tools.toolkit.version}; upgrade the toolkit, or make the PTX with an older one"
        )
    own, wanted = ptx.target, job.target
    if not own.builds_for(wanted):
        raise JobFailed(
            f"{name}: error: it has .target {own.as_cubin()}, which cannot be built for {wanted}; give its module "
            f'targets = ["{own.as_cubin()}"], or make the PTX for {wanted.as_cubin()}'
        )


def from_fatbin(job: Job, name: str, data: bytes) -> Input:
    """What serves the target of a job that is not linked."""
    with reading(name):
        entry = fatbin.serving(fatbin.parts(data)[job.part], job.target)
        assert entry, "the plan has only targets that are served"
        return _as_input(name, data, entry)


def _as_input(name: str, data: bytes, entry: fatbin.Entry) -> Input:
    image, code = fatbin.read_entry(data, entry)
    if image.kind == "cubin" and image.target.sm != entry.sm:
        raise PackageError(f"its image for {entry.target} holds code for {image.target}")
    return Input(name, image.kind, code)


def _links_for(own: Target, wanted: Target) -> bool:
    """The linker takes a family's cubin for any GPU of the family, though the assembler would not take its PTX."""
    return own.runs_on(wanted.sm) if own.suffix == "f" and not own.virtual else own.builds_for(wanted)


class Relocatable:
    """One translation unit, in the forms that a job's target can be linked from. Each is expanded when it is used."""

    def __init__(self, job: Job, name: str, data: bytes, entries: list[fatbin.Entry], home: elf.Elf | None) -> None:
        self.name, self._data, self._home = name, data, home
        self.lack = f"has no code for {job.target}, only {fatbin.describe(entries)}"
        fitting = [entry for entry in entries if _links_for(entry.target, job.target)]
        fitting.sort(key=lambda entry: entry.target.rank, reverse=True)
        self._readable = next((entry for entry in fitting if entry.is_readable), None)
        self._ltoir = next((entry for entry in fitting if entry.is_ltoir), None)
        self.is_readable, self.has_ltoir = bool(self._readable), bool(self._ltoir)
        self.fits = self.is_readable or self.has_ltoir

    @cached_property
    def _code(self) -> Input:
        assert self._readable
        with reading(self.name):
            found = _as_input(self.name, self._data, self._readable)
            if found.form == "cubin" and not is_relocatable(found.code):
                raise PackageError("it is not relocatable, and so cannot be linked; compile it with nvcc -rdc=true")
        return found

    def as_input(self, lto: bool = False) -> Input:
        """Its LTO IR if that is asked for or is all that it has, else its cubin, else its PTX."""
        if self._ltoir and (lto or not self._readable):
            return Input(self.name, "fatbin", fatbin.alone(self._data, self._ltoir))
        return self._code

    @cached_property
    def linkage(self) -> Linkage:
        """Only the linker reads LTO IR, but nvcc gives its functions and variables namesakes in the host's code."""
        with reading(self.name):
            if self._readable:
                return read_linkage(self._code.code)
            return of_elf(self._home)._replace(undefined=frozenset()) if self._home else Linkage()


def read_relocatables(job: Job, name: str, data: bytes) -> tuple[list[Relocatable], list[str]]:
    """Those of a fatbin, an object file or an archive, and the names of the objects that were compiled without -dc."""
    found, whole = [], []
    with reading(name):
        if name.lower().endswith(".fatbin"):
            return [Relocatable(job, name, data, part, None) for part in fatbin.parts(data)], []
        for each in host.objects(data):
            shown = name if each.member is None else f"{name}({each.member})"
            found += [Relocatable(job, shown, data, part, each.file) for part in each.relocatable]
            if each.has_device_code and not each.relocatable:
                whole.append(shown)
    return found, whole
