"""Solving for a rest point."""

from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, number
from gym_lyapunov.symbolic import Traced

_ATTEMPTS = 24


def solve_rest(drift: Traced, limits: Mapping[str, Sequence[float]], fixed: Mapping[str, float]) -> np.ndarray:
    """A point (x, u) within `limits` at which `drift` vanishes and the `fixed` entries have their values.

    The search starts at zero, or mid-range where zero is not inside the limits, and takes the shortest Newton
    steps, so an entry that the physics leaves free stays at that start.
    """
    names, (low, high) = list(limits), np.array(list(limits.values())).T
    width = np.where(np.isfinite(high - low), high - low, 2 * np.maximum(1.0, np.abs(np.clip(0.0, low, high))))
    middle = np.where(np.isfinite(low), low + width / 2, np.where(np.isfinite(high), high - width / 2, 0.0))
    guess = np.where((low < 0) & (high > 0), 0.0, middle)
    for name, value in fixed.items():
        guess[names.index(name)] = number(name, value, *limits[name])
    free = np.array([name not in fixed for name in names])
    rng, beyond = np.random.default_rng(0), ""
    for attempt in range(_ATTEMPTS):
        scatter = rng.uniform(-0.5, 0.5, len(names)) * width * 10.0 ** rng.integers(0, 4) ** np.isinf(high - low)
        start = np.where(free, np.clip(middle + scatter, low, high), guess) if attempt else guess
        point = _newton(drift, start, free, width)
        if point is None:
            continue
        outside = np.flatnonzero((point < low) | (point > high))
        if not len(outside):
            return point
        beyond = beyond or f" It would need {names[outside[0]]} = {point[outside[0]]:.4g}, outside its limits."
    where = ", ".join(f"{name} = {value:g}" for name, value in fixed.items())
    raise InputError(
        f"the plant has no rest point with {where}.{beyond} "
        "Choose a target that it can hold, name fewer states in the target, or widen the limits."
    )


@np.errstate(all="ignore")
def _newton(drift: Traced, point: np.ndarray, free: np.ndarray, width: np.ndarray) -> np.ndarray | None:
    """Damped Gauss-Newton with rows and columns scaled, so that units do not matter."""
    for _ in range(60):
        residual, jacobian = drift(point), drift.jacobian(point) * width
        if not residual.any():
            return point
        if not (np.isfinite(residual).all() and np.isfinite(jacobian).all()):
            return None
        size = np.maximum(np.abs(jacobian).max(axis=1), 1e-300)
        error = np.linalg.norm(np.clip(residual, -1e100 * size, 1e100 * size) / size)
        step = np.zeros_like(point)
        step[free] = -np.linalg.lstsq(jacobian[:, free] / size[:, None], residual / size)[0] * width[free]
        for damping in 0.5 ** np.arange(20):
            if error > 1e-17 and np.linalg.norm(drift(point + damping * step) / size) < error:
                point = point + damping * step
                break
        else:
            return np.where(free & (np.abs(point) < 1e-14 * width), 0.0, point) if error < 1e-9 else None
    return None
