"""Compile CUDA kernels ahead of time, and launch them with checked arguments.

This module is the whole public API. Names load on first use, so that the command line does not pay
for the runtime, nor a deployed app for the builder.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would cost more than the rest of this module

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cudaaot.builder.build import BuildResult as BuildResult
    from cudaaot.builder.build import build as build
    from cudaaot.errors import BuildError as BuildError
    from cudaaot.errors import CompileError as CompileError
    from cudaaot.errors import Error as Error
    from cudaaot.errors import KernelLookupError as KernelLookupError
    from cudaaot.errors import ManifestError as ManifestError
    from cudaaot.errors import NoImageError as NoImageError
    from cudaaot.errors import PackageError as PackageError
    from cudaaot.errors import ToolchainError as ToolchainError
    from cudaaot.jit import compile as compile

_HOMES = {
    "builder.build": ("BuildResult", "build"),
    "errors": (
        "BuildError",
        "CompileError",
        "Error",
        "KernelLookupError",
        "ManifestError",
        "NoImageError",
        "PackageError",
        "ToolchainError",
    ),
    "jit": ("compile",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'cudaaot' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"cudaaot.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
