"""Kang and Bien's fuzzy subcontrollers, and the supervisor that blends them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.interface import frame
from gym_lyapunov.controllers.parts import gain_memories, initial_memory, run_parts, shared_interface, transfer_memory
from gym_lyapunov.controllers.storage import Part
from gym_lyapunov.errors import InputError, positive, require_known
from gym_lyapunov.fuzzy import Partition, RuleTable
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Numbers, Ordered, Range
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.trim import OperatingPoint

_SETS_PER_SIDE = 3  # of a diagonal table, on each side of the set about zero


def blend(weights: Vector, inputs: Sequence[Vector]) -> Vector:
    """Blend the subcontrollers' outputs by their weighted mean (Kang and Bien's eq. 8).

    Args:
        weights: One for each subcontroller, with a positive sum.
        inputs: The plant input that each subcontroller gives, of shape (n_inputs,).

    Returns:
        The blended input, of shape (n_inputs,).
    """
    return sum(weight * u for weight, u in zip(weights, inputs, strict=True)) / np.sum(weights)


class Rules(Ordered):
    """A grid of fuzzy rules on some signals' errors: evenly spaced triangular sets, and the product for AND.

    Attributes:
        ranges: For each signal, the (low, high) of its error that the sets span. An error is the measurement minus its
            value at the equilibrium.
        consequents: The output of each rule. It has one axis for each range, as long as its number of sets, and a last
            one for the outputs.
    """

    ordered = "ranges"

    ranges: dict[str, Range]
    consequents: Numbers

    @cached_property
    def table(self) -> RuleTable:
        """The rules as a `RuleTable`, which does the inference."""
        sets = zip(self.ranges.values(), self.consequents.shape, strict=False)
        return RuleTable([Partition.even(low, high, n) for (low, high), n in sets], self.consequents)

    def check(self, states: Sequence[str], outputs: int) -> None:
        """Refuse names and shapes that do not fit a controller.

        Args:
            states: The names of the measured signals.
            outputs: The number of outputs that each rule must give.
        """
        require_known("state", self.ranges, states)
        if self.consequents.shape[len(self.ranges) :] != (outputs,):
            raise InputError(f"consequents needs one axis for each range, then one of length {outputs}")
        if self.ranges:
            _ = self.table

    def __call__(self, states: Sequence[str], error: Vector) -> Vector:
        """The outputs for the `error` of each of the signals named in `states`."""
        return self.table(error[[states.index(name) for name in self.ranges]]) if self.ranges else self.consequents


def diagonal_rules(reach: Mapping[str, float], output: ArrayLike) -> Rules:
    """Build the diagonal table: rule (i, j), with both from -3 to 3, gives `output * clip(i + j, -3, 3) / 3`.

    Args:
        reach: For each of 1 to 4 signals, the size of the error at its outermost sets.
        output: The output for the largest positive errors, of shape (n_inputs,).

    Returns:
        The rules, with 7 sets on each error.
    """
    if not 1 <= len(reach) <= 4:
        raise InputError("a diagonal fuzzy table takes between 1 and 4 states")
    indices = np.indices((2 * _SETS_PER_SIDE + 1,) * len(reach)) - _SETS_PER_SIDE
    fractions = np.clip(indices.sum(axis=0), -_SETS_PER_SIDE, _SETS_PER_SIDE) / _SETS_PER_SIDE
    ranges = {name: (-positive(name, width), width) for name, width in reach.items()}
    return Rules(ranges=ranges, consequents=fractions[..., None] * output)


class Fuzzy(Controller):
    """A fuzzy controller: the input at the equilibrium, plus the output of a rule grid on the errors.

    Attributes:
        rules: The rule grid, with one output for each input of the plant.

    Example:
        >>> from gym_lyapunov import Fuzzy, Plant
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> fuzzy = Fuzzy.pd(lag, reach={"y": 2.0}, output=-1)
        >>> fuzzy([0.5]).round(3).tolist()
        [-0.25]
    """

    kind: Literal["fuzzy"] = "fuzzy"
    rules: Rules

    @classmethod
    def pd(
        cls, plant: Plant, reach: Mapping[str, float], output: ArrayLike, point: OperatingPoint | None = None
    ) -> Self:
        """Build the classic fuzzy PD controller: a diagonal table with 7 sets on each error.

        Args:
            plant: The plant, all of whose states are measured.
            reach: For each of 1 to 4 states, the size of the error at its outermost sets.
            output: What is added to the input for the largest positive errors, of shape (n_inputs,). An error is the
                state minus its value at the equilibrium.
            point: The equilibrium to hold, by default the origin.

        Returns:
            The controller.
        """
        return cls(**frame(plant, point), rules=diagonal_rules(reach, output))

    def _check(self) -> None:
        self.rules.check(self.measured, len(self.inputs))

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        steady = self.steady(reading)
        return steady.u + self.rules(self.measured, reading[: len(steady.y)] - steady.y), memory


class Supervisory(Controller):
    """Subcontrollers of any kind, blended by weights that a rule grid sets (Kang and Bien's eqs. 8, 9 and 11).

    Attributes:
        subcontrollers: The controllers to blend. They must have the same states, sensors and inputs.
        rules: The rule grid, whose outputs are the weights. None may be negative, and each rule needs a positive one.

    Example:
        >>> from gym_lyapunov import LQR, Plant, Supervisory, frame
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> gentle = LQR(**frame(lag), gain=[[1.0]])
        >>> firm = LQR(**frame(lag), gain=[[3.0]])
        >>> Supervisory.over([gentle, firm], [0.5, 0.5])([0.1]).round(3).tolist()
        [-0.2]
    """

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
        """Build a supervisor over some controllers, with their interface.

        Args:
            subcontrollers: The controllers to blend.
            weights: The grid of weights: an axis for each of the `ranges`, and a last one for the subcontrollers.
            ranges: For some measured signals, the (low, high) of the error that the grid spans. Without any, the
                weights are one fixed blend.

        Returns:
            The controller.
        """
        rules = Rules.model_validate({"ranges": dict(ranges or {}), "consequents": weights})
        return cls(**shared_interface(subcontrollers), subcontrollers=tuple(subcontrollers), rules=rules)

    def _check(self) -> None:
        self.rules.check(self.measured, len(self.subcontrollers))
        if (self.rules.consequents < 0).any() or (self.rules.consequents.sum(axis=-1) <= 0).any():
            raise InputError("weights must not be negative, and each rule needs a positive one")
        self._require_parts(self.subcontrollers)

    @property
    def parts(self) -> tuple[Controller, ...]:
        """The subcontrollers."""
        return self.subcontrollers

    def widened(self, fraction: float) -> Self:
        """Widen the subcontrollers' input limits along with its own."""
        parts = tuple(part.widened(fraction) for part in self.subcontrollers)
        return super().widened(fraction).model_copy(update={"subcontrollers": parts})

    def gain_memory(self, memory: Vector) -> Vector:
        """Those of the subcontrollers."""
        return gain_memories(self.subcontrollers, memory)

    def _initial(self, reading: Vector) -> Vector:
        return initial_memory(self.subcontrollers, reading)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return transfer_memory(self.subcontrollers, reading, u)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        inputs, memory = run_parts(self.subcontrollers, reading, memory)
        errors = reading[: len(self.measured)] - self.steady(reading).y
        return blend(self.rules(self.measured, errors), inputs), memory
