"""Linear algebra on a thread's own small arrays."""

from numpy import float32

from reco import kernels as rk


def invert_symmetric(matrix: rk.Array[float32], size: int) -> None:
    """Invert the first `size` rows and columns in place, by Gauss-Jordan elimination.

    The matrix must be positive definite, so that no rows need to be swapped.
    """
    for pivot in range(size):
        scale = 1.0 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]
