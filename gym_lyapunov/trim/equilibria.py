"""Solving for an equilibrium."""

from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, number
from gym_lyapunov.symbolic import TINY, Traced
from gym_lyapunov.trim.newton import find_zero

GUESS = "If you know of one, give its states or inputs roughly under guess."
_ATTEMPTS = 24
_DECADES = 4  # over which an entry without limits is scattered
_SAME_POINT = 1e-5  # of each entry's range; a double root is found only to about the root of rounding
_SINGULAR = 1e-9


def solve_equilibria(
    drift: Traced, limits: Mapping[str, Sequence[float]], fixed: Mapping[str, float], guessed: Mapping[str, float]
) -> list[np.ndarray]:
    """The separate points (x, u) within `limits` at which `drift` vanishes and the `fixed` entries have their values.

    The search starts at zero, or mid-range where zero is not inside the limits, and takes the shortest Newton
    steps, so an entry that the physics leaves free stays at that start. Further starts are scattered over the limits.
    The second start has the `guessed` values.
    """
    names, (low, high) = list(limits), np.array(list(limits.values())).T
    width = np.where(np.isfinite(high - low), high - low, 2 * np.maximum(1.0, np.abs(np.clip(0.0, low, high))))
    middle = np.where(np.isfinite(low), low + width / 2, np.where(np.isfinite(high), high - width / 2, 0.0))
    guess = np.where((low < 0) & (high > 0), 0.0, middle)
    for name, value in fixed.items():
        guess[names.index(name)] = number(name, value, *limits[name])
    free = np.array([name not in fixed for name in names])
    rng, beyond = np.random.default_rng(0), ""
    found: list[np.ndarray] = []
    for attempt in range(_ATTEMPTS):
        scatter = rng.uniform(-0.5, 0.5, len(names)) * width
        scatter *= np.where(np.isinf(high - low), 10.0 ** rng.integers(0, _DECADES), 1.0)
        start = np.where(free, np.clip(middle + scatter, low, high), guess) if attempt else guess
        if attempt == 1 and guessed:
            start = np.where(free, [guessed.get(name, value) for name, value in zip(names, guess, strict=True)], guess)
        point = find_zero(drift, start, free, width)
        if point is None or any((np.abs(point - known) < _SAME_POINT * width).all() for known in found):
            continue
        outside = np.flatnonzero((point < low) | (point > high))
        if len(outside):
            beyond = beyond or f" It would need {names[outside[0]]} = {point[outside[0]]:.4g}, outside its limits."
            continue
        found.append(point)
        if len(found) == 1:  # entries that can slide along a line of equilibria stay, or each start would find one
            guess, free = point, free & ~_sliding(drift, point, free, width)
            if drift.tape.is_linear(np.flatnonzero(free).tolist()):
                break
    if not found:
        where = ", ".join(f"{name} = {value:g}" for name, value in fixed.items())
        raise InputError(
            f"the search found no equilibrium with {where}.{beyond} "
            "Choose a target that it can hold, name fewer states in the target, or widen the limits. "
            f"Check too that the states are in the function's order. {GUESS}"
        )
    return found


def _sliding(drift: Traced, point: np.ndarray, free: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Which of the free entries have a part in the null space of the Jacobian."""
    jacobian = np.nan_to_num(drift.jacobian(point) * width * free)
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), TINY)
    determined = np.diag(np.linalg.pinv(jacobian, _SINGULAR) @ jacobian)
    return np.asarray(determined < 1 - _SINGULAR)
