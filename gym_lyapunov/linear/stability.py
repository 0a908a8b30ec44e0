"""The stability of sampled linear systems, by their spectral radius."""

import numpy as np

_ROUNDING = 1e-9  # a pole this near to the unit circle lies on it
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
