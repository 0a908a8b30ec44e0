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

_NOTHING = np.zeros(0)

Advance = Callable[[float, Vector, Vector], Sequence[Vector]]
"""`(fraction of a sample, x, u) -> x at its end, and the lowest and the highest x on the way`."""


class _Piece(NamedTuple):
    """A part of a sample over which the inputs are held."""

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
    error_map: np.ndarray  # the matrix from the errors of the dead times to the errors of these delays
    pieces: list[_Piece]


class Moved(NamedTuple):
    """The plant's motion over one sample.

    Attributes:
        x: The state at the end of the sample.
        lowest: The lowest value of each state on the way.
        highest: The highest value of each state on the way.
        applied: The inputs that reach the plant as the sample ends.
        states: The state at 0 and at each of the `looks`, by the fraction of the sample.
        pieces: The inputs over each piece of the sample, by the fractions at which the piece begins and ends.
    """

    x: Vector
    lowest: Vector
    highest: Vector
    applied: Vector
    states: dict[float, Vector]
    pieces: dict[tuple[float, float], Vector]


class ActuatedPlant:
    """A plant with the dead times and slew limits of its inputs.

    A run keeps a *queue* of past inputs. It holds the values of each input in turn, the newest first.

    Args:
        plant: The plant, with its actuators.
        varied: The names of the parameters that differ between runs.
        delay: Samples of dead time on every input, beyond the plant's own.
        looks: The fractions of a sample at which the state is wanted, such as by delayed sensors.
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
        mismatch: The dead times that may be off. By default none is.
        changing: The names of the parameters that change during a run, whether they are `varied` or not.

    Attributes:
        lengths: How many past values of each input the queue holds, of shape (n_inputs,).
        n_constants: The length of the result of `constants`.
    """

    def __init__(
        self,
        plant: Plant,
        varied: Sequence[str],
        delay: float = 0.0,
        looks: Iterable[float] = (),
        peaks: bool = True,
        mismatch: Mismatch | None = None,
        changing: Sequence[str] = (),
    ) -> None:
        self._plant = plant
        self._constant = [place for place, name in enumerate(varied) if name not in changing]
        self._looks = {*looks} - {0.0}
        self._peaks = peaks
        delays = (plant.dead_times / plant.dt + delay).round(FRACTION_DIGITS)
        mismatch = mismatch or Mismatch(plant.n_inputs)
        error_map = mismatch.on_inputs(plant)
        # The elements of a transfer matrix do not act on each other, so each dead time's states can move on their own.
        timings = np.hstack([delays, error_map.reshape(plant.n_states, -1)])
        _, firsts, numbers = np.unique(timings, axis=0, return_index=True, return_inverse=True)
        self._groups = [
            _Group(
                states=numbers == number,
                delays=delays[first],
                error_map=error_map[first],
                pieces=self._cut(delays[first], error_map[first], mismatch),
            )
            for number, first in enumerate(firsts)
        ]
        longest = (delays + error_map @ mismatch.longest).round(FRACTION_DIGITS).max(axis=0)
        self.lengths = np.maximum(np.ceil(longest), plant.largest_moves > 0).astype(int)
        fractions = sorted({piece.length for group in self._groups for piece in group.pieces})
        names = [*(varied[place] for place in self._constant), *changing]
        self._sampled = {each: plant.sampled(names, peaks, each).hoisted(len(changing)) for each in fractions}
        self._sizes = [sampled.constants.n_out for sampled in self._sampled.values()]
        self.n_constants = sum(self._sizes)

    @property
    def ages(self) -> np.ndarray:
        """The ages, in samples, of the commands that can act within one sample. They rise, and none repeats."""
        return np.unique([age for group in self._groups for piece in group.pieces for own in piece.ages for age in own])

    def constants(self, parameters: Vector) -> Vector:
        """Compute what stays constant over a run, such as a matrix exponential.

        Args:
            parameters: The values of the varied parameters.

        Returns:
            A vector of length `n_constants`, for `integrator`.
        """
        constant = parameters[self._constant]
        return np.concatenate([sampled.constants(constant) for sampled in self._sampled.values()])

    def integrator(self, constants: Vector, changing: Vector = _NOTHING) -> Advance:
        """Make the function that advances the plant over one piece of a sample.

        Args:
            constants: The result of `constants` for this run.
            changing: The values of the changing parameters in this sample.

        Returns:
            The function, for `move`.
        """
        own = dict(zip(self._sampled, np.split(constants, np.cumsum(self._sizes)[:-1]), strict=True))

        def advance(fraction: float, x: Vector, u: Vector) -> Sequence[Vector]:
            result = self._sampled[fraction].advance(x, u, own[fraction], changing)
            return np.split(result, 3) if self._peaks else (result, result, result)

        return advance

    def queue(self, u: Vector) -> Vector:
        """Make the queue of a plant whose input has been constant.

        Args:
            u: That input, of shape (n_inputs,).

        Returns:
            The queue, of length `lengths.sum()`.
        """
        return np.repeat(u, self.lengths)

    def commanded(self, queue: Vector, u: Vector) -> tuple[list[Vector], Vector]:
        """Apply the slew limits to a new command, and push it onto the queue.

        Args:
            queue: The past inputs.
            u: The command, of shape (n_inputs,).

        Returns:
            The delay line of each input, which holds its values by age from this command on; and the next queue.
        """
        lines = []
        pasts = np.split(queue, self.lengths.cumsum()[:-1])
        for value, past, move in zip(u, pasts, self._plant.largest_moves, strict=True):
            newest = slew_limited(value, past[0], move) if len(past) else value
            lines.append(array([newest, *past]))
        return lines, np.concatenate([line[:-1] for line in lines])

    def move(self, start: Vector, lines: Sequence[Vector], advance: Advance, errors: Vector = _NOTHING) -> Moved:
        """Advance the plant over one sample.

        Args:
            start: The state at the start of the sample.
            lines: The delay line of each input, from `commanded`.
            advance: The function from `integrator`.
            errors: The samples by which each dead time of the mismatch is too long. By default, none is.

        Returns:
            The motion over the sample.
        """
        each = [self._move_group(group, errors, start, lines, advance) for group in self._groups]
        if len(each) == 1:
            return each[0]

        def merged(vectors: Iterable[Vector]) -> Vector:
            groups = np.argmax([group.states for group in self._groups], axis=0)
            return array(np.array(list(vectors))[groups, np.arange(len(start))])

        states = {look: merged(moved.states[look] for moved in each) for look in each[0].states}
        x = merged(moved.x for moved in each)
        lowest = merged(moved.lowest for moved in each)
        highest = merged(moved.highest for moved in each)
        return Moved(x, lowest, highest, each[0].applied, states, each[0].pieces)

    def _move_group(self, group: _Group, errors: Vector, x: Vector, lines: Sequence[Vector], advance: Advance) -> Moved:
        states = {0.0: x}
        lows = []
        highs = []
        pieces = {}
        delays = group.delays + group.error_map @ errors if len(errors) else group.delays
        for piece in group.pieces:
            u = array([_mean_over(piece, *each) for each in zip(lines, piece.ages, delays, strict=True)])
            x, low, high = advance(piece.length, x, u)
            lows.append(low)
            highs.append(high)
            pieces[piece.begin, piece.end] = u
            if piece.end in self._looks:
                states[piece.end] = x
        return Moved(x, reduce(np.minimum, lows), reduce(np.maximum, highs), u, states, pieces)

    def _cut(self, delays: np.ndarray, error_map: np.ndarray, mismatch: Mismatch) -> list[_Piece]:
        """Cut a sample into pieces, where a delayed input changes and where the state is wanted."""
        shortest = (delays + error_map @ mismatch.shortest).round(FRACTION_DIGITS)
        longest = (delays + error_map @ mismatch.longest).round(FRACTION_DIGITS)
        arrivals = np.concatenate([delays, shortest, longest]) if mismatch.exact else delays
        cuts = sorted({0.0, 1.0, *self._looks, *(arrivals % 1).round(FRACTION_DIGITS).tolist()})
        pieces = []
        for begin, end in itertools.pairwise(cuts):
            newest = np.ceil(shortest - end + INSTANT).astype(int)
            oldest = np.ceil(longest - begin - INSTANT).astype(int)
            pieces.append(_Piece(begin, end, list(map(range, newest, oldest + 1))))
        return pieces


def _mean_over(piece: _Piece, line: Vector, ages: range, delay: Value) -> Value:
    """The mean of one delayed input over a piece.

    The value of age k acts until `delay - k + 1` samples after the start of this sample.
    """
    if len(ages) == 1:
        return line[ages[0]]
    acted = [np.clip((delay - age + 1 - piece.begin) / piece.length, 0.0, 1.0) for age in ages[1:]]
    return weights_from(acted) @ line[ages.start : ages.stop]
