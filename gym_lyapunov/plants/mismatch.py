"""Plant-model mismatch: errors in the gain of each input and in each dead time, which differ between runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, in_samples
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.symbolic import Layout, Vector


class Delayed(Protocol):
    """A part with a dead time, such as a sensor."""

    @property
    def delay(self) -> float:
        """The dead time in seconds."""


class DeadTime(NamedTuple):
    """The dead time of an input, of a sensor or of one element of a transfer matrix.

    Attributes:
        input: The name of the input, or None for a sensor.
        output: The name of the sensor or of the element's output, or None for an input.
        samples: The nominal dead time in samples, which need not be whole.
        states: The states whose equations the input reaches after it. For a sensor there are none.
    """

    input: str | None
    output: str | None
    samples: float
    states: slice

    @property
    def name(self) -> str:
        """The name of the input or sensor, or "output by input" for an element of a transfer matrix."""
        return " by ".join(name for name in (self.output, self.input) if name is not None)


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
    def relative(cls, plant: Plant, sensors: Mapping[str, Delayed], error: float, exact: bool = False) -> "Mismatch":
        """Allow each dead time of a loop to be off by a fraction, either way.

        Args:
            plant: The plant, with the dead times of its inputs and transfer functions.
            sensors: The sensors, by the name of their signal.
            error: The fraction. On a discrete plant, the error is rounded to whole samples.
            exact: Whether the largest errors are to be simulated exactly.

        Returns:
            The mismatch, with only those dead times whose error is not zero.
        """
        # Round a discrete plant's errors to the nearest sample, or several short dead times would have no error at all.
        nearest = 0.5 if plant.method == "discrete" else 0.0
        every = dead_times(plant, sensors)
        changes = {each.name: _representable(plant, error * each.samples + nearest) for each in every}
        uncertain = tuple(each for each in every if changes[each.name])
        longest = tuple(changes[each.name] for each in uncertain)
        shortest = tuple(-change for change in longest)
        return cls(plant.n_inputs, uncertain, shortest, longest, exact and bool(uncertain))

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
    """List the dead times of a loop that are not zero.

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
                found.append(DeadTime(each.source, each.output, in_samples(each.delay, plant.dt), each.states))
    found += [DeadTime(None, name, in_samples(each.delay, plant.dt), slice(0)) for name, each in sensors.items()]
    return [each for each in found if each.samples]


def _of_the_input(plant: Plant, name: str) -> DeadTime:
    seconds = plant.actuators[name].delay if name in plant.actuators else 0.0
    return DeadTime(name, None, in_samples(seconds, plant.dt), slice(None))


def _representable(plant: Plant, samples: float) -> float:
    """Round a time in samples, down to a whole number if the plant is discrete."""
    samples = round(samples, FRACTION_DIGITS)
    return float(math.floor(samples)) if plant.method == "discrete" else samples
