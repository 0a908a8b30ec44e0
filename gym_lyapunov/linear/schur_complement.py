"""Gaussian elimination on very many small, sparse matrices at once.

LAPACK takes them one at a time, and knows nothing of their zeros. Here each entry is an array over all of them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Cells = Mapping[tuple[int, int], np.ndarray]
"""The entries that are not zero, by row and column. They broadcast against each other."""


class Eliminated(NamedTuple):
    """Of the block matrix [[P, Q], [R, S]].

    Attributes:
        complement: S - R inv(P) Q, with the axes of its rows and columns last.
        determinant: That of P.
    """

    complement: np.ndarray
    determinant: np.ndarray


@np.errstate(all="ignore")
def eliminated(cells: Cells, size: int, batch: tuple[int, ...], shape: tuple[int, int]) -> Eliminated:
    """Eliminate the leading block of each matrix. A singular one gives infinity or NaN.

    The pivots are on the diagonal, in one order for all. The largest goes first, judged at both ends of the last
    axis. Those are the frequencies 0 and pi, at which an entry of A that is 1 or -1 makes a pivot of z I - A zero.

    Args:
        cells: The matrices. The leading block must have its whole diagonal.
        size: That of the leading block.
        batch: The shape to which the entries broadcast.
        shape: That of the complement.

    Returns:
        The Schur complements and the determinants.
    """
    cells = dict(cells)
    determinant = np.ones(batch, complex)
    left = list(range(size))
    while left:
        k = max(left, key=lambda k: np.fmin(np.abs(cells[k, k][..., [0, -1]]).min(axis=-1), 1).mean())
        left.remove(k)
        pivot = cells.pop((k, k))
        determinant *= pivot
        inverse = 1 / pivot
        pivot_row = {column: cells.pop((row, column)) * inverse for row, column in list(cells) if row == k}
        pivot_column = {row: cells.pop((row, column)) for row, column in list(cells) if column == k}
        for row, factor in pivot_column.items():
            for column, entry in pivot_row.items():
                cells[row, column] = cells.get((row, column), 0) - factor * entry
    complement = np.zeros((*shape, *batch), complex)  # so that each entry's values lie side by side
    for (row, column), entry in cells.items():
        complement[row - size, column - size] = entry
    return Eliminated(np.moveaxis(complement, (0, 1), (-2, -1)), determinant)


def inverted(matrices: np.ndarray) -> Eliminated:
    """Give the inverses and the determinants of matrices of shape (..., n, n), whose diagonals can serve as pivots."""
    n = matrices.shape[-1]
    one = np.ones(1)
    cells = {(row, column): matrices[..., row, column] for row in range(n) for column in range(n)}
    cells |= {(k, n + k): one for k in range(n)} | {(n + k, k): -one for k in range(n)}
    return eliminated(cells, n, matrices.shape[:-2], (n, n))
