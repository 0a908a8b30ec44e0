"""A Mamdani system with one output as plain data. It can be traced, and gives what scikit-fuzzy does."""

import itertools
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Number, Numbers, Strict

MAX_POINTS = 1001
MAX_RULES = 1000
_STRAIGHT = 1e-12  # a point this close to the line between its neighbours adds nothing
_TINY = 1e-30


def moment_and_area(points: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Under straight lines between the points, which lie along the last axis."""
    x0 = points[..., :-1]
    x1 = points[..., 1:]
    y0 = heights[..., :-1]
    y1 = heights[..., 1:]
    moments = (x1 - x0) * (x0 * (2 * y0 + y1) + x1 * (y0 + 2 * y1)) / 6
    return moments.sum(axis=-1), ((x1 - x0) * (y0 + y1) / 2).sum(axis=-1)


class Variable(Strict):
    """Each set's memberships at the points of the universe."""

    label: str
    universe: Numbers
    sets: dict[str, Numbers]

    @model_validator(mode="after")
    def _sampled(self) -> Self:
        if self.universe.ndim != 1 or not 2 <= len(self.universe) <= MAX_POINTS or (np.diff(self.universe) <= 0).any():
            raise InputError(f"the universe of {self.label} needs from 2 to the limit of {MAX_POINTS} rising points")
        if any(curve.shape != self.universe.shape for curve in self.sets.values()):
            raise InputError(f"each set of {self.label} needs a membership at each point of its universe")
        return self

    def grade(self, name: str, value: np.ndarray) -> np.ndarray:
        curve = self.sets[name]
        gaps = np.diff(self.universe)
        bends = np.r_[True, np.abs(np.diff(np.diff(curve) / gaps)) * gaps[1:] > _STRAIGHT, True]
        return np.asanyarray(np.interp(value, self.universe[bends], curve[bends]))[()]


class Condition(Strict):
    """That a `variable` is in a `set`, or else a `join` of other conditions."""

    variable: str | None = None
    set: str | None = None
    join: Literal["and", "or", "not"] | None = None
    of: tuple["Condition", ...] = ()

    def leaves(self) -> list[tuple[str, str]]:
        if self.join is None or not self.of:
            return [(str(self.variable), str(self.set))]
        return [leaf for part in self.of for leaf in part.leaves()]

    def firing(self, grades: Mapping[tuple[str, str], np.ndarray], conjunction: np.ufunc) -> np.ndarray:
        if self.join is None or not self.of:
            return grades[self.leaves()[0]]
        parts = [part.firing(grades, conjunction) for part in self.of]
        return 1 - parts[0] if self.join == "not" else reduce(conjunction if self.join == "and" else np.maximum, parts)


class Rule(Strict):
    condition: Condition
    conjunction: Literal["min", "product"] = "min"
    then: dict[str, Number]  # the weight on each of the output's sets


class Inference(Strict):
    inputs: tuple[Variable, ...]
    output: Variable
    rules: Annotated[tuple[Rule, ...], Field(min_length=1, max_length=MAX_RULES)]

    @model_validator(mode="after")
    def _sets_exist(self) -> Self:
        known = {(variable.label, name) for variable in self.inputs for name in variable.sets}
        for rule in self.rules:
            if not (set(rule.condition.leaves()) <= known and rule.then.keys() <= self.output.sets.keys()):
                raise InputError("a rule names a set that its variable does not have")
        return self

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The centroid, for one value of each input."""
        pairs = zip(self.inputs, values, strict=True)
        grades = {(each.label, name): each.grade(name, value) for each, value in pairs for name in each.sets}
        cuts: dict[str, np.ndarray] = {}
        for rule in self.rules:
            firing = rule.condition.firing(grades, np.minimum if rule.conjunction == "min" else np.multiply)
            for name, weight in rule.then.items():
                cuts[name] = np.maximum(cuts[name], firing * weight) if name in cuts else firing * weight
        moments, areas = zip(*(self._between(gap, cuts) for gap in range(len(self.output.universe) - 1)), strict=True)
        return sum(moments) / np.maximum(sum(areas), _TINY)

    def _between(self, gap: int, cuts: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The moment and the area in one gap of the universe, with a further point where each set meets its cut."""
        (left, right) = self.output.universe[gap : gap + 2]
        ends = {}
        for name in sorted(cuts):
            if (pair := self.output.sets[name][gap : gap + 2]).any():
                ends[name] = pair
        fractions = [np.clip((cuts[name] - y0) / (y1 - y0), 0.0, 1.0) for name, (y0, y1) in ends.items() if y0 != y1]
        for first, second in itertools.combinations(range(len(fractions)), 2):  # sorting, without a branch
            both = fractions[first], fractions[second]
            fractions[first], fractions[second] = np.minimum(*both), np.maximum(*both)
        fractions = [0.0, *fractions, 1.0]
        heights = [
            reduce(
                np.maximum,
                [np.minimum(cuts[name], y0 + (y1 - y0) * fraction) for name, (y0, y1) in ends.items()] or [0.0],
            )
            for fraction in fractions
        ]
        return moment_and_area(left + (right - left) * np.array(fractions), np.array(heights))
