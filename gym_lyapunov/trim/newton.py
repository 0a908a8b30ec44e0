"""Newton's method, for a plant's equilibrium and a loop's equilibrium alike."""

import numpy as np

from gym_lyapunov.symbolic import TINY, Traced

_MOST_STEPS = 60
_MOST_HALVINGS = 20  # of one step, in the line search
_SOLVED = 1e-9  # a scaled residual that is small enough to accept
_ROUNDING = 1e-17  # a scaled residual that is too small to improve
_ZERO = 1e-14  # of an entry's width: anything smaller is rounding about zero
_LARGEST_RESIDUAL = 1e100  # keeps the scaled residual finite where an equation's derivatives are all zero


@np.errstate(all="ignore")
def find_zero(function: Traced, point: np.ndarray, free: np.ndarray, width: np.ndarray) -> np.ndarray | None:
    """Find a zero of a function near a point, by damped minimum-norm Newton steps.

    The entries are scaled by `width` and each equation by its largest derivative, so that units do not matter.

    Args:
        function: `point -> residuals`. The numbers of equations and unknowns may differ.
        point: The initial guess, of shape (n,).
        free: Whether each entry may move, as booleans of shape (n,).
        width: The typical range of each entry, of shape (n,).

    Returns:
        The zero, of shape (n,), or None if the method does not converge.
    """
    for _ in range(_MOST_STEPS):
        residual = function(point)
        jacobian = function.jacobian(point) * width
        if not residual.any():
            return point
        if not (np.isfinite(residual).all() and np.isfinite(jacobian).all()):
            return None
        size = np.maximum(np.abs(jacobian).max(axis=1), TINY)
        error = np.linalg.norm(np.clip(residual, -_LARGEST_RESIDUAL * size, _LARGEST_RESIDUAL * size) / size)
        step = np.zeros_like(point)
        step[free] = -np.linalg.lstsq(jacobian[:, free] / size[:, None], residual / size)[0] * width[free]
        trials = (point + damping * step for damping in 0.5 ** np.arange(_MOST_HALVINGS))
        better = (trial for trial in trials if np.linalg.norm(function(trial) / size) < error)
        improved = next(better, None) if error > _ROUNDING else None
        if improved is None:
            break
        point = improved
    if error < _SOLVED:
        return np.where(free & (np.abs(point) < _ZERO * width), 0.0, point)
    return None
