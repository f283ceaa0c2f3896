"""Small Gaussians and their matrices. At this size LAPACK's call costs more than the work."""

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array


@njit(cache=True, fastmath={"reassoc", "contract"})
def solve_in_place(matrix: Array, x: Array) -> float:
    """Overwrite x with `inverse(matrix) @ x`, and return `x @ inverse(matrix) @ x`. The matrix is spoilt."""
    _factorise(matrix)
    square = 0.0
    for i in range(len(x)):
        for k in range(i):
            x[i] -= matrix[i, k] * x[k]
        x[i] /= matrix[i, i]
        square += x[i] * x[i]
    for i in range(len(x) - 1, -1, -1):
        for k in range(i + 1, len(x)):
            x[i] -= matrix[k, i] * x[k]
        x[i] /= matrix[i, i]
    return square


@njit(cache=True, fastmath={"reassoc", "contract"})
def inverse(matrix: Array) -> Array:
    """Of a small positive definite matrix, several times quicker than `np.linalg.inv`."""
    size, lower = len(matrix), matrix.copy()
    _factorise(lower)
    # Row j of `columns` is column j of the factor's inverse, so that every sum runs along a row.
    columns, result = np.zeros((size, size)), np.empty((size, size))
    for j in range(size):
        for i in range(j, size):
            rest = 1.0 if i == j else 0.0
            for k in range(np.uint32(j), np.uint32(i)):
                rest -= lower[i, k] * columns[j, k]
            columns[j, i] = rest / lower[i, i]
    for i in range(size):
        for j in range(i + 1):
            entry = 0.0
            for k in range(np.uint32(i), np.uint32(size)):
                entry += columns[i, k] * columns[j, k]
            result[i, j] = result[j, i] = entry
    return result


@njit(cache=True, fastmath={"reassoc", "contract"})
def _factorise(matrix: Array) -> None:
    """Write the Cholesky factor over the lower triangle."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = rest / matrix[j, j] if j < i else np.sqrt(max(rest, 1e-18))


@njit(cache=True)
def observe(
    mean: Array, covariance: Array, rows: Array, hessian: Array, gradient: Array, kept: float
) -> tuple[Array, Array]:
    """A Gaussian after new information about `rows @ x`, whose normal equations at the mean are given.

    The information that it had about those is multiplied by `kept`. What it says of the rest, given those, stays.
    """
    carried = rows @ covariance
    before = carried @ rows.T
    information = inverse(before)
    gain, after = carried.T @ information, inverse(kept * information + hessian)
    change = gain @ (after - before) @ gain.T
    for i in range(len(mean)):
        for j in range(i + 1):
            change[i, j] = change[j, i] = covariance[i, j] + change[i, j]
    return mean + gain @ (after @ gradient), change
