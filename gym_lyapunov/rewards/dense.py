"""Rewards that pay for each step of tracking. None is negative within the limits, so a crash never pays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Value, Vector

FARTHEST_ERROR = 200  # tolerances, from which closeness earns nothing
WITHIN_BONUS = 0.3  # unless the error lies outside its band
MOVE_WEIGHT = 0.3  # on the squared change of the inputs, in half ranges
FADING_FRACTION = 0.25  # the reward fades to 0 over this last part of the way to a limit


class Transition(NamedTuple):
    """One plant step, as a dense reward sees it.

    Attributes:
        errors: The size of each objective's error after the step, in its tolerances.
        banded: Whether each objective has a band.
        before: The states and outputs before the step, minus their values at the episode's equilibrium.
        after: The same after the step.
    """

    errors: Vector
    banded: np.ndarray
    before: Vector
    after: Vector


ObjectivePayments = Callable[[Transition], Vector]
"""Gives each objective's reward for one plant step, which is never negative."""


def tracking(transition: Transition) -> Vector:
    """Pay for small errors, by the same amount for each halving.

    A settling time is decided at the last tolerance of a step that may be a hundred times as large. A quadratic cost
    would not see that, and a logarithm does. An objective without a band is a ceiling, so only its excess over the
    tolerance counts: to be paid for staying far below it would make the policy slow.

    Args:
        transition: The step.

    Returns:
        `1 - log(1 + error) / log(201)` for each objective, and 0.3 more unless it is outside its band.
    """
    errors = transition.errors
    counted = np.clip(errors - np.logical_not(transition.banded), 0.0, FARTHEST_ERROR)
    closeness = 1 - np.log1p(counted) / np.log1p(FARTHEST_ERROR)
    return closeness + WITHIN_BONUS * np.where(transition.banded, errors <= 1, 1.0)


def caution(moves: Vector, nearness: Vector) -> Value:
    """Compute the factor by which a dense reward falls for rough inputs, and near a limit.

    Args:
        moves: The change of each input in this step, in half ranges.
        nearness: For each limit, how much of the way to it from the equilibrium its signal has gone.

    Returns:
        A factor from 0 to 1.
    """
    room = np.clip((1 - np.max(nearness, initial=0.0)) / FADING_FRACTION, 0.0, 1.0)
    return room / (1 + MOVE_WEIGHT * np.sum(moves**2))
