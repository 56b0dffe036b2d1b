"""The calls that bench_calls.py times, as a library would write them. They take what the extension's functions take.

A kernel under "plain/" has no contract, so its caller reads sizes and strides and computes the grid, and nothing checks
shapes. Under "checked/" the contract does all that, as the extension does.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import cudaaot

Calls = dict[str, Callable[..., Any]]
SMEM = 128  # Traits<T>::kSmemSize, copied as a caller with no contract must


def saxpy(package: cudaaot.Package) -> Calls:
    plain, checked = package.kernel("plain/saxpy"), package.kernel("checked/saxpy")

    def counted(a: float, x: Tensor, y: Tensor) -> None:
        n = x.numel()
        plain(a, x, y, n, grid=(n + 255) // 256, block=256, stream="current")

    def contract(a: float, x: Tensor, y: Tensor) -> None:
        checked(a, x, y, ..., stream="current")

    return {"cudaaot": counted, "cudaaot, a contract": contract}


# Laid out by hand: the formatter would give each field a line.
# fmt: off
def gated(package: cudaaot.Package) -> Calls:
    def zeroed(x: Tensor, gate: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, row_scale: Tensor,
               hidden: Tensor, out: Tensor, alpha: float, beta: float) -> None:
        batch, rows, columns = x.shape
        xs, gs, rs, hs, os = x.stride(), gate.stride(), residual.stride(), hidden.stride(), out.stride()
        p = cudaaot.zeroed(
            x=x, gate=gate, residual=residual, weight=weight, bias=bias, row_scale=row_scale, hidden=hidden, out=out,
            batch=batch, rows=rows, columns=columns, x_batch_stride=xs[0], x_row_stride=xs[1],
            gate_batch_stride=gs[0], gate_row_stride=gs[1], residual_batch_stride=rs[0], residual_row_stride=rs[1],
            row_scale_batch_stride=row_scale.stride()[0], hidden_batch_stride=hs[0], hidden_row_stride=hs[1],
            out_batch_stride=os[0], out_row_stride=os[1], alpha=alpha, beta=beta, silu=True,
        )
        package.kernel("plain/gated", T=x.dtype)(p, grid=(rows, batch), block=128, stream="current")

    def as_dict(x: Tensor, gate: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, row_scale: Tensor,
                hidden: Tensor, out: Tensor, alpha: float, beta: float) -> None:
        batch, rows, columns = x.shape
        xs, gs, rs, hs, os = x.stride(), gate.stride(), residual.stride(), hidden.stride(), out.stride()
        p = {
            "x": x, "gate": gate, "residual": residual, "weight": weight, "bias": bias, "row_scale": row_scale,
            "hidden": hidden, "out": out, "batch": batch, "rows": rows, "columns": columns,
            "x_batch_stride": xs[0], "x_row_stride": xs[1], "gate_batch_stride": gs[0], "gate_row_stride": gs[1],
            "residual_batch_stride": rs[0], "residual_row_stride": rs[1],
            "row_scale_batch_stride": row_scale.stride()[0], "hidden_batch_stride": hs[0], "hidden_row_stride": hs[1],
            "out_batch_stride": os[0], "out_row_stride": os[1], "alpha": alpha, "beta": beta, "silu": True,
            "clamp": False, "low": 0.0, "high": 0.0, "causal": False, "causal_offset": 0,
        }
        package.kernel("plain/gated", T=x.dtype)(p, grid=(rows, batch), block=128, stream="current")

    def as_tuple(x: Tensor, gate: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, row_scale: Tensor,
                 hidden: Tensor, out: Tensor, alpha: float, beta: float) -> None:
        batch, rows, columns = x.shape
        xs, gs, rs, hs, os = x.stride(), gate.stride(), residual.stride(), hidden.stride(), out.stride()
        p = (
            x, gate, residual, weight, bias, row_scale, hidden, out, batch, rows, columns,
            xs[0], xs[1], gs[0], gs[1], rs[0], rs[1], row_scale.stride()[0], hs[0], hs[1], os[0], os[1],
            alpha, beta, True, False, 0.0, 0.0, False, 0,
        )
        package.kernel("plain/gated", T=x.dtype)(p, grid=(rows, batch), block=128, stream="current")

    def contract(x: Tensor, gate: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, row_scale: Tensor,
                 hidden: Tensor, out: Tensor, alpha: float, beta: float) -> None:
        p = cudaaot.zeroed(
            x=x, gate=gate, residual=residual, weight=weight, bias=bias, row_scale=row_scale, hidden=hidden, out=out,
            alpha=alpha, beta=beta, silu=True,
        )
        package.kernel("checked/gated", T=x.dtype)(p, stream="current")

    return {
        "cudaaot, zeroed": zeroed,
        "cudaaot, a dict": as_dict,
        "cudaaot, a tuple": as_tuple,
        "cudaaot, zeroed and a contract": contract,
    }
# fmt: on


def gemm(package: cudaaot.Package, resident: int) -> Calls:
    def arrays(a: Tensor, b: Tensor, c: Tensor, alpha: float) -> None:
        (m, k), n = a.shape, b.shape[0]
        grid = min((m + 63) // 64 * ((n + 63) // 64), resident)
        kernel = package.kernel("plain/gemm", T=a.dtype)
        kernel(a, b, c, m, n, k, {"alpha": alpha}, grid=grid, block=256, dependent=True, stream="current")

    def maps(a: Tensor, b: Tensor, c: Tensor, alpha: float) -> None:
        (m, k), n = a.shape, b.shape[0]
        grid = min((m + 63) // 64 * ((n + 63) // 64), resident)
        map_a = cudaaot.TensorMap(a, box=(8, 64), swizzle=128)
        map_b = cudaaot.TensorMap(b, box=(64, 64), swizzle=128)
        map_c = cudaaot.TensorMap(c, box=(64, 64), swizzle=128)
        kernel = package.kernel("plain/gemm", T=a.dtype)
        kernel(map_a, map_b, map_c, m, n, k, {"alpha": alpha}, grid=grid, block=256, dependent=True, stream="current")

    def contract(a: Tensor, b: Tensor, c: Tensor, alpha: float) -> None:
        package.kernel("checked/gemm", T=a.dtype)(a, b, c, ..., ..., ..., {"alpha": alpha}, stream="current")

    return {"cudaaot, arrays": arrays, "cudaaot, three TensorMaps": maps, "cudaaot, arrays and a contract": contract}


def rmsnorm(package: cudaaot.Package) -> Calls:
    def counted(x: Tensor, w: Tensor, bias: Tensor | None, eps: float) -> Tensor:
        out = torch.empty_like(x)
        rows, d = x.shape
        vec = 1 if d % 4 else 4
        block = min(1024, (d // vec + 31) // 32 * 32)
        kernel = package.kernel("plain/rmsnorm", T=x.dtype, VEC=vec)
        kernel(x, w, bias, out, d, d, eps, grid=rows, block=block, shared_bytes=SMEM + 4 * d, stream="current")
        return out

    def contract(x: Tensor, w: Tensor, bias: Tensor | None, eps: float) -> Tensor:
        out = torch.empty_like(x)
        package.kernel("checked/rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, bias, out, ..., ..., eps, stream="current")
        return out

    return {"cudaaot": counted, "cudaaot, a contract and VEC=(4, 1)": contract}


def rmsnorm_alone(package: cudaaot.Package, dtype: torch.dtype, rows: int, d: int) -> Calls:
    """Only the launch, so that what differs is the contract. The first has all its numbers ready."""
    vec = 1 if d % 4 else 4
    plain, checked = (package.kernel(f"{module}/rmsnorm", T=dtype, VEC=vec) for module in ("plain", "checked"))
    choice = package.kernel("checked/rmsnorm", T=dtype, VEC=(4, 1))
    block, shared, align = min(1024, (d // vec + 31) // 32 * 32), SMEM + 4 * d, vec * dtype.itemsize

    def bare(x: Tensor, w: Tensor, bias: Tensor | None, out: Tensor, eps: float) -> None:
        plain(x, w, bias, out, d, d, eps, grid=rows, block=block, shared_bytes=shared, stream="current")

    def contract(x: Tensor, w: Tensor, bias: Tensor | None, out: Tensor, eps: float) -> None:
        checked(x, w, bias, out, ..., ..., eps, stream="current")

    def chosen(x: Tensor, w: Tensor, bias: Tensor | None, out: Tensor, eps: float) -> None:
        choice(x, w, bias, out, ..., ..., eps, stream="current")

    def in_python(x: Tensor, w: Tensor, bias: Tensor | None, out: Tensor, eps: float) -> None:
        rows, d = shape = x.shape
        stride, step = x.stride()
        if out.shape != shape or step != 1 or w.numel() < d or d % vec or stride % vec or rows * stride >= 2**31:
            raise ValueError("the shapes do not fit")
        if (x.data_ptr() | w.data_ptr() | out.data_ptr()) % align:
            raise ValueError("an array is not aligned")
        if bias is not None and (bias.numel() < d or bias.data_ptr() % align):
            raise ValueError("the bias does not fit")
        block = min(1024, (d // vec + 31) // 32 * 32)
        plain(x, w, bias, out, d, stride, eps, grid=rows, block=block, shared_bytes=SMEM + 4 * d, stream="current")

    return {
        "no contract and no checks of shapes": bare,
        "the contract": contract,
        f"the contract, VEC=(4, 1), which takes {vec}": chosen,
        "no contract, its checks and arithmetic in Python": in_python,
    }
