"""Every exception that cudaaot raises."""


class Error(Exception):
    """The root of all cudaaot errors."""


class TargetError(Error, ValueError):
    """Text that names no SM."""


class ManifestError(Error, ValueError):
    """A manifest, or an argument that stands in for one of its keys, is wrong."""


class ToolchainError(Error, RuntimeError):
    """A CUDA tool is missing, or does not fit the others."""


class BuildError(Error, RuntimeError):
    """A build or an export could not finish."""


class CompileError(BuildError):
    """A compiler rejected a source. The message holds its diagnostics."""


class PackageError(Error, ValueError):
    """A package or binary cannot be read: it is missing, damaged, too large or too new."""


class KernelLookupError(Error, KeyError):
    """A name matches no kernel or variable, or several."""

    def __str__(self) -> str:
        # KeyError would show the message's repr.
        return str(self.args[0])


class NoImageError(Error, RuntimeError):
    """The package holds a kernel, but in no image that this GPU and driver can load."""
