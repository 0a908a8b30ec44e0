"""First guesses for an element: its constants from a grid, and for each of those the best of all whole dead times."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.transfer_functions.model import element_at
from gym_lyapunov.identification.transfer_functions.shapes import Shape

_LONGEST_DELAY = 1 / 3  # of the longest record
_LAG_RATIO = 2.0  # between neighbours of the grid
_FREQUENCY_RATIO = 1.4
_DAMPINGS = (0.15, 0.8)
_INDEPENDENT = 1e-9  # of a response's squares: with less left beside the offset and the state, it says nothing
_PER_DELAY = 0.02  # of the squares that are explained, at the longest. A periodic input fits as well a period later


class Unexplained(NamedTuple):
    """What an element is to explain in one record.

    Attributes:
        record: The record.
        change: The input's deviation from its value before the record, of shape (rows,).
        output: The part of the output that is left to the element, with NaN in gaps.
        is_at_rest: Whether the element begins at rest.
    """

    record: Record
    change: np.ndarray
    output: np.ndarray
    is_at_rest: bool


class Guess(NamedTuple):
    """An element that explains much.

    Attributes:
        left: The sum of the squares that it leaves.
        gain: Its gain.
        delay: Its dead time in seconds.
        constants: The coordinates of the shape's constants.
    """

    left: float
    gain: float
    delay: float
    constants: tuple[float, ...]


def lag_grid(targets: Sequence[Unexplained]) -> list[tuple[float, ...]]:
    """List the logarithms of time constants, from a sample to a record."""
    return [(each,) for each in _log_times(targets, _LAG_RATIO)]


def resonance_grid(targets: Sequence[Unexplained]) -> list[tuple[float, ...]]:
    """List the logarithms of frequencies and damping ratios."""
    return list(itertools.product(-_log_times(targets, _FREQUENCY_RATIO)[:-3], np.log(_DAMPINGS)))


def best_guess(shape: Shape, grid: Iterable[tuple[float, ...]], targets: Sequence[Unexplained]) -> Guess:
    """Find the point of a grid that explains most.

    Args:
        shape: The element's.
        grid: The coordinates of its constants at each point.
        targets: What it is to explain in each record.

    Returns:
        That point, with its gain and dead time.
    """
    return min(_scanned(shape, constants, targets) for constants in grid)


def _log_times(targets: Sequence[Unexplained], ratio: float) -> np.ndarray:
    dt = targets[0].record.dt
    longest = dt * max(len(each.record) for each in targets)
    return np.arange(math.log(dt / math.sqrt(2)), math.log(longest), math.log(ratio))


def _scanned(shape: Shape, constants: tuple[float, ...], targets: Sequence[Unexplained]) -> Guess:
    """For a given response, the least squares at every shift are correlations, which the FFT gives all at once."""
    dt = targets[0].record.dt
    element = element_at(shape, constants, dt)
    n_delays = int(_LONGEST_DELAY * max(len(each.record) for each in targets)) + 1
    products = np.zeros(n_delays)
    squares = np.zeros(n_delays)
    total = 0.0
    for target in targets:
        rows = len(target.record)
        measured = ~np.isnan(target.output)
        others = np.ones((rows, 1))
        if not target.is_at_rest:
            others = np.column_stack([others, element.free_responses(rows), *[np.arange(rows)] * shape.integrates])
        basis = np.linalg.qr(others * measured[:, None])[0]
        output = np.where(measured, target.output, 0.0)
        output = output - basis @ (output @ basis)
        response = element.response(target.change, 0.0)
        size = 1 << (rows + n_delays).bit_length()
        spectra = np.fft.rfft([response, response**2, measured, output, *basis.T], size)
        spectra[2] *= spectra[1].conj()
        spectra[3:] *= spectra[0].conj()
        energy, product, *along_the_basis = np.fft.irfft(spectra[2:], size)[:, :n_delays]
        products += product
        squares += energy - np.square(along_the_basis).sum(axis=0) + _INDEPENDENT * (response @ response + 1e-200)
        total += output @ output
    explained = products**2 / squares
    left = (total - explained) * (1 + _PER_DELAY * np.arange(n_delays) / n_delays)
    shift = int(left.argmin())
    return Guess(float(left[shift]), float(products[shift] / squares[shift]), shift * dt, constants)
