"""Algorithm 1 of Chen, Lam, Shi and Xiao (2020): the adjustable policy learning rate."""

import math
from collections.abc import Sequence

from gym_lyapunov.errors import InputError, finite_array, number

PAPER_ETAS = (2.0, 2.0, 1.5, 1.0, 1.0, 1.5, 1e-4)


def factor(advantage: float, etas: Sequence[float]) -> float:
    """The factor for checked etas. numba compiles this function too."""
    size = abs(advantage)
    first = 0 if advantage >= 0 else 3
    threshold = etas[first]
    height = etas[first + 1]
    base = etas[first + 2]
    damping = height * (2 - base ** (height - size)) / size if size > threshold else 1.0
    return float(damping if advantage >= 0 else damping * etas[6])


def checked_etas(etas: Sequence[float]) -> tuple[float, ...]:
    """Seven positive etas under which no advantage gives a negative rate."""
    values = finite_array("etas", etas, (7,))
    if (values <= 0).any():
        raise InputError(f"all seven etas must be positive, not {values.tolist()}")
    for first in (0, 3):
        threshold, height, base = values[first : first + 3]
        if base < 1 or (height - threshold) * math.log(base) > math.log(2):
            a, b, c = (f"eta{first + i}" for i in (1, 2, 3))
            raise InputError(f"these etas would give a negative rate. Keep {c} >= 1 and {c} ** ({b} - {a}) <= 2.")
    return tuple(values.tolist())


def aplr_factor(mean_advantage: float, etas: Sequence[float] = PAPER_ETAS) -> float:
    """The factor on the policy learning rate for a minibatch with this raw mean advantage."""
    return factor(number("mean_advantage", mean_advantage), checked_etas(etas))
