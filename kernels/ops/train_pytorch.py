"""Trains a feed-forward block with layer_ops, and checks it against the same block in PyTorch's own operators."""

from collections.abc import Callable

import layer_ops
import torch
from torch import Tensor
from torch.nn import functional

ROWS, WIDTH, HIDDEN, STEPS = 64, 96, 200, 10


def train(rmsnorm: Callable[..., Tensor], swiglu: Callable[..., Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Each step's loss, and the final parameters."""
    torch.manual_seed(0)
    x, target = torch.randn(2, ROWS, WIDTH, device="cuda")
    shapes = [(WIDTH, WIDTH), (WIDTH, HIDDEN), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
    matrices = [torch.randn(shape, device="cuda") / shape[0] ** 0.5 for shape in shapes]
    parameters = [each.requires_grad_() for each in (torch.ones(WIDTH, device="cuda"), *matrices)]
    scale, embed, gate, up, down = parameters
    optimizer, losses = torch.optim.SGD(parameters, lr=0.5), []
    for _ in range(STEPS):
        hidden = rmsnorm(x @ embed, scale)
        loss = functional.mse_loss(swiglu(hidden @ gate, hidden @ up) @ down, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), parameters


ours = train(layer_ops.rmsnorm, layer_ops.swiglu)
theirs = train(lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), lambda gate, up: functional.silu(gate) * up)
torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
print(f"The loss fell from {ours[0][0]:.3f} to {ours[0][-1]:.3f}, as with PyTorch's own operators.")
