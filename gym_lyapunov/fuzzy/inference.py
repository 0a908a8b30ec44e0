"""A Mamdani system with one output as plain data. It can be traced, and gives what scikit-fuzzy does."""

import itertools
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Number, Numbers, Strict

MAX_POINTS = 1001  # in one universe
MAX_RULES = 1000
_STRAIGHT = 1e-12  # a point this close to the line between its neighbours adds nothing
_TINY = 1e-30  # the least area to divide by; it is a normal number in float32 too


def moment_and_area(points: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integrate a piecewise linear curve exactly. The moment divided by the area is its centroid.

    Args:
        points: The rising abscissas, of shape (..., n).
        heights: The curve at those points, of the same shape.

    Returns:
        The first moment about zero and the area, each of shape (...).
    """
    x0 = points[..., :-1]
    x1 = points[..., 1:]
    y0 = heights[..., :-1]
    y1 = heights[..., 1:]
    moments = (x1 - x0) * (x0 * (2 * y0 + y1) + x1 * (y0 + 2 * y1)) / 6
    areas = (x1 - x0) * (y0 + y1) / 2
    return moments.sum(axis=-1), areas.sum(axis=-1)


class Variable(Strict):
    """A fuzzy variable, whose membership functions are sampled on its universe.

    Attributes:
        label: The name by which rules refer to it.
        universe: From 2 to `MAX_POINTS` rising values, in the variable's own unit.
        sets: For each set, by name, its membership at each point of the universe.
    """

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
        """Interpolate a set's membership function. It is constant beyond the universe.

        Args:
            name: The name of the set.
            value: The value of the variable, which may be a symbol.

        Returns:
            The degree of membership.
        """
        curve = self.sets[name]
        gaps = np.diff(self.universe)
        slopes = np.diff(curve) / gaps
        # Only the ends and the kinks are kept, since each point adds operations to the trace.
        kept = np.r_[True, np.abs(np.diff(slopes)) * gaps[1:] > _STRAIGHT, True]
        return np.asanyarray(np.interp(value, self.universe[kept], curve[kept]))[()]

    def peak(self, name: str) -> float:
        """Find where a set is highest.

        Args:
            name: The name of the set.

        Returns:
            The middle of the points of the universe at which it is.
        """
        curve = self.sets[name]
        return float(self.universe[curve == curve.max()].mean())


class Condition(Strict):
    """A rule's antecedent, which either says that a variable is in a set or joins other conditions.

    Attributes:
        variable: The label of the input, in a condition that joins nothing.
        set: The name of one of that input's sets.
        join: The operator on the conditions in `of`.
        of: The operands of `join`. "not" takes one.
    """

    variable: str | None = None
    set: str | None = None
    join: Literal["and", "or", "not"] | None = None
    of: tuple["Condition", ...] = ()

    def leaves(self) -> list[tuple[str, str]]:
        """The pairs (variable, set) that the condition refers to, at any depth."""
        if self.join is None or not self.of:
            return [(str(self.variable), str(self.set))]
        return [leaf for part in self.of for leaf in part.leaves()]

    def __str__(self) -> str:
        if self.join is None or not self.of:
            return f"{self.variable} is {self.set}"
        parts = [str(part) if part.join in (None, self.join) else f"({part})" for part in self.of]
        return f"not {parts[0]}" if self.join == "not" else f" {self.join} ".join(parts)

    def firing(self, grades: Mapping[tuple[str, str], np.ndarray], conjunction: np.ufunc) -> np.ndarray:
        """Compute the degree to which the condition holds. OR is the maximum, and NOT is `1 - a`.

        Args:
            grades: The membership of each pair (variable, set).
            conjunction: The function for AND.

        Returns:
            The firing strength, from 0 to 1.
        """
        if self.join is None or not self.of:
            return grades[self.leaves()[0]]
        parts = [part.firing(grades, conjunction) for part in self.of]
        if self.join == "not":
            return 1 - parts[0]
        return reduce(conjunction if self.join == "and" else np.maximum, parts)


class Rule(Strict):
    """One if-then rule of a Mamdani system.

    Attributes:
        condition: The antecedent.
        conjunction: The function for each AND in the antecedent.
        then: The weight on each of the output's sets that the rule implies, by name.
    """

    condition: Condition
    conjunction: Literal["min", "product"] = "min"
    then: dict[str, Number]


class Inference(Strict):
    """A Mamdani system with min implication, max accumulation and centroid defuzzification.

    Attributes:
        inputs: The antecedents' variables, in the order of the values that a call takes.
        output: The consequent's variable.
        rules: From 1 to `MAX_RULES` rules.
    """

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
        """Evaluate the system at one point.

        Args:
            values: One number or symbol for each input.

        Returns:
            The centroid, or 0 if no rule fires.
        """
        pairs = zip(self.inputs, values, strict=True)
        grades = {(each.label, name): each.grade(name, value) for each, value in pairs for name in each.sets}
        cuts: dict[str, np.ndarray] = {}
        for rule in self.rules:
            firing = rule.condition.firing(grades, np.minimum if rule.conjunction == "min" else np.multiply)
            for name, weight in rule.then.items():
                cuts[name] = np.maximum(cuts[name], firing * weight) if name in cuts else firing * weight
        intervals = range(len(self.output.universe) - 1)
        moments, areas = zip(*(self._integrate(interval, cuts) for interval in intervals), strict=True)
        return sum(moments) / np.maximum(sum(areas), _TINY)

    def sentences(self) -> list[str]:
        """Each rule in words, with the peak of each set that it implies."""
        output = self.output

        def implied(name: str, weight: float) -> str:
            return f"{name} (about {output.peak(name):.4g})" + (f" with weight {weight:g}" if weight != 1 else "")

        consequents = (" and ".join(itertools.starmap(implied, rule.then.items())) for rule in self.rules)
        pairs = zip(self.rules, consequents, strict=True)
        return [f"If {rule.condition}, then {output.label} is {consequent}." for rule, consequent in pairs]

    def _integrate(self, interval: int, cuts: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The moment and area in one interval of the universe, with a further point where each set meets its cut."""
        left, right = self.output.universe[interval : interval + 2]
        ends = {}
        for name in sorted(cuts):
            if (pair := self.output.sets[name][interval : interval + 2]).any():
                ends[name] = pair
        fractions = [np.clip((cuts[name] - y0) / (y1 - y0), 0.0, 1.0) for name, (y0, y1) in ends.items() if y0 != y1]
        for first, second in itertools.combinations(range(len(fractions)), 2):  # sorting, without a branch
            both = fractions[first], fractions[second]
            fractions[first] = np.minimum(*both)
            fractions[second] = np.maximum(*both)
        fractions = [0.0, *fractions, 1.0]
        heights = []
        for fraction in fractions:
            cut_sets = [np.minimum(cuts[name], y0 + (y1 - y0) * fraction) for name, (y0, y1) in ends.items()]
            heights.append(reduce(np.maximum, cut_sets or [0.0]))
        return moment_and_area(np.array([left + (right - left) * each for each in fractions]), np.array(heights))
