"""Zero-order Sugeno systems over a full grid of rules. They work on batches and can be traced."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, count, finite_array, number, require_known


@dataclass(frozen=True)
class Partition:
    """The triangular sets (left, peak, right) of one input. Values outside their span are clipped to it."""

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
            where = f"at {gap[0]:g}" if len(gap) == 1 else f"at {', '.join(f'{point:g}' for point in gap[:5])}"
            raise InputError(f"the sets leave a gap: no rule fires {where}. Make neighbouring sets overlap.")

    @classmethod
    def even(cls, low: float, high: float, sets: int) -> "Partition":
        """Evenly spaced sets from `low` to `high`, whose memberships sum to one."""
        if number("low", low) >= number("high", high):
            raise InputError(f"a fuzzy input's range must rise, but is [{low}, {high}]")
        gaps = count("sets", sets, 2, 1000) - 1
        peaks = (low + high) / 2 + (high - low) / 2 * (np.arange(-gaps, gaps + 1, 2) / gaps)  # exactly symmetric
        peaks[[0, -1]] = low, high
        return cls(np.stack([np.r_[low, peaks[:-1]], peaks, np.r_[peaks[1:], high]], axis=1).tolist())

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest value that the sets cover."""
        return min(left for left, _, _ in self.triangles), max(right for _, _, right in self.triangles)

    def __len__(self) -> int:
        return len(self.triangles)

    def __call__(self, value: np.ndarray | float) -> np.ndarray:
        """Memberships, of shape (..., sets)."""
        lefts, peaks, rights = zip(*self.triangles, strict=True)
        if lefts == (peaks[0], *peaks[:-1]) and rights == (*peaks[1:], peaks[-1]) and len(set(peaks)) == len(peaks):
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
    """How strongly each rule of the grid fires at x (..., inputs). The last input's set changes fastest."""
    combine = np.minimum if conjunction == "min" else np.multiply
    firing = partitions[0](x[..., 0])
    for index, partition in enumerate(partitions[1:], 1):
        pairs = combine(firing[..., :, None], partition(x[..., index])[..., None, :])
        firing = pairs.reshape(*pairs.shape[:-2], pairs.shape[-2] * pairs.shape[-1])
    return firing


@dataclass(frozen=True, eq=False)
class RuleTable:
    """One rule for each combination of sets; the output is the mean of the consequents, weighted by firing.

    `consequents` has one axis per input and, for several outputs, one more.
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
        """The output at x, of shape (..., inputs)."""
        x = np.asanyarray(x)
        if x.shape[-1:] != (len(self.inputs),):
            raise InputError(f"the rule table has {len(self.inputs)} inputs, but got shape {x.shape}")
        firing = strengths(self.inputs, x, self.conjunction)
        table = self.consequents.reshape(-1, len(self.inputs[-1]), self.consequents.size // firing.shape[-1])
        firing = firing.reshape(*firing.shape[:-1], *table.shape[:2], 1)
        # Row by row: traced, short independent sums run faster than one long one.
        mean = (firing * table).sum(axis=-2).sum(axis=-2) / firing.sum(axis=-2).sum(axis=-2)
        return mean if self.consequents.ndim > len(self.inputs) else mean[..., 0][()]
