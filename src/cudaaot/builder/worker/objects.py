"""Which prebuilt code joins a link: every object among the sources, and the members of libraries that are needed.

nvJitLink takes an archive whole, with kernels that nobody asked for and with second definitions of what the sources
define. So members are chosen here, as the host's linker chooses them, and only once a link has failed without them.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from cudaaot.binary.names import demangle
from cudaaot.errors import abridged
from cudaaot.toolchain.nvjitlink import Input
from ..job import Job
from ..sources import is_archive, is_container
from .frontend import JobFailed
from .prebuilt import Relocatable, linkage_of, read_relocatables

_MAX_NAMED = 5


class Objects:
    """A job's objects and libraries. `libraries` are those of `-l`, each a name and its bytes."""

    def __init__(self, job: Job, libraries: Sequence[tuple[str, bytes]]) -> None:
        self._job = job
        self._archives: list[tuple[str, bytes]] = []
        self.sources: list[Relocatable] = []
        self.members: list[Relocatable] = []  # those that were needed so far
        self.warnings: list[str] = []
        self._passed_over: list[str] = []  # what may be why a symbol stays undefined
        # With no other source there is nothing to resolve, so the archives' own kernels are what the module is for.
        takes_all = all(map(is_archive, job.sources))
        for name in filter(is_container, job.sources if job.link else ()):
            data = Path(name).read_bytes()
            found, whole = read_relocatables(job, name, data)
            if whole and not found:
                raise JobFailed(f"{whole[0]}: error: it was compiled without -dc, and so cannot be linked")
            if not found:
                self.warnings.append(f"{name}: warning: it has no device code")
            elif is_archive(name) and not takes_all:
                self._archives.append((name, data))
            elif unfit := next((each for each in found if not each.fits), None):
                raise JobFailed(f"{unfit.name}: error: it {unfit.lack}; compile it for {job.target} too")
            else:
                self.sources += found
        self._archives += libraries

    @property
    def linked(self) -> list[Relocatable]:
        return [*self.sources, *self.members]

    @property
    def has_libraries(self) -> bool:
        return bool(self._archives)

    @cached_property
    def _candidates(self) -> list[Relocatable]:
        fitting = []
        for name, data in self._archives:
            found, whole = read_relocatables(self._job, name, data)
            self._passed_over += [f"{each.name} {each.lack}" for each in found if not each.fits]
            self._passed_over += [f"{member} was compiled without -dc" for member in whole]
            fitting += [each for each in found if each.fits]
        return fitting

    @cached_property
    def _providers(self) -> dict[str, list[Relocatable]]:
        providers: dict[str, list[Relocatable]] = {}
        for member in self._candidates:
            for symbol in member.linkage.defined:
                providers.setdefault(symbol, []).append(member)
        return providers

    def take_members(self, undefined: Collection[str], own: Iterable[Input]) -> bool:
        """Add the first member that defines each symbol, and what it needs in turn. False if there is none."""
        taken, waiting = dict.fromkeys(self.members), sorted(undefined, reverse=True)
        linkages = [*map(linkage_of, own), *(each.linkage for each in self.linked)]
        defined = {symbol for linkage in linkages for symbol in linkage.defined}.difference(waiting)
        while waiting:
            symbol = waiting.pop()
            member = next((each for each in self._providers.get(symbol, ()) if each not in taken), None)
            if member and symbol not in defined:
                taken[member] = None
                defined |= member.linkage.defined
                waiting += sorted(member.linkage.undefined, reverse=True)
        if len(taken) == len(self.members) and not self._dropping(undefined):
            # LTO IR may define more than its host code shows. The optimiser drops the functions that nothing calls.
            unread = (each for each in self._candidates if not each.is_readable)
            taken |= dict.fromkeys(each for each in unread if defined.isdisjoint(each.linkage.strong))
        has_grown, self.members = len(taken) > len(self.members), list(taken)
        return has_grown

    def notes(self, undefined: Collection[str], toolkit: str) -> list[str]:
        """For a link that failed. The linker seldom says which input it could not read, or why."""
        if dropping := self._dropping(undefined):
            return [f"note: {dropping} has only LTO IR, which other code can call only from CUDA 13 on"]
        if undefined:
            return [f"note: {text}" for text in abridged(self._passed_over, _MAX_NAMED)]
        names = ", ".join(abridged([each.name for each in self.linked], _MAX_NAMED))
        return [f"note: the link has {names}, which must be undamaged, and of CUDA {toolkit} or older"] if names else []

    def _dropping(self, undefined: Collection[str]) -> str | None:
        """An input that defines one of these, and lost it: see `with_ltoir_callable`."""
        unread = (each for each in self.linked if not each.is_readable)
        return next((each.name for each in unread if each.linkage.defined.intersection(undefined)), None)

    def check_definitions(self, own: Iterable[Input]) -> None:
        """nvJitLink crashes on a symbol that two inputs define, or passes over it."""
        first: dict[str, str] = {}
        readable = [each.as_input() for each in self.linked if each.is_readable]
        for each in (*own, *readable):
            for symbol in sorted(linkage_of(each).strong):
                if symbol in first:
                    raise JobFailed(f"{each.name}: error: it defines {demangle(symbol)}, and so does {first[symbol]}")
                first[symbol] = each.name
