"""One sample of a plant whose inputs slew and arrive late.

A dead time that is no whole number of samples cuts the sample into pieces, over each of which the inputs are held.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import SHARE_DIGITS
from gym_lyapunov.symbolic import Vector, array

Advance = Callable[[float, Vector, Vector], Sequence[Vector]]
"""`(share of a sample, x, u) -> x at its end, and the lowest and the highest x on the way`."""


class _Piece(NamedTuple):
    end: float  # as a share of the sample
    length: float
    ages: np.ndarray  # how many samples ago each input that acts in it was given


class Moved(NamedTuple):
    x: Vector
    lowest: Vector
    highest: Vector
    applied: Vector  # the inputs that reach the plant as the sample ends
    states: dict[float, Vector]  # x at each share of the sample that was to be looked at


class Motion:
    """The plant between its actuators and its sensors. The queue holds each input's past values, the newest first.

    Args:
        varied: The parameters that differ between runs.
        delay: Samples of dead time on every input, beyond the plant's own.
        looks: Shares of a sample at which the state is wanted.
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
    """

    def __init__(
        self, plant: Plant, varied: Sequence[str], delay: float = 0.0, looks: Iterable[float] = (), peaks: bool = True
    ) -> None:
        self._plant, self._looks, self._peaks = plant, {*looks} - {0.0}, peaks
        delays = (plant.dead_times / plant.dt + delay).round(SHARE_DIGITS)
        # The elements of a transfer matrix do not act on each other, so each dead time's states can move on their own.
        self._groups = [((delays == own).all(axis=1), _pieces(own, self._looks)) for own in np.unique(delays, axis=0)]
        self.lengths = np.maximum(np.ceil(delays.max(axis=0)), plant.largest_moves > 0).astype(int)
        shares = sorted({piece.length for _, pieces in self._groups for piece in pieces})
        self._sampled = {share: plant.sampled(varied, peaks, share) for share in shares}
        self._sizes = [sampled.constants.n_out for sampled in self._sampled.values()]
        self.n_constants = sum(self._sizes)

    @property
    def ages(self) -> np.ndarray:
        """How many samples ago the inputs that act in a sample were given."""
        return np.unique([piece.ages for _, pieces in self._groups for piece in pieces])

    def constants(self, parameters: Vector) -> Vector:
        """What a run works out once from its parameters."""
        return np.concatenate([sampled.constants(parameters) for sampled in self._sampled.values()])

    def integrator(self, constants: Vector) -> Advance:
        own = dict(zip(self._sampled, np.split(constants, np.cumsum(self._sizes)[:-1]), strict=True))

        def advance(share: float, x: Vector, u: Vector) -> Sequence[Vector]:
            result = self._sampled[share].advance(x, u, own[share])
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
            newest = np.clip(value, past[0] - move, past[0] + move) if move else value
            lines.append(array([newest, *past]))
        return lines, np.concatenate([line[:-1] for line in lines])

    def move(self, start: Vector, lines: Sequence[Vector], advance: Advance) -> Moved:
        each = [self._through(pieces, start, lines, advance) for _, pieces in self._groups]
        if len(each) == 1:
            return each[0]

        def merged(vectors: Iterable[Vector]) -> Vector:
            groups = np.argmax([own for own, _ in self._groups], axis=0)
            return array(np.array(list(vectors))[groups, np.arange(len(start))])

        states = {look: merged(moved.states[look] for moved in each) for look in each[0].states}
        x, lowest, highest = map(merged, zip(*((moved.x, moved.lowest, moved.highest) for moved in each), strict=True))
        return Moved(x, lowest, highest, each[0].applied, states)

    def _through(self, pieces: list[_Piece], x: Vector, lines: Sequence[Vector], advance: Advance) -> Moved:
        states, lows, highs = {0.0: x}, [], []
        for piece in pieces:
            u = array([line[age] for line, age in zip(lines, piece.ages, strict=True)])
            x, low, high = advance(piece.length, x, u)
            lows.append(low)
            highs.append(high)
            if piece.end in self._looks:
                states[piece.end] = x
        return Moved(x, reduce(np.minimum, lows), reduce(np.maximum, highs), u, states)


def _pieces(delays: np.ndarray, looks: set[float]) -> list[_Piece]:
    cuts = sorted({0.0, 1.0, *looks, *(delays % 1).round(SHARE_DIGITS).tolist()})
    return [
        _Piece(end, round(end - begin, SHARE_DIGITS), np.ceil(delays - (begin + end) / 2).astype(int))
        for begin, end in itertools.pairwise(cuts)
    ]
