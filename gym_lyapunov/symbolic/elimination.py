"""Gaussian elimination on CasADi symbols."""

import casadi as ca


class Elimination:
    """The LU factors of a square matrix, to solve for several right-hand sides.

    A traced program cannot choose pivots, so the diagonal must serve. It does if the matrix is positive definite, or is
    `I / h - J` for a Jacobian J and a short time step h. CasADi's own solver is QR without scaling, which loses all
    accuracy on states of very different sizes.

    Args:
        matrix: Of shape (n, n).
    """

    def __init__(self, matrix: ca.SX) -> None:
        size = matrix.size1()
        factors = ca.densify(matrix)  # becomes L below the diagonal, and U on and above it
        for k in range(size - 1):
            factors[k + 1 :, k] = factors[k + 1 :, k] / factors[k, k]
            factors[k + 1 :, k + 1 :] = factors[k + 1 :, k + 1 :] - factors[k + 1 :, k] @ factors[k, k + 1 :]
        self._size = size
        self._factors = factors

    def solve(self, right: ca.SX) -> ca.SX:
        """Solve `matrix @ x = right` by forward and back substitution.

        Args:
            right: A column of n entries.

        Returns:
            The column x.
        """
        factors = self._factors
        solution = ca.densify(right)
        for k in range(self._size - 1):
            solution[k + 1 :] = solution[k + 1 :] - factors[k + 1 :, k] * solution[k]
        for k in reversed(range(self._size)):
            solution[k] = solution[k] / factors[k, k]
            if k:
                solution[:k] = solution[:k] - factors[:k, k] * solution[k]
        return solution
