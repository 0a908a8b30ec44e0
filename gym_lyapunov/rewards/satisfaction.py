"""A reward whose undiscounted return is exactly the satisfaction degree, whatever the policy does.

Each objective has a level: 0 before the first step, then the satisfaction still reachable, and the true
satisfaction at the end. The reward is the change in level, so it telescopes. For a dense signal, the level also
carries a potential between the first step and the last, which cancels in the same way.
"""

import numpy as np

from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.objectives.scorecard import NO_CONTEXT, RunContext
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.symbolic import Value, Vector, array


def log_potential(square: Value) -> Value:
    """Compute a shaping potential that is quadratic for small errors, and grows slowly for large ones.

    Args:
        square: The square of a scaled error.

    Returns:
        `-0.5 log(1 + square)`, which is never positive.
    """
    return -0.5 * np.log1p(square)


def band_potentials(card: Scorecard, x: Vector, context: RunContext = NO_CONTEXT) -> np.ndarray:
    """Compute each banded objective's potential, from its error as a multiple of its band.

    Args:
        card: The objectives.
        x: The states, followed by any outputs that the objectives refer to.
        context: What else is known of the run.

    Returns:
        The potentials, of shape (n_objectives,). An objective without a band has 0.
    """
    pairs = zip(card.objectives.values(), card.errors(x, context=context), strict=True)
    return array([0.0 if item.band is None else log_potential((error / item.band) ** 2) for item, error in pairs])


def earned(card: Scorecard, memory: Vector, steps: Value, ended: Value, failed: Value) -> np.ndarray:
    """Compute each objective's unshaped level. A failure forfeits everything, so that quitting never pays.

    Args:
        card: The objectives.
        memory: The scorecard's memory of the episode so far.
        steps: The number of plant steps since the scenario's event.
        ended: Whether the episode is over.
        failed: Whether it ended in failure, as by exceeding a limit.

    Returns:
        The satisfaction that each objective has reached or can still reach, from 0 to 1, of shape (n_objectives,).
    """
    final = card.satisfaction(card.measures(memory, steps))
    return np.where(failed, 0.0, np.where(ended, final, card.reachable(memory)))


def payments(before: Vector, earned: Vector, potentials: Vector, scalar: bool) -> tuple[np.ndarray, Terms]:
    """Compute a step's reward as the change in the levels.

    Args:
        before: The levels before the step, unshaped and then shaped, of shape (2 n_objectives,).
        earned: The unshaped levels after the step, of shape (n_objectives,).
        potentials: What shaping adds to each of those.
        scalar: Whether the reward is the change in the smallest shaped level, or else the change in each. Taking the
            smallest change would not do, since a sum of minima is not the minimum of the sums.

    Returns:
        The new levels, laid out as `before`; and the `reward`, `vector_reward` and `satisfaction_change`.
    """
    unshaped_before = before[: len(earned)]
    shaped_before = before[len(earned) :]
    shaped = earned + potentials
    return np.concatenate([earned, shaped]), {
        "reward": np.min(shaped) - np.min(shaped_before) if scalar else shaped - shaped_before,
        "vector_reward": shaped - shaped_before,
        "satisfaction_change": earned - unshaped_before,
    }
