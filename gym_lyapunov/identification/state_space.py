"""A model that is simulated from a first state in each record."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gym_lyapunov.identification.experiment import Experiment
from gym_lyapunov.identification.model import FittedModel, Model, Role, Unknown
from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.simulation import Simulation
from gym_lyapunov.symbolic.tangent import Differentiated


@dataclass(frozen=True, eq=False)
class StateSpaceModel(Model):
    """A compiled simulation of all outputs. Models that differ only in which unknowns are fixed share it.

    Attributes:
        experiment: The experiment.
        name: What it is.
        simulation: The simulation.
        unknowns: Those that are the same in all records, in the simulation's order.
        states: The unknowns of the first state, by the record's number.
    """

    experiment: Experiment
    name: str
    simulation: Simulation
    unknowns: Sequence[Unknown]
    states: Mapping[int, Sequence[Unknown]]
    negligible = 0.001  # an observer makes every error small, and that of a missing dead time too

    @property
    def outputs(self) -> list[int]:
        """All of the experiment's."""
        return list(range(len(self.experiment.outputs)))

    @property
    def shared(self) -> Sequence[Unknown]:
        """Its `unknowns`."""
        return self.unknowns

    @property
    def title(self) -> str:
        """Its `name`."""
        return self.name

    def own(self, record: Record) -> Sequence[Unknown]:
        """The first state."""
        return self.states[record.number]

    def predict(self, coordinates: np.ndarray, record: Record) -> np.ndarray:
        """The outputs."""
        return self.simulation.states_and_outputs(coordinates, record)[1]

    def differentiate(self, coordinates: np.ndarray, record: Record, places: np.ndarray) -> Differentiated:
        """By the sensitivity equations."""
        return self.simulation.differentiate(coordinates, record, places)

    def holding(self, names: Collection[str], at: FittedModel | None = None) -> Self:
        """Fix some shared unknowns.

        Args:
            names: Theirs.
            at: Gives their values. By default they get their first guesses.

        Returns:
            The model with those fixed.
        """
        values = {} if at is None else at.by_key
        shared = [each.fixed(values.get((None, each.name))) if each.name in names else each for each in self.shared]
        return replace(self, unknowns=shared)

    def named(self, *roles: Role) -> list[str]:
        """List the names of the shared unknowns that have any of these roles."""
        return [each.name for each in self.shared if each.role in roles]

    def states_of(self, estimate: FittedModel) -> np.ndarray:
        """Simulate the states of all an estimate's records, end to end. The result has the shape (rows, n_states)."""
        runs = [(estimate.coordinates[estimate.places(record)], record) for record in estimate.records]
        return np.vstack([self.simulation.states_and_outputs(*each)[0] for each in runs])
