"""Static curves, as at the input of a Hammerstein model or the output of a Wiener model."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic import Value

MAX_POINTS = 32


class Curve(NamedTuple):
    """A rising function with straight lines between its points. The first and the last line go on for ever.

    Attributes:
        arguments: Those of the points, of shape (points,).
        values: Likewise.
    """

    arguments: np.ndarray
    values: np.ndarray

    @classmethod
    def through(cls, points: ArrayLike) -> Self:
        """Check a user's points, which are rows of (argument, value), and make the curve."""
        rows = np.asarray(points, dtype=np.float64)
        if rows.ndim != 2 or rows.shape[1] != 2 or not 2 <= len(rows) <= MAX_POINTS:
            raise InputError(f"give 2 to {MAX_POINTS} points, as in [[0, 0], [50, 20], [100, 100]]")
        if not (np.diff(rows, axis=0) > 0).all():
            raise InputError("both numbers must rise from each point to the next. Put any sign into the gain.")
        return cls(*rows.T)

    def __call__(self, argument: Value) -> Value:
        """Its value at a number, an array or a symbol."""
        slopes = np.diff(self.values) / np.diff(self.arguments)
        value = self.values[0] + slopes[0] * (argument - self.arguments[0])
        for corner, bend in zip(self.arguments[1:-1], np.diff(slopes), strict=True):
            value = value + bend * np.maximum(argument - corner, 0.0)
        return value

    @property
    def inverse(self) -> "Curve":
        """The curve from its values to its arguments."""
        return Curve(self.values, self.arguments)
