"""When a watched build should look at its inputs again."""

import os
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple

from cudaaot.errors import BuildError

_QUIET_MS = 10  # the events of one save come within this of each other
_LONGEST_BURST_MS = 500
_IDLE_MS = 100
# Some changes raise no event, such as those from another machine. Looking for them takes this share of the time.
_POLL_SHARE = 0.02
_MIN_POLL_S = 1.0
_EVENT_SHARE = 0.25  # and looking after the events of other files takes at most this


class Watched(NamedTuple):
    files: frozenset[str]  # they need not exist
    folders: frozenset[str]  # each without those in it
    any_file: bool = False  # whether an edit to another file of these folders may matter too

    @classmethod
    def of(cls, files: Iterable[str], searched: Iterable[str]) -> "Watched":
        """The files, those that they link to, and the nearest folders that exist. `searched` are more folders."""
        given = set(map(os.path.abspath, files))
        real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, given))}
        paths = {os.path.join(real[os.path.dirname(path)], os.path.basename(path)) for path in given}
        paths |= {os.path.realpath(path) for path in paths if os.path.islink(path)}
        folders = {*map(os.path.dirname, paths), *map(os.path.realpath, searched)}
        return cls(frozenset(paths), frozenset(map(_nearest_folder, folders)))


def when_to_look(watched: Watched, *, at_once: bool) -> Generator[bool, None, None]:
    """Yield as soon as the watching has begun, and then after each event that may matter, and now and then without one.

    It yields whether one of the files was saved. It ends if the folders have to be watched anew.
    """
    try:
        from watchfiles import Change, watch
    except ImportError:
        raise BuildError("--watch needs watchfiles; install it with: pip install watchfiles") from None
    if at_once:
        yield False
    events = watch(
        *(folder for folder in watched.folders if folder.isprintable()),  # it takes only UTF-8
        watch_filter=None,
        debounce=_LONGEST_BURST_MS,
        step=_QUIET_MS,
        rust_timeout=_IDLE_MS,
        yield_on_timeout=True,
        recursive=False,
        ignore_permission_denied=True,
    )
    looked, took, may_matter = 0.0, 0.0, True
    while True:
        try:
            changes = next(events)
        except (FileNotFoundError, RuntimeError):  # a folder has gone, or a new file's name is not UTF-8
            time.sleep(_IDLE_MS / 1000)
            yield False
            return
        except OSError as error:
            raise BuildError(f"cannot watch the files: {error}; set WATCHFILES_FORCE_POLLING=1 to poll them") from None
        was_saved = any(path in watched.files for _, path in changes)
        may_matter |= any(watched.any_file or change != Change.modified for change, _ in changes)
        pause = took / _EVENT_SHARE if may_matter else max(_MIN_POLL_S, took / _POLL_SHARE)
        if was_saved or time.monotonic() - looked >= pause:
            looked, may_matter = time.monotonic(), False
            yield was_saved
            took = time.monotonic() - looked
        if any(change == Change.deleted and path in watched.folders for change, path in changes):
            return  # a new folder of that name would raise no events


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
