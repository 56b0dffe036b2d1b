"""RMSNorm and SwiGLU, with gradients, for PyTorch, JAX and CuPy. The build hook generates `layer_ops.kernels`."""

from typing import Any

import cudaaot
from cudaaot import Array, OpStream
from layer_ops.kernels import package

__all__ = ["rmsnorm", "swiglu"]


@cudaaot.op
def rmsnorm(x: Array, w: Array, eps: float = 1e-6, *, stream: OpStream) -> Array:
    """x / sqrt(mean(x²) + eps) * w, along the last axis."""
    out = stream.empty(x.shape, x.dtype)
    package.kernel("rmsnorm", T=x.dtype)(stream.dense(x), stream.dense(w), out, ..., eps, stream=stream)
    return out


@cudaaot.op
def rmsnorm_backward(grad: Array, x: Array, w: Array, eps: float, *, stream: OpStream) -> tuple[Array, Array]:
    dx, dw = stream.empty(x.shape, x.dtype), stream.zeros(w.shape, "float32")
    kernel = package.kernel("rmsnorm_backward", T=x.dtype)
    kernel(grad, stream.dense(x), stream.dense(w), dx, dw, ..., eps, stream=stream)
    return dx, dw


@rmsnorm.gradient
def _(grad: Any, x: Any, w: Any, eps: float) -> dict[str, Any]:
    dx, dw = rmsnorm_backward(grad, x, w, eps)
    return {"x": dx, "w": dw}  # dw is cast to w's dtype


@cudaaot.op
def swiglu(gate: Array, up: Array, *, stream: OpStream) -> Array:
    """silu(gate) * up"""
    if gate.shape != up.shape:  # the contract, which is for any number of axes, only counts elements
        raise ValueError(f"swiglu needs arrays of one shape, but got {gate.shape} and {up.shape}")
    out = stream.empty(gate.shape, gate.dtype)
    package.kernel("swiglu", T=gate.dtype)(stream.dense(gate), stream.dense(up), out, ..., stream=stream)
    return out


@cudaaot.op
def swiglu_backward(grad: Array, gate: Array, up: Array, *, stream: OpStream) -> tuple[Array, Array]:
    dgate, dup = stream.empty(gate.shape, gate.dtype), stream.empty(up.shape, up.dtype)
    kernel = package.kernel("swiglu_backward", T=gate.dtype)
    kernel(grad, stream.dense(gate), stream.dense(up), dgate, dup, ..., stream=stream)
    return dgate, dup


@swiglu.gradient
def _(grad: Any, gate: Any, up: Any) -> dict[str, Any]:
    dgate, dup = swiglu_backward(grad, gate, up)
    return {"gate": dgate, "up": dup}
