"""Plant-model mismatch: errors in the gain of each input and in each dead time, which differ between runs."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, Delayed, in_samples
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.symbolic import Layout, Value, Vector, array


class DeadTime(NamedTuple):
    """The dead time of an input, of a sensor or of one element of a transfer matrix.

    Attributes:
        input: The name of the input, or None for a sensor.
        output: The name of the sensor or of the element's output, or None for an input.
        samples: The nominal dead time in samples, which need not be whole.
        states: The states whose equations the input reaches after it. For a sensor there are none.
        parameter: The name of the parameter that gives it, if there is one.
        samples_per_unit: How much it grows with each unit of that parameter.
    """

    input: str | None
    output: str | None
    samples: float
    states: slice
    parameter: str | None = None
    samples_per_unit: float = 0.0

    @property
    def name(self) -> str:
        """The name of the input or sensor, or "output by input" for an element of a transfer matrix."""
        return " by ".join(name for name in (self.output, self.input) if name is not None)

    def error(self, plant: Plant, value: Value) -> Value:
        """Compute how much longer than nominal it is, in a way that can be traced.

        Args:
            plant: The plant, which gives the nominal value of its `parameter`.
            value: Another value of that parameter.

        Returns:
            The difference in samples. On a discrete plant it is rounded to a whole number.
        """
        samples = (value - plant.params[str(self.parameter)]) * self.samples_per_unit
        return np.floor(samples + 0.5) if plant.method == "discrete" else samples


class Errors(NamedTuple):
    """One run's mismatch. Zeros stand for the plant as it is specified.

    Attributes:
        gains: The fraction by which each input arrives too large, of shape (n_inputs,).
        delays: The samples by which each of the mismatch's dead times is too long.
    """

    gains: Vector
    delays: Vector


@dataclass(frozen=True)
class Mismatch:
    """The errors that a simulation allows for: one in each input's gain, and one in each listed dead time.

    Attributes:
        n_inputs: The number of the plant's inputs.
        dead_times: The dead times that may be off.
        shortest: The lowest error of each, in samples. It is zero or negative.
        longest: The highest error of each, in samples.
        exact: Whether samples are cut so that those ends are simulated exactly. Between two cuts, an input that changes
            there acts by its mean, which is exact only for an integrator but costs far less.
    """

    n_inputs: int
    dead_times: tuple[DeadTime, ...] = ()
    shortest: tuple[float, ...] = ()
    longest: tuple[float, ...] = ()
    exact: bool = False

    @classmethod
    def relative(
        cls, plant: Plant, sensors: Mapping[str, Delayed], error: float, uncertain: Collection[str], exact: bool = False
    ) -> "Mismatch":
        """Allow each dead time of a loop to be off by a fraction, either way.

        Args:
            plant: The plant, with the dead times of its inputs and transfer functions.
            sensors: The sensors, by the name of their signal.
            error: The fraction. On a discrete plant, the error is rounded to whole samples.
            uncertain: The names of the uncertain parameters. A dead time that one of them gives has its range instead.
            exact: Whether the largest errors are to be simulated exactly.

        Returns:
            The mismatch, with only those dead times whose error is not zero.
        """
        # Round a discrete plant's errors to the nearest sample, or several short dead times would have no error at all.
        nearest = 0.5 if plant.method == "discrete" else 0.0
        every = [each for each in dead_times(plant, sensors) if each.parameter not in uncertain]
        changes = {each.name: _representable(plant, error * each.samples + nearest) for each in every}
        erring = tuple(each for each in every if changes[each.name])
        longest = tuple(changes[each.name] for each in erring)
        shortest = tuple(-change for change in longest)
        return cls(plant.n_inputs, erring, shortest, longest, exact and bool(erring))

    @classmethod
    def of_ranges(
        cls, plant: Plant, sensors: Mapping[str, Delayed], ranges: Mapping[str, tuple[float, float]]
    ) -> "Mismatch":
        """Allow each dead time that an uncertain parameter gives to lie anywhere in its range.

        Args:
            plant: The plant, with the dead times of its inputs and transfer functions.
            sensors: The sensors, by the name of their signal.
            ranges: The (low, high) range of each uncertain parameter.

        Returns:
            The mismatch, with only those dead times. The ends of their ranges are simulated exactly.
        """
        uncertain = tuple(each for each in dead_times(plant, sensors) if each.parameter in ranges)
        shortest, longest = (
            tuple(float(each.error(plant, ranges[str(each.parameter)][end])) for each in uncertain) for end in (0, 1)
        )
        return cls(plant.n_inputs, uncertain, shortest, longest, bool(uncertain))

    def errors_at(self, plant: Plant, values: Mapping[str, Value]) -> Vector:
        """Compute the errors of the dead times of a mismatch from `of_ranges`, in a way that can be traced.

        Args:
            plant: The plant.
            values: The values of the uncertain parameters in one run, by name.

        Returns:
            The samples by which each dead time is longer than nominal.
        """
        return array([each.error(plant, values[str(each.parameter)]) for each in self.dead_times])

    def joined(self, other: "Mismatch") -> "Mismatch":
        """Allow for another mismatch's dead times too.

        Args:
            other: A mismatch of the same plant.

        Returns:
            The mismatch with these dead times, and then the other's.
        """
        return Mismatch(
            self.n_inputs,
            self.dead_times + other.dead_times,
            self.shortest + other.shortest,
            self.longest + other.longest,
            self.exact or other.exact,
        )

    @classmethod
    def added(cls, plant: Plant, samples: float) -> "Mismatch":
        """Allow each input to arrive late, whether it has a dead time or not.

        Args:
            plant: The plant.
            samples: The largest extra delay. On a discrete plant, it is rounded down to whole samples.

        Returns:
            The mismatch, with one dead time for each input.
        """
        uncertain = tuple(_of_the_input(plant, name) for name in plant.inputs)
        return cls(
            plant.n_inputs, uncertain, (0.0,) * len(uncertain), (_representable(plant, samples),) * len(uncertain)
        )

    @cached_property
    def layout(self) -> Layout[Errors]:
        """The layout of one run's `Errors` in a flat vector."""
        return Layout(Errors, gains=self.n_inputs, delays=len(self.dead_times))

    def rows(self, kind: str, values: np.ndarray) -> np.ndarray:
        """Make vectors of errors of one kind, with zeros for the other.

        Args:
            kind: "gains" or "delays".
            values: Those errors, of shape (rows, n_inputs) or (rows, dead times).

        Returns:
            The flat vectors, of shape (rows, layout.size).
        """
        errors = np.zeros((len(values), self.layout.size))
        errors[:, self.layout.places(kind)] = values
        return errors

    def on_inputs(self, plant: Plant) -> np.ndarray:
        """Map the dead times to the paths from the inputs to the states.

        Args:
            plant: The plant.

        Returns:
            An array of shape (states, inputs, dead times), which is 1 where the dead time lies between that input and
            that state, and otherwise 0.
        """
        lies_between = np.zeros((plant.n_states, plant.n_inputs, len(self.dead_times)))
        for place, each in enumerate(self.dead_times):
            if each.input is not None:
                lies_between[each.states, list(plant.inputs).index(each.input), place] = 1.0
        return lies_between

    def on_sensors(self, names: list[str]) -> np.ndarray:
        """Map the dead times to the sensors.

        Args:
            names: The names of the sensors.

        Returns:
            An array of shape (sensors, dead times), which is 1 where the dead time is that sensor's, and otherwise 0.
        """
        own = [[each.input is None and each.output == name for each in self.dead_times] for name in names]
        return np.array(own, dtype=np.float64).reshape(len(names), len(self.dead_times))


def dead_times(plant: Plant, sensors: Mapping[str, Delayed]) -> list[DeadTime]:
    """List the dead times of a loop that are not zero, or that a parameter gives.

    Args:
        plant: The plant.
        sensors: The sensors, by the name of their signal.

    Returns:
        Those of the inputs, then of the elements of a transfer matrix, and then of the sensors.
    """
    found = [_of_the_input(plant, name) for name in plant.inputs]
    if isinstance(plant.dynamics, Transfer):
        for each in plant.dynamics.elements:
            if each.source in plant.inputs:
                samples = in_samples(float(each.dead_time(plant.params)), plant.dt)
                per_unit = each.seconds_per_unit / plant.dt
                found.append(DeadTime(each.source, each.output, samples, each.states, each.delay_parameter, per_unit))
    found += [_of_a_part(plant, each, None, name, slice(0)) for name, each in sensors.items()]
    return [each for each in found if each.samples or each.parameter]


def _of_the_input(plant: Plant, name: str) -> DeadTime:
    return _of_a_part(plant, plant.actuators.get(name, Delayed()), name, None, slice(None))


def _of_a_part(plant: Plant, part: Delayed, input_name: str | None, output: str | None, states: slice) -> DeadTime:
    return DeadTime(input_name, output, in_samples(part.delay, plant.dt), states, part.delay_parameter, 1 / plant.dt)


def _representable(plant: Plant, samples: float) -> float:
    """Round a time in samples, down to a whole number if the plant is discrete."""
    samples = round(samples, FRACTION_DIGITS)
    return float(math.floor(samples)) if plant.method == "discrete" else samples
