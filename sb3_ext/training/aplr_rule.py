"""Algorithm 1 of Chen, Lam, Shi and Xiao (2020): the adjustable policy learning rate."""

import math
from collections.abc import Sequence

from gym_lyapunov.errors import InputError, finite_array, number

PAPER_ETAS = (2.0, 2.0, 1.5, 1.0, 1.0, 1.5, 1e-4)
_STANDARD_ERRORS = 2  # a minibatch's mean that lies within this many of the baseline may be chance


def factor(advantage: float, etas: Sequence[float]) -> float:
    """Compute APLR's factor without checking the arguments. numba compiles this function too.

    Args:
        advantage: The mean advantage of a minibatch.
        etas: Eta 1 to 7, from `checked_etas`.

    Returns:
        The factor on the actor's learning rate.
    """
    size = abs(advantage)
    first = 0 if advantage >= 0 else 3  # etas 1 to 3 serve a positive advantage, and 4 to 6 a negative one
    threshold = etas[first]
    height = etas[first + 1]
    base = etas[first + 2]
    damping = height * (2 - base ** (height - size)) / size if size > threshold else 1.0
    return float(damping if advantage >= 0 else damping * etas[6])


def relative_advantage(mean: float, samples: int, rollout_mean: float, rollout_std: float) -> float:
    """Judge a minibatch against its rollout, for APLR's factor. numba compiles this function too.

    A critic that lies above the returns makes every advantage negative, which would stop the actor. So a negative mean
    of the whole rollout is taken off. Even under a perfect critic, half of the minibatches are then negative by chance.
    So the result is the upper end of the mean's confidence interval, and is negative only for a clearly worse one.

    Args:
        mean: The mean advantage of a minibatch.
        samples: Its size.
        rollout_mean: The mean advantage of the whole rollout.
        rollout_std: The standard deviation of those advantages. It is NaN for a single one.

    Returns:
        The advantage in standard deviations, which do not depend on the reward's unit.
    """
    if not rollout_std > 0:
        return 0.0
    return (mean - min(rollout_mean, 0.0)) / rollout_std + _STANDARD_ERRORS / math.sqrt(samples)


def checked_etas(etas: Sequence[float]) -> tuple[float, ...]:
    """Check that no advantage gives a negative learning rate under these etas.

    Args:
        etas: Eta 1 to 7.

    Returns:
        The etas as floats.

    Raises:
        InputError: If they are not seven positive numbers, or could give a negative rate.
    """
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
    """Compute the factor by which APLR scales the actor's learning rate for one minibatch.

    For a mean advantage A from 0 to eta1 the factor is 1, and above that `eta2 * (2 - eta3 ** (eta2 - A)) / A`. A
    negative advantage uses its magnitude with etas 4 to 6 in the same way, and the result is multiplied by eta7.

    Args:
        mean_advantage: The minibatch's mean advantage before normalisation, in the reward's units.
        etas: Eta 1 to 7. The default is the paper's.

    Returns:
        The factor, which is never negative.

    Raises:
        InputError: If the advantage is not finite, or the etas could give a negative factor.

    Example:
        >>> from sb3_ext import aplr_factor
        >>> [round(aplr_factor(advantage), 4) for advantage in (1.0, 4.0, -0.5)]
        [1.0, 0.7778, 0.0001]
    """
    return factor(number("mean_advantage", mean_advantage), checked_etas(etas))
