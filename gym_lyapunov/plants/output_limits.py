"""Which limits of a plant's outputs can be passed at all. A magnitude, for one, cannot fall below 0."""

import numpy as np

from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.plants.plant import Plant

_N_POINTS = 1024  # at which the outputs are tried
_WIDENING = 3.0  # the states and inputs range over this many times their limits


@np.errstate(all="ignore")
def can_be_passed(plant: Plant) -> np.ndarray:
    """Find the limits from which a run should keep its distance.

    Args:
        plant: The plant.

    Returns:
        Booleans in the shape of its `signal_limits`. They are False only for a limit of 0 on an output that keeps its
        sign, whatever the states and inputs are.
    """
    passed = np.ones(plant.signal_limits.shape, dtype=bool)
    if plant.limits:
        low, high = window(np.hstack([plant.state_limits, plant.input_limits]))
        spread = _WIDENING * np.random.default_rng(0).uniform(-0.5, 0.5, (_N_POINTS, len(low)))
        outputs = plant.readout.traced(list(plant.limits))((low + high) / 2 + (high - low) * spread)
        least, most = limits = plant.signal_limits[:, plant.n_states :]
        passed[:, plant.n_states :] = (limits != 0) | np.array(
            [(outputs < least).any(axis=0), (outputs > most).any(axis=0)]
        )
    return passed
