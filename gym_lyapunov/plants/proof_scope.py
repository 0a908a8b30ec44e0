"""The part of a task that travels with its plant."""

from typing import NamedTuple

import numpy as np


class ProofScope(NamedTuple):
    """What a task asks of its plant, and so what a certificate for that plant must cover."""

    starts: np.ndarray  # boxes of states, of shape (boxes, 2, n_states)
    target: np.ndarray
    bands: dict[str, float]  # the narrowest settle band on each signal that has one
    sensing: str | None  # a digest of the outputs and the sensors' delays, if there are any
    ranges: dict[str, tuple[float, float]]  # of the uncertain parameters
    conditions: str | None  # a digest of the scenarios and the sensors' resolutions, if there are any
    objectives: str  # a digest of those and the horizon
    noisy: bool
