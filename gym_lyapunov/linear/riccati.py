"""The gains of discrete regulators and Kalman filters."""

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.linear.stability import spectral_radius

_MOST_DOUBLINGS = 50
_CONVERGED = 1e-14  # the relative increase of the cost matrix's diagonal that counts as none


def riccati(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Design a discrete linear-quadratic regulator, by solving the algebraic Riccati equation.

    Args:
        a: The state matrix, of shape (n, n).
        b: The input matrix, of shape (n, m).
        q: The weight on the state, of shape (n, n).
        r: The weight on the input, of shape (m, m).

    Returns:
        The gain K of shape (m, n), for `u = -K x`, and the cost matrix P of shape (n, n).

    Raises:
        InputError: If there is no stabilising solution.
    """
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
    """Compute the discrete LQR gains of one plant for a batch of weights.

    Args:
        a: The state matrix, of shape (n, n).
        b: The input matrix, of shape (n, m).
        q: The weights on the state, of shape (batch, n, n).
        r: The weights on the input, of shape (batch, m, m).

    Returns:
        The gains, of shape (batch, m, n), for `u = -K x`. They are zero where weights are too extreme to solve for.
    """
    return _finite(_gain(a, b, r, riccati_costs(a, b, q, r)))


@np.errstate(all="ignore")
def kalman_gains(a: np.ndarray, c: np.ndarray, process: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """Compute the steady-state Kalman gains of one plant for a batch of noise covariances.

    Args:
        a: The state matrix, of shape (n, n).
        c: The output matrix, of shape (p, n).
        process: The covariances of the process noise, of shape (batch, n, n).
        sensors: The covariances of the measurement noise, of shape (batch, p, p).

    Returns:
        The gains from the present innovation to the present estimate, of shape (batch, n, p). They are zero where
        covariances are too extreme to solve for.
    """
    covariance = riccati_costs(a.T, c.T, process, sensors)
    return _finite(_solved(sensors + c @ covariance @ c.T, c @ covariance).mT)


@np.errstate(all="ignore")
def riccati_costs(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Solve a batch of Riccati equations by structure-preserving doubling: each pass doubles the horizon.

    Args:
        a: The state matrix, of shape (n, n).
        b: The input matrix, of shape (n, m).
        q: The weights on the state, of shape (batch, n, n).
        r: The weights on the input, of shape (batch, m, m).

    Returns:
        The cost matrices, of shape (batch, n, n). They are not finite where weights are too extreme to solve for.
    """
    eye = np.eye(len(a))
    transition = np.tile(a, (len(q), 1, 1))
    gramian = b @ np.linalg.solve(r, b.T[None])
    cost = q.copy()
    unconverged = np.arange(len(q))
    for _ in range(_MOST_DOUBLINGS):
        m = transition[unconverged]
        g = gramian[unconverged]
        h = cost[unconverged]
        solved_m, solved_g = np.split(_solved(eye + g @ h, np.concatenate([m, g], axis=2)), 2, axis=2)
        added = m.mT @ h @ solved_m
        transition[unconverged] = m @ solved_m
        gramian[unconverged] = g + m @ solved_g @ m.mT
        cost[unconverged] = h + added
        still_rising = np.diagonal(added, 0, 1, 2) > _CONVERGED * np.diagonal(h, 0, 1, 2)
        unconverged = unconverged[still_rising.any(axis=1)]
        if not len(unconverged):
            break
    return cost


def _solved(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve a batch of linear systems. A singular one gives NaN, where NumPy would refuse the whole batch."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
        return np.linalg.solve(np.where(singular[..., None, None], np.nan, matrices), right)


def _finite(gains: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(gains, nan=0.0, posinf=0.0, neginf=0.0))


def _gain(a: np.ndarray, b: np.ndarray, r: np.ndarray, cost: np.ndarray) -> np.ndarray:
    return _solved(r + b.T @ cost @ b, b.T @ cost @ a)
