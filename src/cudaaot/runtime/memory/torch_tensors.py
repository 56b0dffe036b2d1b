"""PyTorch's tensors, whose memory need not hold their values and can move while we point to it."""

import ctypes
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from cudaaot.errors import ArgumentError
from .. import extension
from ..values.refusals import Refusal
from . import dlpack

# What DLPack does not say of a tensor, the C launcher asks these. Each takes the address of an `at::Tensor`.
# The last is C++'s `bool at::native::is_neg(const at::Tensor&)`, and the others are of PyTorch's stable C interface.
_C_FUNCTIONS = {
    "data_ptr": "aoti_torch_get_data_ptr",
    "storage_size": "aoti_torch_get_storage_size",
    "storage_offset": "aoti_torch_get_storage_offset",
    "reinterpret": "aoti_torch__reinterpret_tensor",
    "delete": "aoti_torch_delete_tensor_object",
    "is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
}
_CURRENT_STREAM = "aoti_torch_get_current_cuda_stream"


class TensorAlias(NamedTuple):
    """A tensor's storage, and where the tensor lay in it when it was checked.

    The alias keeps the storage even if the tensor is given another, as `module.to()` does. But `resize_` gives the
    storage itself other memory, and frees the old.
    """

    tensor: Any  # or a capsule that holds an `at::Tensor`, if C made it
    impl: int  # its `c10::TensorImpl*`, which is all that an `at::Tensor` holds
    address: int
    storage_bytes: int  # how much of the storage it needs
    shape: tuple[int, ...]

    def has_moved(self) -> bool:
        if not hasattr(self.tensor, "data_ptr"):
            return not are_unmoved((self,))
        return bool(
            self.tensor.untyped_storage().nbytes() < self.storage_bytes or self.tensor.data_ptr() != self.address
        )


def checked_alias(tensor: Any, itemsize: int) -> TensorAlias | None:
    """None for an empty tensor, which needs no memory."""
    if 0 in tensor.shape:
        return None
    needs = "a tensor whose memory holds its values"
    if tensor.is_conj():
        raise Refusal(needs, "a lazy conjugate", "pass tensor.resolve_conj()")
    if tensor.is_neg():
        raise Refusal(needs, "a lazy negation", "pass tensor.resolve_neg()")
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * itemsize
    if (size := tensor.untyped_storage().nbytes()) < needed:
        raise Refusal(needs, f"one that spans {needed:,} bytes of a storage that was resized to {size:,}")
    connect()
    alias = tensor.detach()
    return TensorAlias(alias, alias._cdata, tensor.data_ptr(), needed, tuple(tensor.shape))


def aliases_among(owners: Iterable[object]) -> tuple[TensorAlias, ...]:
    return tuple(owner for owner in owners if isinstance(owner, TensorAlias))


def require_unmoved(aliases: Iterable[TensorAlias], subject: str, since: str, fix: str) -> None:
    for alias in aliases:
        if alias.has_moved():
            raise ArgumentError(
                f"{subject}: a tensor of shape {alias.shape} has lost the memory that it had at {since}, "
                f"as resize_ does to it; {fix}"
            )


def exchange_api(tensor: Any) -> int:
    """DLPack's table for C to read such tensors with, provided that each starts with its `at::Tensor`. Else 0."""
    first_member = ctypes.c_void_p.from_address(id(tensor) + object.__basicsize__)
    return (dlpack.exchange_api(type(tensor)) or 0) if first_member.value == tensor._cdata else 0


@cache
def connect() -> None:
    """Until this has succeeded, C declines every tensor."""
    if extension.available and (functions := c_functions()):
        extension.native.connect_torch(**functions)


def are_unmoved(aliases: tuple[TensorAlias, ...]) -> bool:
    """True if C has seen that no tensor has moved. Like a launch, it may decline."""
    return extension.available and extension.native.are_unmoved(aliases)


def c_functions() -> dict[str, int] | None:
    """Their addresses. If this PyTorch lacks one, its tensors are left to Python."""
    try:
        library = ctypes.CDLL(sys.modules["torch"]._C.__file__)  # a symbol is sought in its dependencies too
        symbols = _C_FUNCTIONS | ({"current_stream": _CURRENT_STREAM} if hasattr(library, _CURRENT_STREAM) else {})
        return {name: ctypes.cast(library[symbol], ctypes.c_void_p).value or 0 for name, symbol in symbols.items()}
    except (AttributeError, OSError):
        return None
