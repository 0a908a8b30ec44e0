"""Sets as Python sees them, on their way into a tape and out of it."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.symbolic import Tape
from gym_lyapunov.symbolic.jit import kernel
from gym_lyapunov.verify import affine
from gym_lyapunov.verify.affine import MOST_SYMBOLS, SUMMING, USED, Values, make_values, narrowed, run
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED
from gym_lyapunov.verify.intervals import ROUNDING


@kernel(uses=(*affine.USES, affine.__name__))
def _evaluate(tape: Tape, values: Values) -> None:
    for i in range(tape.n_in):
        narrowed(values, i)
    run(tape, values)
    for register in tape.outputs:
        narrowed(values, np.int64(register))


class Zonotope(NamedTuple):
    """The points centre + slopes @ xi +- slack that lie within the rows (low, high) of `ranges`."""

    centre: np.ndarray
    slopes: np.ndarray
    slack: np.ndarray
    ranges: np.ndarray

    @classmethod
    def of(cls, centre: np.ndarray, slopes: np.ndarray) -> "Zonotope":
        return cls(centre, slopes, np.zeros(len(centre)), unbounded(len(centre)))

    @classmethod
    def box(cls, ends: np.ndarray) -> "Zonotope":
        """With a symbol for each axis, in their order."""
        centre = ends.mean(axis=0)
        radius = np.abs(ends - centre).max(axis=0, initial=0.0) * (1 + ROUNDING)
        return cls(centre, np.diag(radius), np.zeros(len(centre)), ends)

    @classmethod
    def stacked(cls, *parts: "Zonotope") -> "Zonotope":
        """Of values whose symbols have the same numbers."""
        centre, blocks, slack, ranges = zip(*parts, strict=True)
        slopes = np.zeros((sum(map(len, blocks)), max(block.shape[1] for block in blocks)))
        row = 0
        for block in blocks:
            slopes[row : row + len(block), : block.shape[1]] = block
            row += len(block)
        return cls(np.concatenate(centre), slopes, np.concatenate(slack), np.hstack(ranges))

    def rows(self, places: np.ndarray | slice) -> "Zonotope":
        return Zonotope(self.centre[places], self.slopes[places], self.slack[places], self.ranges[:, places])

    def with_symbols(self, count: int) -> "Zonotope":
        """Only the first so many. The others go into the slack."""
        slack = (self.slack + np.abs(self.slopes[:, count:]).sum(axis=1)) * SUMMING
        return self._replace(slopes=self.slopes[:, :count], slack=slack)

    def put(self, values: Values, first: int = 0) -> None:
        """Into the registers from this one on."""
        rows = slice(first, first + len(self.centre))
        width = self.slopes.shape[1]
        values.slopes[rows] = 0.0
        values.centre[rows], values.slopes[rows, :width], values.slack[rows] = self.centre, self.slopes, self.slack
        values.ranges[rows], values.length[rows] = self.ranges.T, width
        values.tight[rows], values.status[rows] = False, SMOOTH
        values.counts[USED] = max(values.counts[USED], width)

    @classmethod
    def taken(cls, values: Values, registers: np.ndarray | slice) -> "Zonotope":
        slopes = values.slopes[registers, : values.counts[USED]].copy()
        return cls(
            values.centre[registers].copy(), slopes, values.slack[registers].copy(), values.ranges[registers].T.copy()
        )


def image(tape: Tape, inputs: Zonotope, room: int) -> Zonotope | None:
    """What the tape makes of a set, with up to `room` more symbols. None if it may be undefined there."""
    values = make_values(tape.n_registers, min(inputs.slopes.shape[1] + room, MOST_SYMBOLS))
    inputs.put(values)
    _evaluate(tape, values)
    return None if (values.status[tape.outputs] == UNDEFINED).any() else Zonotope.taken(values, tape.outputs)
