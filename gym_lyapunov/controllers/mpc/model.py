"""The plant's equations as a predictive controller stores them, and their linearisation in each sample."""

import math
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.plants.actuators import MAX_DEAD_TIME
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector, array
from gym_lyapunov.symbolic.stored import Formulas

SERIES_REACH = 0.5
"""The largest rate of a mode, times a step's length, at which the series for the step's transition is accurate."""
_SERIES_TERMS = 4
_MOST_HALVINGS = 40


class StateTransition(NamedTuple):
    """How a linear model moves in some samples while its inputs are held.

    Attributes:
        matrix: The state transition matrix. It maps the state's rate of change at the start to that at the end.
        integral: Its integral over the time, which maps that first rate to the change of the state.
    """

    matrix: Vector
    integral: Vector

    def then(self, later: "StateTransition") -> "StateTransition":
        """Join two transitions.

        Args:
            later: The one that follows this.

        Returns:
            That over both.
        """
        return StateTransition(later.matrix @ self.matrix, self.integral + later.integral @ self.matrix)


class LocalModel:
    """The plant, linearised at a point that need be no equilibrium. Time is in samples.

    Args:
        rate: The state's rate of change there, of shape (n_states,).
        by_input: Its Jacobian by the inputs, of shape (n_states, n_inputs).
        by_disturbance: Its Jacobian by the disturbances.
        one_sample: The transition over one sample.

    Attributes:
        rate: As given.
        by_input: As given.
        by_disturbance: As given.
    """

    def __init__(self, rate: Vector, by_input: Vector, by_disturbance: Vector, one_sample: StateTransition) -> None:
        self.rate = rate
        self.by_input = by_input
        self.by_disturbance = by_disturbance
        self._transitions = {1: one_sample}

    def over(self, samples: int) -> StateTransition:
        """Compute a transition, by repeated squaring.

        Args:
            samples: Its length, at least 1.

        Returns:
            The transition.
        """
        if samples not in self._transitions:
            first = 1 << (samples - 1).bit_length() - 1  # the largest smaller power of two
            self._transitions[samples] = self.over(first).then(self.over(samples - first))
        return self._transitions[samples]


class PredictionModel(Strict):
    """A plant with constant disturbances d and measured parameters p.

    Attributes:
        rate: From (x, u, d, p) to the state's rate of change per sample. For a discrete plant, that is its change.
        outputs: From (x, u, p) to the outputs that are read, held or limited.
        output_names: Their names.
        delays: The samples after which each input acts on each state, of shape (n_states, n_inputs). They include the
            delay of the quickest sensor, since the state that is estimated is the one which that shows.
        halvings: How often a sample is halved for the series of its transition. None for a discrete plant.
    """

    rate: Formulas
    outputs: Formulas
    output_names: tuple[str, ...] = ()
    delays: Numbers
    halvings: Annotated[int, Field(ge=0, le=_MOST_HALVINGS)] | None = None

    def check(self, n_states: int, n_inputs: int, n_disturbances: int, n_parameters: int) -> None:
        """Refuse sizes that do not fit a controller.

        Args:
            n_states: The length of x.
            n_inputs: That of u.
            n_disturbances: That of d.
            n_parameters: That of p.
        """
        n_known = n_states + n_inputs + n_parameters
        self.rate.require_sizes("model.rate", n_known + n_disturbances, n_states)
        self.outputs.require_sizes("model.outputs", n_known, len(self.output_names))
        finite_array("model.delays", self.delays, (n_states, n_inputs))
        if not 0 <= self.delays.min() <= self.delays.max() <= 2 * MAX_DEAD_TIME:
            raise InputError(f"model.delays must lie between 0 and {2 * MAX_DEAD_TIME} samples")

    @property
    def n_past(self) -> int:
        """The number of past samples whose inputs are still needed. The last one's always are."""
        return max(math.ceil(self.delays.max()), 1)

    @cached_property
    def is_linear(self) -> bool:
        """Whether its Jacobians are the same everywhere."""
        return all(each.traced.tape.is_linear(range(each.n_arguments)) for each in (self.rate, self.outputs))

    def fractions_by_age(self) -> np.ndarray:
        """Find for which fraction of a sample the input of each age acts.

        Returns:
            An array of shape (n_past + 1, n_states, n_inputs), which starts with this sample's own input.
        """
        ages = np.arange(self.n_past + 1)[:, None, None]
        return np.asarray(np.maximum(1 - np.abs(ages - self.delays), 0.0))

    def rate_at(self, x: Vector, by_age: Vector, constants: Vector) -> Vector:
        """Compute the state's rate of change over a sample.

        Args:
            x: The state.
            by_age: The inputs of this sample and the past ones, of shape (n_past + 1, n_inputs).
            constants: The disturbances, and then the measured parameters.

        Returns:
            The rate, of shape (n_states,).
        """
        rates = [self.rate.traced(x, u, constants) for u in self._arriving(by_age)]
        return array([rates[group][state] for state, group in enumerate(self._groups[1])])

    def linearised(self, x: Vector, by_age: Vector, disturbances: Vector, parameters: Vector) -> LocalModel:
        """Linearise the plant.

        Args:
            x: The state.
            by_age: The inputs of this sample and the past ones, of shape (n_past + 1, n_inputs).
            disturbances: The values of d.
            parameters: Those of p.

        Returns:
            The model there. Its transition is exact for a linear plant, and of the second order otherwise.
        """
        n, m = self.delays.shape
        constants = np.concatenate([disturbances, parameters])
        columns = n + m + len(disturbances)
        jacobians = [self.rate.traced.jacobian(x, u, constants, columns=columns) for u in self._arriving(by_age)]
        jacobian = array([jacobians[group][state] for state, group in enumerate(self._groups[1])])
        by_state, by_input, by_disturbance = np.split(jacobian, [n, n + m], axis=1)
        return LocalModel(self.rate_at(x, by_age, constants), by_input, by_disturbance, self._one_sample(by_state))

    @cached_property
    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of each group of states that the inputs reach after the same delays, and each state's group."""
        return np.unique(self.delays, axis=0, return_index=True, return_inverse=True)[1:]

    def _arriving(self, by_age: Vector) -> list[Vector]:
        """For each group, the mean over a sample of the inputs that reach it."""
        fractions = self.fractions_by_age()
        return [np.sum(fractions[:, first] * by_age, axis=0) for first in self._groups[0]]

    def _one_sample(self, by_state: Vector) -> StateTransition:
        identity = np.eye(len(by_state))
        if self.halvings is None:
            return StateTransition(identity + by_state, identity)
        step = 0.5**self.halvings
        series = identity
        for order in range(_SERIES_TERMS, 1, -1):
            series = identity + (step / order * by_state) @ series
        transition = StateTransition(identity + (step * by_state) @ series, step * series)
        for _ in range(self.halvings):
            transition = transition.then(transition)
        return transition
