"""The forms of transfer function that are tried, and their exact responses to a held input."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

_APART = 1e-5  # the fraction by which poles are moved, so that no two are ever the same
_FADED = 40  # time constants


class Shape(NamedTuple):
    """A transfer function with a gain of 1, but for the values of its constants.

    Attributes:
        lags: The number of first-order lags.
        resonates: Whether it has a pair of poles with a `frequency` in rad/s and a `damping` ratio.
        integrates: Whether it has an integrator.
        has_a_zero: Whether it has a zero, whose time constant `lead` is negative for an inverse response.
    """

    lags: int = 0
    resonates: bool = False
    integrates: bool = False
    has_a_zero: bool = False

    @property
    def lag_names(self) -> list[str]:
        """The names of the lags' time constants, the longest first."""
        return ["lag", "lag2"][: self.lags]

    @property
    def names(self) -> list[str]:
        """The names of all its constants."""
        return [*self.lag_names, *["frequency", "damping"] * self.resonates, *["lead"] * self.has_a_zero]

    @property
    def n_modes(self) -> int:
        """The number of its poles, without the integrator."""
        return self.lags + 2 * self.resonates

    @property
    def title(self) -> str:
        """Its parts in words, such as "two lags and a zero"."""
        parts = ["an integrator"] * self.integrates + ["a pair of poles"] * self.resonates
        parts += [[], ["a lag"], ["two lags"]][self.lags] + ["a zero"] * self.has_a_zero
        return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

    def text(self, suffix: str) -> str:
        """Write it as a spec takes it, with a gain and a dead time, and with a suffix on the name of each constant."""
        below = ["s"] * self.integrates + [f"({name}{suffix} s + 1)" for name in self.lag_names]
        if self.resonates:
            below.append(f"((s / frequency{suffix})^2 + 2 damping{suffix} s / frequency{suffix} + 1)")
        denominator = below[0] if len(below) == 1 else f"({' '.join(below)})"
        zero = f" (lead{suffix} s + 1)" * self.has_a_zero
        return f"gain{suffix}{zero} exp(-delay{suffix} s) / {denominator}"


LAG = Shape(lags=1)
INTEGRATOR = Shape(integrates=True)
LAGGING_INTEGRATOR = Shape(lags=1, integrates=True)
TWO_LAGS = Shape(lags=2)
RESONANCE = Shape(resonates=True)
SHAPES = (
    LAG,
    INTEGRATOR,
    LAGGING_INTEGRATOR,
    TWO_LAGS,
    RESONANCE,
    Shape(lags=2, has_a_zero=True),
    Shape(resonates=True, has_a_zero=True),
    Shape(lags=1, integrates=True, has_a_zero=True),
    Shape(resonates=True, integrates=True),
    Shape(lags=1, resonates=True),
)


class PartialFractions:
    """A shape with values for its constants, in partial fractions.

    Args:
        shape: The shape.
        constants: Their values by name, with time in seconds.
        dt: The seconds between samples.
    """

    def __init__(self, shape: Shape, constants: Mapping[str, float], dt: float) -> None:
        self._dt = dt
        self._lead = constants["lead"] if shape.has_a_zero else 0.0
        self._integrates = shape.integrates
        modes = [complex(-1 / constants[name]) for name in shape.lag_names]
        if shape.resonates:
            root = np.sqrt(complex(constants["damping"] ** 2 - 1) or _APART**2)
            modes += [constants["frequency"] * (sign * root - constants["damping"]) for sign in (1, -1)]
        self._modes = [mode * (1 + _APART * (place < shape.lags) * (place + 1)) for place, mode in enumerate(modes)]

    def response(self, change: np.ndarray, delay: float) -> np.ndarray:
        """Simulate it from rest.

        Args:
            change: The input's deviation in each sample, over which it is held.
            delay: The dead time in seconds.

        Returns:
            The output's deviation at each sample.
        """
        whole, fraction = divmod(max(delay, 0.0) / self._dt, 1.0)
        shifted = np.concatenate([np.zeros(min(int(whole), len(change)) + 2), change])[: len(change) + 1]
        poles = [*self._modes, *[0j] * self._integrates]
        total = np.zeros(len(change))
        for pole, residue in self._fractions(poles):
            late, both = (np.expm1(pole * time) / pole if pole else time for time in self._dt * np.r_[1 - fraction, 1])
            driving = late * shifted[1:] + (both - late) * shifted[:-1]
            total += (residue * (self._lead * pole + 1) * _recursion(np.exp(pole * self._dt), driving)).real
        return total

    def free_responses(self, rows: int) -> np.ndarray:
        """Simulate it without an input from each of some states, which span all that its integrator does not hold.

        Args:
            rows: The number of samples.

        Returns:
            An array of shape (rows, n_modes), with entries of about 1. It changes smoothly as two poles meet.
        """
        responses = np.zeros((rows, len(self._modes)))
        time = math.prod(map(abs, self._modes)) ** (-1 / max(len(self._modes), 1))
        for pole, residue in self._fractions(self._modes):
            lasting = min(rows, math.ceil(_FADED / -pole.real / self._dt))
            weights = time * residue * (time * pole) ** np.arange(len(self._modes))
            responses[:lasting] += np.outer(np.exp(pole * self._dt * np.arange(lasting)), weights).real
        return responses

    def _fractions(self, poles: Sequence[complex]) -> list[tuple[complex, complex]]:
        """Each pole with its residue. Of a complex pair there is one, whose residue counts twice."""
        gain = math.prod(-mode for mode in self._modes)
        fractions = []
        for place, pole in enumerate(poles):
            residue = gain / math.prod(pole - other for other in (*poles[:place], *poles[place + 1 :]))
            if pole.imag > 0:
                fractions.append((pole, 2 * residue))
            elif pole.imag == 0:
                fractions.append((pole.real, residue.real))
        return fractions


def _recursion(factor: complex, driving: np.ndarray) -> np.ndarray:
    """x[k] = factor x[k-1] + driving[k]. It is a banded solve, since scipy.signal takes a second to load."""
    bands = np.full((2, len(driving)), -factor, order="F")
    solve = scipy.linalg.get_blas_funcs("tbsv", [bands])
    return np.asarray(solve(1, bands, driving, lower=1, diag=1))
