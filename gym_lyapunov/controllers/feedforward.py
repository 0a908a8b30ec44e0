"""Where a controller expects its plant to rest, for the present targets and measured parameters."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.symbolic.interpolation import interpolation_weights

ONE_POINT = np.ones(1)


class SteadyStateTarget(NamedTuple):
    x: Vector
    y: Vector
    u: Vector
    weights: Vector  # of the schedule's points

    def at(self, table: Vector) -> Vector:
        """From a table with an entry for each point of the schedule, the entry here."""
        return _interpolated(self.weights, table)


def _interpolated(weights: Vector, table: Vector) -> Vector:
    if len(table) == 1:
        return table[0]
    return (weights @ table.reshape(len(table), table[0].size)).reshape(table.shape[1:])


def _rising(points: np.ndarray) -> np.ndarray:
    if points.ndim != 1 or len(points) < 2 or (np.diff(points) <= 0).any():
        raise InputError("a schedule needs at least two rising points")
    return points


_Points = Annotated[Numbers, AfterValidator(_rising)]


class ScheduleAxis(Strict):
    """A measured parameter on which gains are scheduled."""

    parameter: str
    points: _Points


class FeedforwardTable(Strict):
    """How far (x, y, u) rest from their straight lines, at some values of one target."""

    target: str
    points: _Points
    excess: Numbers


class Feedforward(Strict):
    """(x, y, u) at rest = rest + slopes ((targets, parameters) - nominal) + any bends.

    `rest` and `slopes` have an entry for each point of the schedule, with the last axis changing fastest.
    """

    targets: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()  # those among the sensors
    nominal: Numbers
    schedule: tuple[ScheduleAxis, ...] = ()
    rest: Numbers
    slopes: Numbers
    bends: tuple[FeedforwardTable, ...] = ()

    @property
    def n_points(self) -> int:
        return int(np.prod([len(axis.points) for axis in self.schedule]))

    def check(self, n_states: int, measured: Sequence[str], n_inputs: int) -> None:
        require_known("sensor", self.parameters, measured)
        require_known("parameter", [axis.parameter for axis in self.schedule], self.parameters)
        deviations = len(self.targets) + len(self.parameters)
        signals = n_states + len(measured) + n_inputs
        finite_array("feedforward.nominal", self.nominal, (deviations,))
        finite_array("feedforward.rest", self.rest, (self.n_points, signals))
        finite_array("feedforward.slopes", self.slopes, (self.n_points, signals, deviations))
        for bend in self.bends:
            require_known("target", [bend.target], self.targets)
            finite_array("feedforward.bends.excess", bend.excess, (len(bend.points), signals))

    def holding(self, places: Sequence[int], values: np.ndarray) -> "Feedforward":
        """The same, but with these entries of (x, y, u) constant."""
        rest = self.rest.copy()
        slopes = self.slopes.copy()
        rest[:, places], slopes[:, places] = values, 0.0
        moving = np.isin(np.arange(rest.shape[1]), places, invert=True)
        bends = [{**dict(bend), "excess": bend.excess * moving} for bend in self.bends]
        return Feedforward.model_validate({**dict(self), "rest": rest, "slopes": slopes, "bends": bends})

    def deviations(self, measured: Sequence[str], reading: Vector) -> Vector:
        """The targets and then the measured parameters, less their nominal values."""
        places = [*range(len(measured), len(reading)), *map(measured.index, self.parameters)]
        return reading[places] - self.nominal

    def steady(self, n_states: int, measured: Sequence[str], reading: Vector) -> SteadyStateTarget:
        each = [interpolation_weights(axis.points, reading[measured.index(axis.parameter)]) for axis in self.schedule]
        weights = reduce(lambda first, second: (first[:, None] * second).ravel(), each, ONE_POINT)
        signals = _interpolated(weights, self.rest)
        if len(self.nominal):
            signals = signals + self.deviations(measured, reading) @ _interpolated(weights, self.slopes).T
        for bend in self.bends:
            target = reading[len(measured) + self.targets.index(bend.target)]
            signals = signals + interpolation_weights(bend.points, target) @ bend.excess
        x, y, u = np.split(signals, [n_states, n_states + len(measured)])
        return SteadyStateTarget(x, y, u, weights)
