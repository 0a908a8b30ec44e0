"""Kang and Bien's fuzzy subcontrollers, and the supervisor that blends them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.interface import frame
from gym_lyapunov.controllers.parts import initial_of, run_parts, shared_interface, taken_over
from gym_lyapunov.controllers.storage import Part
from gym_lyapunov.errors import InputError, positive, require_known
from gym_lyapunov.fuzzy import Partition, RuleTable
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Numbers, Ordered, Range
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.trim import OperatingPoint


def blend(weights: Vector, inputs: Sequence[Vector]) -> Vector:
    """Eq. 8: the weighted mean of the subcontrollers' outputs."""
    return sum(weight * u for weight, u in zip(weights, inputs, strict=True)) / np.sum(weights)


class Rules(Ordered):
    """A grid of rules on some states' errors: evenly spaced triangles over each range, and product AND.

    `consequents` has one axis for each range, as long as its number of sets, and a last one for the outputs.
    """

    ordered = "ranges"

    ranges: dict[str, Range]
    consequents: Numbers

    @cached_property
    def table(self) -> RuleTable:
        sets = zip(self.ranges.values(), self.consequents.shape, strict=False)
        return RuleTable([Partition.even(low, high, n) for (low, high), n in sets], self.consequents)

    def check(self, states: Sequence[str], outputs: int) -> None:
        require_known("state", self.ranges, states)
        if self.consequents.shape[len(self.ranges) :] != (outputs,):
            raise InputError(f"consequents needs one axis for each range, then one of length {outputs}")
        if self.ranges:
            _ = self.table

    def __call__(self, states: Sequence[str], error: Vector) -> Vector:
        return self.table(error[[states.index(name) for name in self.ranges]]) if self.ranges else self.consequents


def diagonal_rules(reach: Mapping[str, float], output: ArrayLike) -> Rules:
    """Rule (i, j), with both from -3 to 3, gives `output * clip(i + j, -3, 3) / 3`."""
    if not 1 <= len(reach) <= 4:
        raise InputError("a diagonal fuzzy table takes between 1 and 4 states")
    levels = np.clip((np.indices((7,) * len(reach)) - 3).sum(axis=0), -3, 3) / 3
    ranges = {name: (-positive(name, width), width) for name, width in reach.items()}
    return Rules(ranges=ranges, consequents=levels[..., None] * output)


class Fuzzy(Controller):
    """The rest input plus the output of a rule grid."""

    kind: Literal["fuzzy"] = "fuzzy"
    rules: Rules

    @classmethod
    def pd(
        cls, plant: Plant, reach: Mapping[str, float], output: ArrayLike, rest: OperatingPoint | None = None
    ) -> Self:
        """The classic diagonal table, with 7 sets on each of the errors named in `reach`, over +-reach."""
        return cls(**frame(plant, rest), rules=diagonal_rules(reach, output))

    def _check(self) -> None:
        self.rules.check(self.measured, len(self.inputs))

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        steady = self.steady(reading)
        return steady.u + self.rules(self.measured, reading[: len(steady.y)] - steady.y), memory


class Supervisory(Controller):
    """Subcontrollers of any kind, blended by weights that a rule grid sets (eqs. 8, 9 and 11)."""

    kind: Literal["supervisory"] = "supervisory"
    subcontrollers: Annotated[tuple[Part, ...], Field(min_length=1)]
    rules: Rules

    @classmethod
    def over(
        cls,
        subcontrollers: Sequence[Controller],
        weights: ArrayLike,
        ranges: Mapping[str, tuple[float, float] | np.ndarray] | None = None,
    ) -> Self:
        """A supervisor with this grid of weights. Without `ranges` the weights are one fixed blend."""
        rules = Rules.model_validate({"ranges": dict(ranges or {}), "consequents": weights})
        return cls(**shared_interface(subcontrollers), subcontrollers=tuple(subcontrollers), rules=rules)

    def _check(self) -> None:
        self.rules.check(self.measured, len(self.subcontrollers))
        if (self.rules.consequents < 0).any() or (self.rules.consequents.sum(axis=-1) <= 0).any():
            raise InputError("weights must not be negative, and each rule needs a positive one")
        self._require_parts(self.subcontrollers)

    @property
    def parts(self) -> tuple[Controller, ...]:
        return self.subcontrollers

    def widened(self, fraction: float) -> Self:
        parts = tuple(part.widened(fraction) for part in self.subcontrollers)
        return super().widened(fraction).model_copy(update={"subcontrollers": parts})

    def _initial(self, reading: Vector) -> Vector:
        return initial_of(self.subcontrollers, reading)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return taken_over(self.subcontrollers, reading, u)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        inputs, memory = run_parts(self.subcontrollers, reading, memory)
        errors = reading[: len(self.measured)] - self.steady(reading).y
        return blend(self.rules(self.measured, errors), inputs), memory
