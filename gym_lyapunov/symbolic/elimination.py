"""Linear equations in CasADi symbols."""

import casadi as ca


class Elimination:
    """The LU factors of a square matrix, for several right-hand sides.

    A traced program cannot choose pivots, so the diagonal must serve: as it does where the matrix is positive
    definite, or the identity over a short time step less a Jacobian. CasADi's own solver is QR without scaling,
    which loses all accuracy on states of unlike size.
    """

    def __init__(self, matrix: ca.SX) -> None:
        self._size = size = matrix.size1()
        self._factors = factors = ca.densify(matrix)
        for k in range(size - 1):
            factors[k + 1 :, k] = factors[k + 1 :, k] / factors[k, k]
            factors[k + 1 :, k + 1 :] = factors[k + 1 :, k + 1 :] - factors[k + 1 :, k] @ factors[k, k + 1 :]

    def solve(self, right: ca.SX) -> ca.SX:
        factors = self._factors
        solution = ca.densify(right)
        for k in range(self._size - 1):
            solution[k + 1 :] = solution[k + 1 :] - factors[k + 1 :, k] * solution[k]
        for k in reversed(range(self._size)):
            solution[k] = solution[k] / factors[k, k]
            if k:
                solution[:k] = solution[:k] - factors[:k, k] * solution[k]
        return solution
