"""The part of a task that travels with its plant."""

from typing import NamedTuple

import numpy as np


class ProofScope(NamedTuple):
    """What a task asks of its plant, and so what a certificate for that plant must cover.

    Attributes:
        starts: The boxes of initial states, of shape (boxes, 2, n_states).
        target: The state at the nominal equilibrium, of shape (n_states,).
        bands: The narrowest settling band on each signal that has one.
        sensing: A digest of the outputs and the sensors' delays, or None if there are none.
        ranges: The (low, high) range of each uncertain parameter.
        conditions: A digest of the scenarios and the sensors' resolutions, or None if there are none.
        objectives: A digest of the objectives and the horizon.
        noisy: Whether any sensor has noise.
    """

    starts: np.ndarray
    target: np.ndarray
    bands: dict[str, float]
    sensing: str | None
    ranges: dict[str, tuple[float, float]]
    conditions: str | None
    objectives: str
    noisy: bool
