"""Tables of numbers that a traced function can index.

CasADi holds each lookup as a call of an interpolant. A tape holds it as one instruction and the table's entries, so a
long table costs no more in each step than a short one.
"""

from functools import lru_cache
from hashlib import sha256

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.symbolic.scalars import Scalar, Value

_KEPT_TABLES = 256  # whose entries stay in the cache
_OPTIONS = {"lookup_mode": ["exact"], "is_diff_in": [False], "is_diff_out": [False]}


class LookupTable:
    """A vector of numbers, which symbols can index as well as numbers.

    Args:
        entries: The numbers, at least one.
    """

    def __init__(self, entries: ArrayLike) -> None:
        given = np.asarray(entries, dtype=np.float64)
        self._entries = np.append(given, given[-1])  # so that the interpolant has an interval beyond every entry
        self._last = len(given) - 1
        name = f"table_{len(self._entries)}_{sha256(self._entries.tobytes()).hexdigest()}"
        grid = [np.arange(len(self._entries), dtype=np.float64)]
        self._function = ca.interpolant(name, "linear", grid, self._entries, _OPTIONS)

    def __call__(self, index: Value) -> Value:
        """The entry at a whole `index`, or the first or last entry beyond the ends. It has no derivative."""
        # fmin and fmax pass over NaN, so the machine code can never read outside the table.
        within = np.ceil(np.fmin(np.fmax(index, 0.0), float(self._last)))
        if isinstance(within, Scalar):
            return Scalar(self._function(within.sx))
        return self._entries[int(within)]


def entries_of(interpolant: ca.Function) -> np.ndarray:
    """Read a table back from its interpolant, which is all that a pickled function keeps of it.

    Args:
        interpolant: The function that a lookup calls.

    Returns:
        Its entries.
    """
    return _entries(_Named(interpolant))


class _Named:
    """An interpolant as the key of a cache. Its name holds a hash of its entries."""

    def __init__(self, function: ca.Function) -> None:
        self.function = function

    def __hash__(self) -> int:
        return hash(self.function.name())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Named) and other.function.name() == self.function.name()


@lru_cache(_KEPT_TABLES)
def _entries(table: _Named) -> np.ndarray:
    *_, length, _ = table.function.name().split("_")  # CasADi may have put "wrap_" in front
    return np.asarray(table.function.map(int(length))(np.arange(int(length), dtype=np.float64)[None]).full().ravel())
