"""Finding the equilibrium of a closed loop."""

import numpy as np

from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.trim.newton import find_zero

_MOST_SOLVED = 200  # states; a loop with a longer dead time is only left to run
_RUN_LENGTHS = (1, 16)  # in multiples of `patience`: how long a loop is left to run before each further try
_STATIONARY = 1e-9  # a loop whose scaled move per sample is below this has come to rest
_EXACT = 1e-14  # a scaled move below this is rounding


class FixedPointSolver:
    """A solver for the fixed points of a loop's step, in some entries of its state.

    Args:
        step: The traced function from the flat state to the next one.
        places: The indices of the entries to solve for. Newton's method leaves the others as they are.
    """

    def __init__(self, step: Traced, places: np.ndarray) -> None:
        self._step = step
        self._places = places
        self._move = trace(lambda state: (step(state) - state)[places], step.n_in)

    def near(self, start: np.ndarray, scale: np.ndarray, patience: int) -> np.ndarray | None:
        """Find a fixed point by Newton's method. Where a saturation stalls that, let the loop run and try again.

        Args:
            start: The flat state from which to search.
            scale: The typical size of each entry of the state.
            patience: The number of samples for which the loop runs before the second try.

        Returns:
            The fixed point, or None if none was found. For a loop that is too large to solve, it is the state after
            `patience` samples, unchecked.
        """
        if np.abs(self._move(start) / scale[self._places]).max() < _EXACT:
            return start
        if len(self._places) > _MOST_SOLVED:
            return np.asarray(repeat(self._step, start[None], patience)[0])
        free = np.isin(np.arange(len(start)), self._places)
        found = find_zero(self._move, start, free, scale)
        later = start
        for multiple in _RUN_LENGTHS:
            if found is None:
                later = repeat(self._step, later[None], multiple * patience)[0]
                found = find_zero(self._move, later, free, scale)
        if found is None and np.abs(self._move(later) / scale[self._places]).max() < _STATIONARY:
            return np.asarray(later)  # on a kink, as where an input rests on its limit
        return found
