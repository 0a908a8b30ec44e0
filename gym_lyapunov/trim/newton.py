"""Newton's method, for a plant's equilibrium and a loop's equilibrium alike."""

import numpy as np

from gym_lyapunov.symbolic import TINY, Traced

_MOST_STEPS = 60
_MOST_HALVINGS = 20
_SOLVED, _ROUNDING = 1e-9, 1e-17  # scaled residuals: small enough to accept, and too small to improve
_ZERO = 1e-14  # of an entry's width: anything smaller is rounding about zero
_VAST = 1e100  # keeps the scaled residual finite where an equation has no slope


@np.errstate(all="ignore")
def find_zero(function: Traced, point: np.ndarray, free: np.ndarray, width: np.ndarray) -> np.ndarray | None:
    """A zero near `point`, where only the `free` entries move, or None.

    It takes the shortest damped steps, with the entries scaled by `width` and each equation by its own slope, so
    that units do not matter.
    """
    for _ in range(_MOST_STEPS):
        residual = function(point)
        jacobian = function.jacobian(point) * width
        if not residual.any():
            return point
        if not (np.isfinite(residual).all() and np.isfinite(jacobian).all()):
            return None
        size = np.maximum(np.abs(jacobian).max(axis=1), TINY)
        error = np.linalg.norm(np.clip(residual, -_VAST * size, _VAST * size) / size)
        step = np.zeros_like(point)
        step[free] = -np.linalg.lstsq(jacobian[:, free] / size[:, None], residual / size)[0] * width[free]
        trials = (point + damping * step for damping in 0.5 ** np.arange(_MOST_HALVINGS))
        better = (trial for trial in trials if np.linalg.norm(function(trial) / size) < error)
        improved = next(better, None) if error > _ROUNDING else None
        if improved is None:
            break
        point = improved
    return np.where(free & (np.abs(point) < _ZERO * width), 0.0, point) if error < _SOLVED else None
