"""Where a closed loop comes to rest."""

import numpy as np

from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.trim.newton import find_zero

_MOST_SOLVED = 200  # states; a loop with a longer dead time is only left to run
_PATIENCES = (1, 16)  # how long a loop is left to run before each further try
_STANDING = 1e-9  # a scaled move
_EXACT = 1e-14  # a scaled move below this is rounding


class FixedPointSolver:
    """The fixed points of `step` in the entries at `places`. The other entries keep their values."""

    def __init__(self, step: Traced, places: np.ndarray) -> None:
        self._step = step
        self._places = places
        self._move = trace(lambda state: (step(state) - state)[places], step.n_in)

    def near(self, start: np.ndarray, scale: np.ndarray, patience: int) -> np.ndarray | None:
        """By Newton's method from `start` or, where a saturation stalls that, from `patience` steps later or more."""
        if np.abs(self._move(start) / scale[self._places]).max() < _EXACT:
            return start
        if len(self._places) > _MOST_SOLVED:
            return np.asarray(repeat(self._step, start[None], patience)[0])
        free = np.isin(np.arange(len(start)), self._places)
        found = find_zero(self._move, start, free, scale)
        later = start
        for lengths in _PATIENCES:
            if found is None:
                later = repeat(self._step, later[None], lengths * patience)[0]
                found = find_zero(self._move, later, free, scale)
        if found is None and np.abs(self._move(later) / scale[self._places]).max() < _STANDING:
            return np.asarray(later)  # on a kink, as where an input rests on its limit
        return found
