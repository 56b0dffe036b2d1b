"""The model of kernels/model at batch 1 beside PyTorch, eager and with a CUDA graph; then its kernels beside nvcc's.

Needs what bench_gemm.py needs. A step takes a NumPy array and returns one, in all three. A start is a new process that
reads the same weights from the page cache, takes one step and saves the result.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from bench_gemm import ROOT, build_twice, race, ratio
from torch.nn import functional

import cudaaot
from kernels.gemm import launch
from kernels.model.model import EPSILON, Model, Weights

LAYERS, WIDTH, HIDDEN = 8, 2048, 8192
ROUNDS, STEPS = 15, 30
MANY_TOKENS = 4096  # for timing one kernel, which must outlast its launch


class TorchModel:
    def __init__(self, weights, graph):
        self.weights = [torch.from_numpy(array).cuda() for array in weights]
        self.input, self.output = (torch.zeros(1, WIDTH, dtype=torch.float16, pin_memory=True) for _ in range(2))
        self.step = self.forward
        if graph:
            self.forward()  # cuBLAS cannot start up in a capture
            captured = torch.cuda.CUDAGraph()
            with torch.cuda.graph(captured):
                self.forward()
            self.step = captured.replay

    @torch.inference_mode()
    def forward(self):
        x = self.input.to("cuda", non_blocking=True)
        for gain, up, down in zip(*self.weights, strict=True):
            wide = functional.gelu(functional.linear(functional.rms_norm(x, (WIDTH,), gain, EPSILON), up))
            x.addmm_(wide, down.T)
        self.output.copy_(x, non_blocking=True)

    def __call__(self, x):
        self.input.numpy()[...] = x
        self.step()
        torch.cuda.current_stream().synchronize()
        return self.output.numpy().copy()


def seconds_to_result(command, output):
    """From starting a process to the moment that it has written its result, which leaves out its exit."""
    start = time.time()
    subprocess.run([sys.executable, "-W", "ignore", *command], cwd=ROOT, check=True)
    return output.stat().st_mtime - start


def time_starts(package_path, folder, count):
    files = [folder / "weights", folder / "inputs.npy", folder / "outputs.npy"]
    app = ["-m", "kernels.model.app", *files, "--package", package_path]
    commands = {
        "cudaaot, tuning as it starts": app,
        "cudaaot": [*app, "--choices", folder / "choices.json"],
        "PyTorch eager": [Path(__file__).absolute(), "--torch-app", "eager", *files],
        "PyTorch graph": [Path(__file__).absolute(), "--torch-app", "graph", *files],
    }
    seconds_to_result(commands["cudaaot"], files[-1])  # saves the choices
    print(f"Process start to first result, median of {count}:")
    for name, command in commands.items():
        print(f"  {name:30}{median(seconds_to_result(command, files[-1]) for _ in range(count)):7.2f} s")


def time_steps(package, weights, x):
    choices = {}
    models = {
        "cudaaot": Model(package, weights, choices=choices),
        "PyTorch eager": TorchModel(weights, graph=False),
        "PyTorch graph": TorchModel(weights, graph=True),
    }
    times = {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            start = time.perf_counter()
            for _ in range(STEPS):
                model(x)
            times[name].append((time.perf_counter() - start) / STEPS)
    expected = models["PyTorch eager"](x).astype(np.float64)
    print(f"A step, with {' and '.join(choices.values())}:")
    for name, model in models.items():
        difference = np.linalg.norm(model(x) - expected) / np.linalg.norm(expected)
        if not difference < 0.01:
            sys.exit(f"{name} differs from PyTorch eager by {difference}")
        step = median(times[name])
        print(f"  {name:30}{step * 1e6:7.0f} us, {sum(w.nbytes for w in weights) / step / 1e12:.2f} TB/s of weights")


def time_kernels(package, by_nvcc, weights):
    gain, up, down = (torch.from_numpy(array[0]).cuda() for array in weights)
    x, wide = (torch.randn(MANY_TOKENS, size, device="cuda").half() for size in (WIDTH, HIDDEN))
    out, wide_out = torch.empty_like(x), torch.empty_like(wide)
    binders = {
        "rms_norm": lambda kernel: kernel.bind(x, gain, out, ..., EPSILON),
        "up": lambda kernel: launch.bind(kernel, x, up, wide_out, ()),
        "down": lambda kernel: launch.bind(kernel, wide, down, out, cudaaot.zeroed(x=x)),
    }
    print(f"Each kernel at {MANY_TOKENS} tokens, and its time over that of nvcc's:")
    for name in ("rms_norm", "hopper/up", "hopper/down", "ampere/up", "ampere/down"):
        bind = binders[name.rpartition("/")[2]]
        for kernel in package.kernels(name):
            ours, nvcc = race(bind(kernel), bind(by_nvcc.kernel(name, **kernel.variant)))
            tile = "{M}x{N}".format(**kernel.variant) if kernel.variant else ""
            print(f"  {f'{name} {tile}':30}{median(ours):7.0f} us{ratio(ours, nvcc):8.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=3, help="how many processes of each kind to time")
    parser.add_argument("--torch-app", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.torch_app:
        kind, weights, inputs, outputs = options.torch_app
        model = TorchModel(Weights.load(weights), graph=kind == "graph")
        np.save(outputs, [model(x) for x in np.load(inputs)])
        return

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, by_nvcc = build_twice("model", folder)
        weights = Weights.random(LAYERS, WIDTH, HIDDEN)
        weights.save(folder / "weights")
        inputs = np.random.default_rng(1).standard_normal((1, 1, WIDTH)).astype(np.float16)
        np.save(folder / "inputs.npy", inputs)
        print(f"{LAYERS} layers of {WIDTH} x {HIDDEN} in float16, one token")
        time_steps(cudaaot.load(ours), weights, inputs[0])
        time_starts(ours, folder, options.starts)
        time_kernels(cudaaot.load(ours), cudaaot.load(by_nvcc), weights)


if __name__ == "__main__":
    main()
