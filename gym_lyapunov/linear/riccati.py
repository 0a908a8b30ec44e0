"""The gains of discrete regulators and Kalman filters."""

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.linear.stability import spectral_radius

_MOST_DOUBLINGS = 50
_CONVERGED = 1e-14


def riccati(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain K and the cost matrix P of the discrete regulator."""
    from scipy.linalg import solve_discrete_are

    try:
        p = solve_discrete_are(a, b, q, r)
        gain = _gain(a, b, r, p)
        if spectral_radius(a - b @ gain) < 1:
            return gain, p
    except ValueError:  # LinAlgError is one
        pass
    raise InputError(
        "the plant cannot be stabilised at its equilibrium: the inputs do not reach an unstable or drifting mode. "
        "Check that u enters the dynamics, add an input, or choose another target."
    )


@np.errstate(all="ignore")
def riccati_gains(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The gain for each of a stack of weights, all at once. It is zero where weights are too extreme to solve for."""
    return _finite(_gain(a, b, r, _costs(a, b, q, r)))


@np.errstate(all="ignore")
def kalman_gains(a: np.ndarray, c: np.ndarray, process: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """The same for stacks of covariances: the gain from the present innovation to the present estimate."""
    covariance = _costs(a.T, c.T, process, sensors)
    return _finite(_solved(sensors + c @ covariance @ c.T, c @ covariance).mT)


def _costs(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> np.ndarray:
    """By the structure-preserving doubling algorithm: each pass doubles the horizon of the regulator."""
    eye = np.eye(len(a))
    growth = np.tile(a, (len(q), 1, 1))
    reach = b @ np.linalg.solve(r, b.T[None])
    cost = q.copy()
    going = np.arange(len(q))
    for _ in range(_MOST_DOUBLINGS):
        m = growth[going]
        g = reach[going]
        h = cost[going]
        damped, spread = np.split(_solved(eye + g @ h, np.concatenate([m, g], axis=2)), 2, axis=2)
        added = m.mT @ h @ damped
        growth[going], reach[going], cost[going] = m @ damped, g + m @ spread @ m.mT, h + added
        going = going[(np.diagonal(added, 0, 1, 2) > _CONVERGED * np.diagonal(h, 0, 1, 2)).any(axis=1)]
        if not len(going):
            break
    return cost


def _solved(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NaN for a matrix that is singular by rounding, which would otherwise fail the whole stack."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
        return np.linalg.solve(np.where(singular[..., None, None], np.nan, matrices), right)


def _finite(gains: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(gains, nan=0.0, posinf=0.0, neginf=0.0))


def _gain(a: np.ndarray, b: np.ndarray, r: np.ndarray, cost: np.ndarray) -> np.ndarray:
    return _solved(r + b.T @ cost @ b, b.T @ cost @ a)
