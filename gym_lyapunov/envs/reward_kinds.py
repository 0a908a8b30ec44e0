"""The three ways in which an env can pay, and in which its episodes end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.objectives.scorecard import RunContext
from gym_lyapunov.rewards.dense import ObjectivePayments
from gym_lyapunov.rewards.lyapunov import StepTerms
from gym_lyapunov.symbolic import Vector


@dataclass(frozen=True)
class StepReward:
    """A reward that depends on one step alone. The episode terminates only past a limit.

    Attributes:
        terms: The function `(x, next x, violated) -> terms`.
    """

    terms: StepTerms


@dataclass(frozen=True)
class ObjectiveReward:
    """The satisfaction reward, with potential-based shaping. The episode ends with the scorecard's last step.

    Attributes:
        potentials: Gives each objective's potential from the states and outputs, and the run's context.
        scalar: Whether the reward is one number, or else one for each objective.
        discount: If given, the shaping is the running cost that is worth the same to a learner with this discount
            factor. Its critics are smoother, but the shaping no longer cancels from the undiscounted return.
    """

    potentials: Callable[[Vector, RunContext], Vector]
    scalar: bool = True
    discount: float | None = None


@dataclass(frozen=True)
class DenseReward:
    """A payment for each objective in each step. The episode terminates only past a limit, where it pays -1.

    Attributes:
        payments: Gives them for one plant step. An env step pays their mean over its plant steps.
        scales: The natural size of each state, output and input.
        scalar: Whether the reward is their mean over the objectives, or else one for each objective.
    """

    payments: ObjectivePayments
    scales: np.ndarray
    scalar: bool = True
