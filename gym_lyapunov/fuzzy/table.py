"""Zero-order Sugeno systems over a full grid of rules. They work on batches and can be traced."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, count, finite_array, number, require_known

_MOST_SETS = 1000  # in an even partition
_GAPS_SHOWN = 5  # points that a message names


@dataclass(frozen=True)
class Partition:
    """The triangular fuzzy sets of one input. Values outside their span are clipped to it.

    Attributes:
        triangles: The corners (left, peak, right) of each set, in the input's own unit.

    Raises:
        InputError: If a triangle's corners are out of order or have no width, or if the sets leave a gap.

    Example:
        >>> from gym_lyapunov import Partition
        >>> sets = Partition.even(-1, 1, 3)
        >>> sets.triangles
        ((-1.0, -1.0, 0.0), (-1.0, 0.0, 1.0), (0.0, 1.0, 1.0))
        >>> sets(0.25).tolist()
        [0.0, 0.75, 0.25]
    """

    triangles: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        corners = finite_array("triangles", self.triangles, (max(len(self.triangles), 1), 3))
        if (np.diff(corners) < 0).any() or (corners[:, 0] == corners[:, 2]).any():
            raise InputError("each triangle must be (left, peak, right) in rising order, with some width")
        object.__setattr__(self, "triangles", tuple(map(tuple, corners.tolist())))
        edges = np.unique(corners)  # memberships are linear between edges, so any gap shows at one or halfway
        probes = np.union1d(edges, (edges[1:] + edges[:-1]) / 2)
        gap = probes[self(probes).max(axis=-1) == 0]
        if len(gap):
            where = (
                f"at {gap[0]:g}" if len(gap) == 1 else f"at {', '.join(f'{point:g}' for point in gap[:_GAPS_SHOWN])}"
            )
            raise InputError(f"the sets leave a gap: no rule fires {where}. Make neighbouring sets overlap.")

    @classmethod
    def even(cls, low: float, high: float, sets: int) -> "Partition":
        """Make evenly spaced sets, whose memberships sum to one.

        Args:
            low: The peak of the first set.
            high: The peak of the last set, above `low`.
            sets: The number of sets, from 2 to 1,000.

        Returns:
            A partition in which each set reaches to its neighbours' peaks.
        """
        if number("low", low) >= number("high", high):
            raise InputError(f"a fuzzy input's range must rise, but is [{low}, {high}]")
        intervals = count("sets", sets, 2, _MOST_SETS) - 1
        offsets = np.arange(-intervals, intervals + 1, 2) / intervals  # from -1 to 1, and exactly symmetric
        peaks = (low + high) / 2 + (high - low) / 2 * offsets
        peaks[[0, -1]] = low, high
        lefts = np.r_[low, peaks[:-1]]
        rights = np.r_[peaks[1:], high]
        return cls(np.stack([lefts, peaks, rights], axis=1).tolist())

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest value that the sets cover."""
        return min(left for left, _, _ in self.triangles), max(right for _, _, right in self.triangles)

    def __len__(self) -> int:
        return len(self.triangles)

    def __call__(self, value: np.ndarray | float) -> np.ndarray:
        """Compute the membership of a value in each set.

        Args:
            value: A number or a symbol, or an array of any shape.

        Returns:
            The memberships, from 0 to 1, of shape (..., n_sets).
        """
        lefts, peaks, rights = zip(*self.triangles, strict=True)
        end_at_neighbours = lefts == (peaks[0], *peaks[:-1]) and rights == (*peaks[1:], peaks[-1])
        if end_at_neighbours and len(set(peaks)) == len(peaks):
            # Neighbours share one ramp, so their kinks coincide exactly. A proof at a kink depends on that.
            ramps = [(np.clip(value, a, b) - a) / (b - a) for a, b in itertools.pairwise(peaks)]
            return np.stack([a - b for a, b in itertools.pairwise([1.0, *ramps, 0.0])], axis=-1)
        low, high = self.span
        value = np.clip(value, low, high)
        grades = []
        for left, peak, right in self.triangles:
            rise = (value - left) / (peak - left) if peak > left else value >= left
            fall = (right - value) / (right - peak) if right > peak else value <= right
            grades.append(np.maximum(np.minimum(rise, fall), 0.0))
        return np.stack(grades, axis=-1)


def strengths(partitions: Sequence[Partition], x: np.ndarray, conjunction: str = "product") -> np.ndarray:
    """Compute how strongly each rule of a full grid fires.

    Args:
        partitions: The sets of each input.
        x: The inputs, of shape (..., n_inputs).
        conjunction: The function for AND, "product" or "min".

    Returns:
        The firing strengths, of shape (..., n_rules). The last input's set changes fastest.
    """
    combine = np.minimum if conjunction == "min" else np.multiply
    firing = partitions[0](x[..., 0])
    for index, partition in enumerate(partitions[1:], 1):
        pairs = combine(firing[..., :, None], partition(x[..., index])[..., None, :])
        firing = pairs.reshape(*pairs.shape[:-2], pairs.shape[-2] * pairs.shape[-1])
    return firing


@dataclass(frozen=True, eq=False)
class RuleTable:
    """A zero-order Sugeno system with one rule for each combination of sets.

    Its output is the mean of the consequents, weighted by the rules' firing strengths.

    Attributes:
        inputs: The sets of each input.
        consequents: Each rule's output. It has one axis for each input's sets and, for several outputs, one more.
        conjunction: The function for AND, "product" or "min".

    Raises:
        InputError: If there is no input, or the consequents are not finite or do not match the sets in shape.

    Example:
        >>> from gym_lyapunov import Partition, RuleTable
        >>> sets = Partition.even(0, 1, 2)
        >>> table = RuleTable([sets, sets], [[0, 1], [2, 3]])
        >>> table([[0.0, 1.0], [0.5, 0.5]]).tolist()
        [1.0, 1.5]
    """

    inputs: Sequence[Partition]
    consequents: np.ndarray
    conjunction: Literal["min", "product"] = "product"

    def __post_init__(self) -> None:
        require_known("conjunction", [self.conjunction], ["min", "product"])
        if not self.inputs:
            raise InputError("a rule table needs at least one input")
        grid = tuple(map(len, self.inputs))
        outputs = np.array(self.consequents, dtype=object).shape[len(grid) :][:1]
        object.__setattr__(self, "consequents", finite_array("consequents", self.consequents, grid + outputs))

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the system.

        Args:
            x: The inputs, of shape (..., n_inputs).

        Returns:
            The output, of shape (...) or, for several outputs, (..., n_outputs).
        """
        x = np.asanyarray(x)
        if x.shape[-1:] != (len(self.inputs),):
            raise InputError(f"the rule table has {len(self.inputs)} inputs, but got shape {x.shape}")
        firing = strengths(self.inputs, x, self.conjunction)
        n_outputs = self.consequents.size // firing.shape[-1]
        table = self.consequents.reshape(-1, len(self.inputs[-1]), n_outputs)
        firing = firing.reshape(*firing.shape[:-1], *table.shape[:2], 1)
        # Row by row: traced, short independent sums run faster than one long one.
        mean = (firing * table).sum(axis=-2).sum(axis=-2) / firing.sum(axis=-2).sum(axis=-2)
        return mean if self.consequents.ndim > len(self.inputs) else mean[..., 0][()]
