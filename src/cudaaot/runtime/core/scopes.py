"""A `with` block between two driver calls, which stay paired wherever a KeyboardInterrupt strikes.

A signal's handler can raise at the start of any Python function and after any call. So an `__exit__` written in Python
may never reach its first statement, and an `__enter__` may be left between a call and the line that notes it. Here
`__exit__` is the driver's own function, and the first call and its note are one step of the interpreter.
"""

import _thread
import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import starmap
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from cudaaot import driver


class _Exit(property):
    """Gives a `with` statement the instance's function, with no Python frame."""

    def __call__(self, scope: "Scope", *exception: object) -> None:
        """contextlib.ExitStack takes `__exit__` from the class."""
        scope._end(*exception)


class Scope:
    """Calls `begin(*arguments)` on entry and, if that succeeded, `end` on exit. `end` comes from `as_exit`."""

    __slots__ = ("_arguments", "_begin", "_end")

    def __init__(self, begin: Any, arguments: tuple[object, ...], end: Callable[..., None]) -> None:
        self._begin, self._arguments, self._end = begin, arguments, end

    def __enter__(self) -> Any:
        driver.api()  # which refuses a host callback and a forked child
        statuses: list[int] = []
        try:
            return self._enter(statuses)
        except BaseException as error:
            if statuses == [driver.SUCCESS]:
                self._end(type(error), error, None)
            raise

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _Exit(attrgetter("_end"))

    def _enter(self, statuses: list[int]) -> Any:
        statuses.extend(starmap(self._begin, [self._arguments]))
        if statuses[0] != driver.SUCCESS:
            raise driver.failure(statuses[0], self._begin.__name__)


class RLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 runs a signal's handler between a C `__enter__` and its block, which would leave the lock held."""

    if sys.version_info >= (3, 14):

        def __enter__(self) -> None:
            acquired: list[bool] = []
            try:
                acquired.extend(map(self.acquire, [True]))
            except BaseException:
                if acquired:
                    self.release()
                raise


@cache
def entry(function: str, since: int, count: int = 1) -> Any:
    """A driver function of `count` pointers, as a scope's `begin`. Those of cuda.bindings can run Python."""
    begin = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count)(driver.address(function, since))
    begin.__name__ = function  # type: ignore[attr-defined]
    return begin


def as_exit(
    function: str, since: int, *arguments: object, then: Callable[[int, bool], None] | None = None
) -> Callable[..., None]:
    """A driver function with its arguments. C ignores the three that `__exit__` adds to them.

    `then` gets its status, and whether the block raised. An interrupt may keep that from running.
    """
    parameters: list[Any] = [*[ctypes.c_void_p] * len(arguments), *[ctypes.py_object] * 3]
    end: Any = ctypes.CFUNCTYPE(ctypes.c_int if then else None, *parameters)(driver.address(function, since))
    if then:
        end.errcheck = lambda status, _, given: then(status, given[-3] is not None)
    return partial(end, *arguments)
