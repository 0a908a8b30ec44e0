"""A reward whose undiscounted return is exactly the satisfaction degree, whatever the policy does.

Each objective has a level: 0 before the first step, then the satisfaction still reachable, and the true
satisfaction at the end. The reward is the change in level, so it telescopes. For a dense signal, the level also
carries a potential between the first step and the last, which cancels in the same way.
"""

import numpy as np

from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.symbolic import Value, Vector, array


def log_potential(square: Value) -> Value:
    """A potential for a squared, scaled error: quadratic nearby, and slow to grow far away."""
    return -0.5 * np.log1p(square)


def band_potentials(card: Scorecard, x: Vector) -> np.ndarray:
    """For each settle objective, the potential of its error in bands. Other kinds get none."""
    pairs = zip(card.objectives.values(), card.errors(x), strict=True)
    return array([0.0 if item.band is None else log_potential((error / item.band) ** 2) for item, error in pairs])


def earned(card: Scorecard, memory: Vector, steps: Value, ended: Value, failed: Value) -> np.ndarray:
    """The unshaped levels after `steps`. A failure forfeits everything, so that quitting never pays."""
    final = card.satisfaction(card.measures(memory, steps))
    return np.where(failed, 0.0, np.where(ended, final, card.reachable(memory)))


def payments(before: Vector, earned: Vector, potentials: Vector, scalar: bool) -> tuple[np.ndarray, Terms]:
    """The new levels, unshaped then shaped, and what the step from the levels `before` pays.

    The scalar reward is the change in the smallest level. A sum of per-step minima would not be a minimum of sums.
    """
    plain = before[: len(earned)]
    shaped = before[len(earned) :]
    level = earned + potentials
    return np.concatenate([earned, level]), {
        "reward": np.min(level) - np.min(shaped) if scalar else level - shaped,
        "vector_reward": level - shaped,
        "satisfaction_change": earned - plain,
    }
