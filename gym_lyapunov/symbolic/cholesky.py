"""Symmetric and positive definite matrices, in a way that can be traced."""

import numpy as np

from gym_lyapunov.symbolic.scalars import LEAST_DIVISOR, Vector, array


def inverse_factor(matrix: Vector) -> Vector:
    """Factorise the inverse of a positive definite matrix, by Cholesky's method.

    Args:
        matrix: Of shape (n, n). Only its lower triangle is read.

    Returns:
        The upper triangular J for which `J J'` is the inverse.
    """
    size = len(matrix)
    lower = np.zeros((size, size), dtype=object)
    inverse = np.zeros((size, size), dtype=object)  # of `lower`
    for row in range(size):
        for column in range(row):
            known = sum(lower[row, :column] * lower[column, :column])
            lower[row, column] = (matrix[row, column] - known) * inverse[column, column]
        pivot = matrix[row, row] - sum(lower[row, :row] * lower[row, :row])
        inverse[row, row] = 1 / np.sqrt(np.maximum(pivot, LEAST_DIVISOR))
        for column in range(row):
            inverse[row, column] = -inverse[row, row] * sum(lower[row, column:row] * inverse[column:row, column])
    return array(inverse.T)


def least_squares_step(jacobian: Vector, residuals: Vector, damping: float) -> Vector:
    """Take a step of Levenberg and Marquardt.

    Args:
        jacobian: The derivatives of the residuals by the unknowns, which are scaled so that they are of a size.
        residuals: Those that should be zero.
        damping: The weight on the step's own squared length. An unknown that no residual depends on does not move.

    Returns:
        What to add to the unknowns.
    """
    factor = inverse_factor(jacobian.T @ jacobian + damping * np.eye(jacobian.shape[1]))
    return -(factor @ (residuals @ jacobian @ factor))


def symmetric(triangle: Vector) -> Vector:
    """Build a symmetric matrix.

    Args:
        triangle: Its upper triangle, row by row.

    Returns:
        The matrix.
    """
    size = int(np.sqrt(2 * len(triangle)))
    places = np.zeros((size, size), dtype=int)
    places[np.triu_indices(size)] = np.arange(len(triangle))
    return triangle[np.maximum(places, places.T)]
