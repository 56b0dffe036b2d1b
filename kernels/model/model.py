"""A stack of transformer feed-forward layers: x += gelu(rms_norm(x) @ up.T) @ down.T, in float16."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import cudaaot

EPSILON = 1e-6


class Weights(NamedTuple):
    gain: object  # (layers, width)
    up: object  # (layers, hidden, width)
    down: object  # (layers, width, hidden)

    @classmethod
    def random(cls, layers, width, hidden, seed=0):
        """Scaled so that each layer changes its input by about the input's own size."""
        generator = np.random.default_rng(seed)

        def normal(shape, mean, deviation):
            return (mean + deviation * generator.standard_normal(shape, np.float32)).astype(np.float16)

        return cls(
            normal((layers, width), 1, 0.1),
            normal((layers, hidden, width), 0, width**-0.5),
            normal((layers, width, hidden), 0, hidden**-0.5),
        )

    @classmethod
    def load(cls, folder):
        return cls(*(np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in cls._fields))

    def save(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, array in self._asdict().items():
            np.save(Path(folder, f"{name}.npy"), array)


class Model:
    """Call it with a (tokens, width) array. `choices` is as for `cudaaot.tune`."""

    def __init__(self, package, weights, tokens=1, choices=None, device=0):
        layers, hidden, width = weights.up.shape
        if weights.gain.shape != (layers, width) or weights.down.shape != (layers, width, hidden):
            raise ValueError(f"the weights' shapes do not fit each other: {[array.shape for array in weights]}")
        self._stream = stream = cudaaot.Stream(device)
        gain, up, down = (stream.upload(array) for array in weights)
        x, normed = stream.zeros((tokens, width), "float16"), stream.zeros((tokens, width), "float16")
        wide = stream.zeros((tokens, hidden), "float16")

        def bind_up(kernel):
            return [kernel.bind(normed, up[i], wide, ..., ..., ..., ()) for i in range(layers)]

        def bind_down(kernel):
            return [kernel.bind(wide, down[i], x, ..., ..., ..., cudaaot.zeroed(x=x)) for i in range(layers)]

        def tuned(name, bind):
            key = f"tokens={tokens}, width={width}, hidden={hidden}"
            # All the layers run in each trial: one layer's weights alone would stay in L2, as they never do in a step.
            best = cudaaot.tune(
                package.kernels(name), lambda each: _chain(bind(each)), stream=stream, choices=choices, key=key
            )
            return bind(best)

        norms = [package.kernel("rms_norm").bind(x, gain[i], normed, ..., EPSILON) for i in range(layers)]
        ups, downs = tuned("up", bind_up), tuned("down", bind_down)

        host_in, host_out = cudaaot.pinned(x.shape, x.dtype), cudaaot.pinned(x.shape, x.dtype)
        self._input, self._output = np.asarray(host_in), np.asarray(host_out)
        # A captured copy reads its source at each replay, so the graph is the whole step.
        with stream.capture() as self._graph:
            stream.copy(x, host_in)
            for layer in zip(norms, ups, downs, strict=True):
                _chain(layer)(stream=stream)
            stream.copy(host_out, x)

    def __call__(self, x):
        if x.shape != self._input.shape:
            raise ValueError(f"this model takes an array of shape {self._input.shape}, but got one of {x.shape}")
        self._input[...] = x
        self._graph.launch(stream=self._stream)
        self._stream.synchronize()
        return self._output.copy()


def _chain(launches):
    def run(*, stream):
        for each in launches:
            each(stream=stream)

    return run
