"""Softmax on the GPU. The build hook generates `softmax_app.kernels` from cuda/softmax.cu."""

import numpy as np
from numpy.typing import NDArray

import cudaaot
from softmax_app import kernels


def softmax(scores: NDArray[np.float32], temperature: float = 1.0) -> NDArray[np.float32]:
    """The softmax of each row."""
    with cudaaot.Stream() as stream:
        data = stream.upload(scores)
        # The contract in pyproject.toml fills in the matrix's rows and columns, and chooses the grid.
        kernels.softmax(cudaaot.zeroed(data=data), temperature, stream=stream)
        result: NDArray[np.float32] = stream.download(data)
    return result


def main() -> None:
    try:
        print(softmax(np.array([[1, 2, 3], [5, 5, 5]], np.float32)))
    except cudaaot.Error as error:
        raise SystemExit(f"softmax-app: {error}") from None
