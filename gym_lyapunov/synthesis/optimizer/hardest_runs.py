"""Which of a search's runs have lately been the worst for its candidates."""

import numpy as np

N_HARDEST = 8
_MEMORY = 0.8  # the fraction of its count that a run keeps from one generation to the next


class HardestRuns:
    """A fading count, for each run of a list that only grows, of how often it was a candidate's worst."""

    def __init__(self) -> None:
        self._counts = np.zeros(0)

    def count(self, worst: np.ndarray, n_runs: int) -> None:
        """Take in a generation.

        Args:
            worst: The rows of the runs that were worst, in any shape.
            n_runs: The length of the list.
        """
        self._counts = _MEMORY * self._padded(n_runs) + np.bincount(worst.ravel(), minlength=n_runs)

    def rows(self, n_runs: int) -> np.ndarray:
        """Pick the hardest runs. Among equals the later ones come first, since those are counterexamples.

        Args:
            n_runs: The length of the list.

        Returns:
            Up to `N_HARDEST` rows.
        """
        return np.argsort(self._padded(n_runs), kind="stable")[-N_HARDEST:]

    def _padded(self, n_runs: int) -> np.ndarray:
        return np.pad(self._counts, (0, n_runs - len(self._counts)))
