"""Softmax on the GPU. The build hook generates `softmax_app.kernels` from cuda/softmax.cu."""

import numpy as np
from numpy.typing import NDArray

import cudaaot
from softmax_app import kernels

ROWS_PER_BLOCK = 8


def softmax(scores: NDArray[np.float32], temperature: float = 1.0) -> NDArray[np.float32]:
    """The softmax of each row."""
    rows, columns = scores.shape
    with cudaaot.Stream() as stream:
        data = stream.upload(scores)
        matrix = kernels.Matrix(data=data, rows=rows, columns=columns)
        blocks = (rows + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK
        kernels.softmax(matrix, temperature, grid=blocks, block=(32, ROWS_PER_BLOCK), stream=stream)
        result: NDArray[np.float32] = stream.download(data)
    return result


def main() -> None:
    try:
        print(softmax(np.array([[1, 2, 3], [5, 5, 5]], np.float32)))
    except cudaaot.Error as error:
        raise SystemExit(f"softmax-app: {error}") from None
