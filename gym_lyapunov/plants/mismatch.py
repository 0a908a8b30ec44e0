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
    def delay(self) -> float: ...


class DeadTime(NamedTuple):
    """That of an input, of a sensor or, where both are named, of one element of a transfer matrix."""

    input: str | None
    output: str | None
    samples: float
    states: slice  # whose equations the input reaches after it

    @property
    def name(self) -> str:
        return " by ".join(name for name in (self.output, self.input) if name is not None)


class Errors(NamedTuple):
    """One run's mismatch. Zeros stand for the plant as it is specified."""

    gains: Vector  # the fraction by which each input arrives too large
    delays: Vector  # the samples by which each dead time is too long


@dataclass(frozen=True)
class Mismatch:
    """The errors that a process makes room for.

    Attributes:
        shortest, longest: The ends of each dead time's error, in samples.
        exact: Whether samples are cut so that those ends are simulated exactly. Between two cuts, an input that
            changes there acts by its mean, which is exact only for an integrator but costs far less.
    """

    n_inputs: int
    dead_times: tuple[DeadTime, ...] = ()
    shortest: tuple[float, ...] = ()
    longest: tuple[float, ...] = ()
    exact: bool = False

    @classmethod
    def relative(cls, plant: Plant, sensors: Mapping[str, Delayed], error: float, exact: bool = False) -> "Mismatch":
        """Each dead time may be off by this fraction, either way."""
        nearest = 0.5 if plant.method == "discrete" else 0.0  # several short dead times would else have no error at all
        every = dead_times(plant, sensors)
        changes = {each.name: _possible(plant, error * each.samples + nearest) for each in every}
        erring = tuple(each for each in every if changes[each.name])
        longest = tuple(changes[each.name] for each in erring)
        return cls(plant.n_inputs, erring, tuple(-change for change in longest), longest, exact and bool(erring))

    @classmethod
    def added(cls, plant: Plant, samples: float) -> "Mismatch":
        """Each input may arrive up to so many samples late, whether it has a dead time or not."""
        erring = tuple(_of_the_input(plant, name) for name in plant.inputs)
        return cls(plant.n_inputs, erring, (0.0,) * len(erring), (_possible(plant, samples),) * len(erring))

    @cached_property
    def layout(self) -> Layout[Errors]:
        return Layout(Errors, gains=self.n_inputs, delays=len(self.dead_times))

    def rows(self, kind: str, values: np.ndarray) -> np.ndarray:
        """Rows of errors that have these "gains" or "delays", and none of the other kind."""
        errors = np.zeros((len(values), self.layout.size))
        errors[:, self.layout.places(kind)] = values
        return errors

    def on_inputs(self, plant: Plant) -> np.ndarray:
        """Whether each dead time lies between each input and each state, of shape (states, inputs, dead times)."""
        lies_between = np.zeros((plant.n_states, plant.n_inputs, len(self.dead_times)))
        for place, each in enumerate(self.dead_times):
            if each.input is not None:
                lies_between[each.states, list(plant.inputs).index(each.input), place] = 1.0
        return lies_between

    def on_sensors(self, names: list[str]) -> np.ndarray:
        """Whether each dead time is each of these sensors', of shape (sensors, dead times)."""
        own = [[each.input is None and each.output == name for each in self.dead_times] for name in names]
        return np.array(own, dtype=np.float64).reshape(len(names), len(self.dead_times))


def dead_times(plant: Plant, sensors: Mapping[str, Delayed]) -> list[DeadTime]:
    """All that a loop has."""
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


def _possible(plant: Plant, samples: float) -> float:
    """A discrete plant has no time between its samples."""
    samples = round(samples, FRACTION_DIGITS)
    return float(math.floor(samples)) if plant.method == "discrete" else samples
