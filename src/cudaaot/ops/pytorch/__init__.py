"""Ops as PyTorch's operators. Import this only once the program has imported PyTorch.

A call takes one of three ways:

- A plain one runs in C, and never meets the dispatcher. C steps aside for the guards in `streams.py`.
- One that is plain but for needing a gradient goes from C to an `autograd.Function`, and from there back to C.
- Any other is `torch.ops.<library>.<op>`, whose kernels are in `operators.py`.
"""

from .operators import call, refresh_gradient, register

__all__ = ["call", "refresh_gradient", "register"]
