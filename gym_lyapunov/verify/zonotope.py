"""Zonotopes as NumPy arrays, and their images under a tape."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.symbolic import Tape
from gym_lyapunov.symbolic.jit import kernel
from gym_lyapunov.verify import affine
from gym_lyapunov.verify.affine import MOST_SYMBOLS, SUM_ROUNDING, USED, AffineForms, make_affine_forms, narrowed, run
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED
from gym_lyapunov.verify.intervals import ROUNDING


@kernel(uses=(*affine.USES, affine.__name__))
def _evaluate(tape: Tape, values: AffineForms) -> None:
    for i in range(tape.n_in):
        narrowed(values, i)
    run(tape, values)
    for register in tape.outputs:
        narrowed(values, np.int64(register))


class Zonotope(NamedTuple):
    """A zonotope with an interval remainder, intersected with a box.

    Its points are `centre + G @ xi +- slack`, for a generator matrix G and noise symbols xi in [-1, 1].

    Attributes:
        centre: The centre, of shape (n,).
        generators: The generator matrix G, of shape (n, symbols).
        slack: The half-widths of the remainder, of shape (n,).
        ranges: The rows (low, high) of the box, of shape (2, n).
    """

    centre: np.ndarray
    generators: np.ndarray
    slack: np.ndarray
    ranges: np.ndarray

    @classmethod
    def of(cls, centre: np.ndarray, generators: np.ndarray) -> "Zonotope":
        """Make a plain zonotope.

        Args:
            centre: The centre, of shape (n,).
            generators: The generator matrix, of shape (n, symbols).

        Returns:
            The zonotope, with no slack and an unbounded box.
        """
        return cls(centre, generators, np.zeros(len(centre)), unbounded(len(centre)))

    @classmethod
    def box(cls, ends: np.ndarray) -> "Zonotope":
        """Enclose a box in a zonotope.

        Args:
            ends: The rows (low, high), of shape (2, n).

        Returns:
            The zonotope, with one generator for each axis, in their order.
        """
        centre = ends.mean(axis=0)
        radius = np.abs(ends - centre).max(axis=0, initial=0.0) * (1 + ROUNDING)
        return cls(centre, np.diag(radius), np.zeros(len(centre)), ends)

    @classmethod
    def stacked(cls, *parts: "Zonotope") -> "Zonotope":
        """Join zonotopes that share their noise symbols into one of a higher dimension.

        Args:
            *parts: The zonotopes. Column k stands for the same symbol in all, and missing columns are zero.

        Returns:
            The zonotope whose coordinates are those of the parts, in order.
        """
        centre, blocks, slack, ranges = zip(*parts, strict=True)
        generators = np.zeros((sum(map(len, blocks)), max(block.shape[1] for block in blocks)))
        row = 0
        for block in blocks:
            generators[row : row + len(block), : block.shape[1]] = block
            row += len(block)
        return cls(np.concatenate(centre), generators, np.concatenate(slack), np.hstack(ranges))

    def rows(self, places: np.ndarray | slice) -> "Zonotope":
        """Project the zonotope onto some of its coordinates.

        Args:
            places: The indices of those coordinates.

        Returns:
            The projection, with the same symbols.
        """
        return Zonotope(self.centre[places], self.generators[places], self.slack[places], self.ranges[:, places])

    def with_symbols(self, count: int) -> "Zonotope":
        """Enclose the zonotope in one with fewer generators.

        Args:
            count: How many of the first generators to keep.

        Returns:
            The zonotope whose slack has absorbed the other generators.
        """
        slack = (self.slack + np.abs(self.generators[:, count:]).sum(axis=1)) * SUM_ROUNDING
        return self._replace(generators=self.generators[:, :count], slack=slack)

    def joined(self, other: "Zonotope", count: int) -> "Zonotope":
        """Enclose the union with another zonotope, for each value of the symbols that the two have in common.

        Args:
            other: The other zonotope.
            count: How many of the first symbols are common to both.

        Returns:
            A zonotope with this one's generators for those symbols, and no others.
        """
        own = self.with_symbols(count)
        its = other.with_symbols(count)
        reach = its.slack + np.abs(its.generators - own.generators).sum(axis=1)
        low = np.minimum(own.centre - own.slack, its.centre - reach)
        high = np.maximum(own.centre + own.slack, its.centre + reach)
        slack = ((high - low) / 2 + 2 * ROUNDING * (np.abs(low) + np.abs(high))) * SUM_ROUNDING
        ranges = np.array([np.minimum(own.ranges[0], its.ranges[0]), np.maximum(own.ranges[1], its.ranges[1])])
        return Zonotope((low + high) / 2, own.generators, slack, ranges)

    def put(self, values: AffineForms, first: int = 0) -> None:
        """Copy the zonotope into consecutive registers.

        Args:
            values: The affine forms, which are changed in place.
            first: The register of the first coordinate.
        """
        rows = slice(first, first + len(self.centre))
        width = self.generators.shape[1]
        values.generators[rows] = 0.0
        values.centre[rows] = self.centre
        values.generators[rows, :width] = self.generators
        values.slack[rows] = self.slack
        values.ranges[rows] = self.ranges.T
        values.length[rows] = width
        values.tight[rows] = False
        values.status[rows] = SMOOTH
        values.counts[USED] = max(values.counts[USED], width)

    @classmethod
    def taken(cls, values: AffineForms, registers: np.ndarray | slice) -> "Zonotope":
        """Read a zonotope from registers.

        Args:
            values: The affine forms.
            registers: The register of each coordinate.

        Returns:
            A copy, with a generator for each symbol in use.
        """
        return cls(
            centre=values.centre[registers].copy(),
            generators=values.generators[registers, : values.counts[USED]].copy(),
            slack=values.slack[registers].copy(),
            ranges=values.ranges[registers].T.copy(),
        )


def image(tape: Tape, inputs: Zonotope, room: int) -> Zonotope | None:
    """Enclose the image of a zonotope under a tape.

    Args:
        tape: The function.
        inputs: The set of its inputs.
        room: The most new symbols for linearisation errors. Further errors go into the slack.

    Returns:
        The enclosure, or None if the function may be undefined on the set.
    """
    values = make_affine_forms(tape.n_registers, min(inputs.generators.shape[1] + room, MOST_SYMBOLS))
    inputs.put(values)
    _evaluate(tape, values)
    return None if (values.status[tape.outputs] == UNDEFINED).any() else Zonotope.taken(values, tape.outputs)
