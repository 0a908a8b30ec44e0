"""The stability of sampled linear systems, by their spectral radius."""

import numpy as np

_ROUNDING = 1e-9  # a pole this near to the unit circle lies on it
_SQUARINGS = 5  # of a matrix, between two looks at its norm
_LOOKS = 4
STABLE_BELOW = 1 - _ROUNDING
"""A loop decays if its spectral radius is below this."""
GROWS_ABOVE = 1 + _ROUNDING
"""It grows if its spectral radius is above this. Between the two, it is neutral, as an integrator is."""

KINK_OFFSET = 1e-9
"""A loop is linearised this fraction of each state's scale off its equilibrium, in case that lies on a kink."""
UNDEFINED_DERIVATIVE = 1e9
"""Stands for NaN in a Jacobian, and so makes the loop count as unstable."""


def spectral_radius(matrices: np.ndarray) -> np.ndarray:
    """Compute the largest magnitude among the eigenvalues of each matrix.

    Args:
        matrices: Of shape (..., n, n).

    Returns:
        An array of shape (...).
    """
    return np.asarray(np.abs(np.linalg.eigvals(matrices)).max(axis=-1))


@np.errstate(all="ignore")
def grows(matrices: np.ndarray) -> np.ndarray:
    """Tell which of some matrices, of shape (count, n, n), have a spectral radius above `GROWS_ABOVE`.

    One decays if a power of it has a norm below 1. That settles most in a fraction of the time of their eigenvalues.
    """
    doubtful = np.arange(len(matrices))
    powers = matrices
    for _ in range(_LOOKS):
        for _ in range(_SQUARINGS):
            powers = powers @ powers
        decays = np.einsum("kij,kij->k", powers, powers) < 1
        doubtful = doubtful[~decays]
        powers = powers[~decays]
    found = np.zeros(len(matrices), dtype=bool)
    found[doubtful] = spectral_radius(matrices[doubtful]) > GROWS_ABOVE
    return found
