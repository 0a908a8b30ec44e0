"""One sample of a plant whose inputs slew and arrive late.

A dead time that is no whole number of samples cuts the sample into pieces, over each of which the inputs are held.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, INSTANT, slew_limited
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.interpolation import weights_from

_NO_ERRORS = np.zeros(0)

Advance = Callable[[float, Vector, Vector], Sequence[Vector]]
"""`(fraction of a sample, x, u) -> x at its end, and the lowest and the highest x on the way`."""


class _Piece(NamedTuple):
    begin: float  # as a fraction of the sample
    end: float
    ages: list[range]  # for each input, how many samples ago the values that may act in it were given

    @property
    def length(self) -> float:
        return round(self.end - self.begin, FRACTION_DIGITS)


class _Group(NamedTuple):
    """States that the inputs reach after the same dead times."""

    states: np.ndarray  # whether each belongs to it
    delays: np.ndarray  # of each input, in samples
    erring: np.ndarray  # from the errors of the dead times to those of these delays
    pieces: list[_Piece]


class Moved(NamedTuple):
    x: Vector
    lowest: Vector
    highest: Vector
    applied: Vector  # the inputs that reach the plant as the sample ends
    states: dict[float, Vector]  # x at each share of the sample that was to be looked at


class ActuatedPlant:
    """The plant between its actuators and its sensors. The queue holds each input's past values, the newest first.

    Args:
        varied: The parameters that differ between runs.
        delay: Samples of dead time on every input, beyond the plant's own.
        looks: Shares of a sample at which the state is wanted.
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
        mismatch: The dead times that may be off.
    """

    def __init__(
        self,
        plant: Plant,
        varied: Sequence[str],
        delay: float = 0.0,
        looks: Iterable[float] = (),
        peaks: bool = True,
        mismatch: Mismatch | None = None,
    ) -> None:
        self._plant = plant
        self._looks = {*looks} - {0.0}
        self._peaks = peaks
        delays = (plant.dead_times / plant.dt + delay).round(FRACTION_DIGITS)
        mismatch = mismatch or Mismatch(plant.n_inputs)
        erring = mismatch.on_inputs(plant)
        # The elements of a transfer matrix do not act on each other, so each dead time's states can move on their own.
        timings = np.hstack([delays, erring.reshape(plant.n_states, -1)])
        _, firsts, numbers = np.unique(timings, axis=0, return_index=True, return_inverse=True)
        self._groups = [
            _Group(numbers == number, delays[first], erring[first], self._cut(delays[first], erring[first], mismatch))
            for number, first in enumerate(firsts)
        ]
        longest = (delays + erring @ mismatch.longest).round(FRACTION_DIGITS).max(axis=0)
        self.lengths = np.maximum(np.ceil(longest), plant.largest_moves > 0).astype(int)
        fractions = sorted({piece.length for group in self._groups for piece in group.pieces})
        self._sampled = {fraction: plant.sampled(varied, peaks, fraction) for fraction in fractions}
        self._sizes = [sampled.constants.n_out for sampled in self._sampled.values()]
        self.n_constants = sum(self._sizes)

    @property
    def ages(self) -> np.ndarray:
        """How many samples ago the inputs that act in a sample were given."""
        return np.unique([age for group in self._groups for piece in group.pieces for own in piece.ages for age in own])

    def constants(self, parameters: Vector) -> Vector:
        """What a run works out once from its parameters."""
        return np.concatenate([sampled.constants(parameters) for sampled in self._sampled.values()])

    def integrator(self, constants: Vector) -> Advance:
        own = dict(zip(self._sampled, np.split(constants, np.cumsum(self._sizes)[:-1]), strict=True))

        def advance(fraction: float, x: Vector, u: Vector) -> Sequence[Vector]:
            result = self._sampled[fraction].advance(x, u, own[fraction])
            return np.split(result, 3) if self._peaks else (result, result, result)

        return advance

    def queue(self, u: Vector) -> Vector:
        """After giving u for ever."""
        return np.repeat(u, self.lengths)

    def commanded(self, queue: Vector, u: Vector) -> tuple[list[Vector], Vector]:
        """Each input's values by their age, with this command as far as its slew allows; and the next queue."""
        lines = []
        for value, past, move in zip(
            u, np.split(queue, self.lengths.cumsum()[:-1]), self._plant.largest_moves, strict=True
        ):
            newest = slew_limited(value, past[0], move) if len(past) else value
            lines.append(array([newest, *past]))
        return lines, np.concatenate([line[:-1] for line in lines])

    def move(self, start: Vector, lines: Sequence[Vector], advance: Advance, errors: Vector = _NO_ERRORS) -> Moved:
        """`errors` gives the samples by which each dead time of the mismatch is too long."""
        each = [self._through(group, errors, start, lines, advance) for group in self._groups]
        if len(each) == 1:
            return each[0]

        def merged(vectors: Iterable[Vector]) -> Vector:
            groups = np.argmax([group.states for group in self._groups], axis=0)
            return array(np.array(list(vectors))[groups, np.arange(len(start))])

        states = {look: merged(moved.states[look] for moved in each) for look in each[0].states}
        x, lowest, highest = map(merged, zip(*((moved.x, moved.lowest, moved.highest) for moved in each), strict=True))
        return Moved(x, lowest, highest, each[0].applied, states)

    def _through(self, group: _Group, errors: Vector, x: Vector, lines: Sequence[Vector], advance: Advance) -> Moved:
        states = {0.0: x}
        lows = []
        highs = []
        delays = group.delays + group.erring @ errors if len(errors) else group.delays
        for piece in group.pieces:
            u = array([_mean_over(piece, *each) for each in zip(lines, piece.ages, delays, strict=True)])
            x, low, high = advance(piece.length, x, u)
            lows.append(low)
            highs.append(high)
            if piece.end in self._looks:
                states[piece.end] = x
        return Moved(x, reduce(np.minimum, lows), reduce(np.maximum, highs), u, states)

    def _cut(self, delays: np.ndarray, erring: np.ndarray, mismatch: Mismatch) -> list[_Piece]:
        shortest = (delays + erring @ mismatch.shortest).round(FRACTION_DIGITS)
        longest = (delays + erring @ mismatch.longest).round(FRACTION_DIGITS)
        arrivals = np.concatenate([delays, shortest, longest]) if mismatch.exact else delays
        cuts = sorted({0.0, 1.0, *self._looks, *(arrivals % 1).round(FRACTION_DIGITS).tolist()})
        pieces = []
        for begin, end in itertools.pairwise(cuts):
            newest = np.ceil(shortest - end + INSTANT).astype(int)
            oldest = np.ceil(longest - begin - INSTANT).astype(int)
            pieces.append(_Piece(begin, end, list(map(range, newest, oldest + 1))))
        return pieces


def _mean_over(piece: _Piece, line: Vector, ages: range, delay: Value) -> Value:
    """Of one delayed input. The value of age k acts until `delay` - k + 1 samples after this sample's start."""
    if len(ages) == 1:
        return line[ages[0]]
    acted = [np.clip((delay - age + 1 - piece.begin) / piece.length, 0.0, 1.0) for age in ages[1:]]
    return weights_from(acted) @ line[ages.start : ages.stop]
