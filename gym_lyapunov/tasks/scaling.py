"""The natural size of each state and input, so that nothing downstream depends on units or on the sampling rate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.linear.riccati import riccati
from gym_lyapunov.plants.integration.integrators import RK4
from gym_lyapunov.tasks.spec import Spec
from gym_lyapunov.trim import OperatingPoint

_NO_WEIGHT = 1e-8  # the regulator's weight on a state whose size the spec does not tell, in scaled units
_UNMOVED = 1e-9  # in scaled units: a state whose peak response is smaller keeps its first size
_MOST_GROWTH = 10  # the factor by which an open-loop response may grow before it is cut off
_SPREADING_STEPS = 2000  # the least number of samples for which that response is otherwise followed
_NEXT_TO_NOTHING = 1e-6  # of a state's reach: a smaller first size is taken to be wrong


@dataclass(frozen=True, eq=False)
class Scaling:
    """The sizes of the errors about the equilibrium.

    Attributes:
        x: The size of each state's error in its own unit, of shape (n_states,).
        u: The size of each input, which is half its range, of shape (n_inputs,).
        physical_model: The plant at the equilibrium, in its own units and without dead time.
    """

    x: np.ndarray
    u: np.ndarray
    physical_model: LinearModel

    @property
    def outputs(self) -> np.ndarray:
        """The size of each output."""
        sizes = np.abs(self.physical_model.C) @ self.x + np.abs(self.physical_model.D) @ self.u
        return np.where(sizes > 0, sizes, 1.0)

    @property
    def signals(self) -> np.ndarray:
        """The sizes of the states, the outputs and the inputs."""
        return np.concatenate([self.x, self.outputs, self.u])

    @cached_property
    def model(self) -> LinearModel:
        """The `physical_model` in scaled units."""
        return self.scaled(self.physical_model)

    def scaled(self, model: LinearModel) -> LinearModel:
        """Convert a linear model to scaled units.

        Args:
            model: A model of the same plant and outputs, in the plant's units.

        Returns:
            The model in which each signal's size counts as 1.
        """
        return model.scaled(self.x, self.u, self.outputs)

    @classmethod
    def of(cls, spec: Spec, point: OperatingPoint, starts: np.ndarray) -> Self:
        """Size each state by its peak response from the starts under a gentle regulator, within its limits.

        Args:
            spec: The spec, whose bands and thresholds also tell of sizes.
            point: Its nominal equilibrium.
            starts: Boxes of start states, of shape (boxes, 2, n_states).

        Returns:
            The scaling.
        """
        plant = spec.plant
        model = linearize(plant, point, spec.outputs, dead_time=False)
        a = model.A
        b = model.B
        u = np.diff(plant.input_limits, axis=0)[0] / 2
        away = np.abs(starts - point.x).max(axis=(0, 1))
        room = np.abs(plant.state_limits - point.x).max(axis=0)
        asked = np.zeros(plant.n_states)
        for item in spec.objectives.values():
            if item.signal in plant.states and item.tells_size:
                place = spec.signals.index(item.signal)
                asked[place] = max(asked[place], item.band or item.bad)
        known = np.maximum(away, asked)
        sizes = _spread(a, b * u, known, room)
        # One sample moves the far end of a chain by next to nothing, above all where substeps couple every state.
        reach = _reach(a, b * u, sizes, spec.steps)
        substepped = plant.fixed_integrator is None and plant.integrator != RK4()
        if substepped or (sizes < _NEXT_TO_NOTHING * reach).any():
            sizes = np.where(known > 0, known, reach)
        first = cls(sizes, u, model)
        gain, _ = first.regulator(np.where(known > 0, 1.0, _NO_WEIGHT), np.ones(len(u)))
        loop = first.model.A - first.model.B @ gain
        response = np.diag(known / first.x)
        peak = known / first.x
        for _ in range(spec.steps):
            response = loop @ response
            peak = np.maximum(peak, np.abs(response).max(axis=1))
        return cls(np.where(peak > _UNMOVED, np.minimum(peak * first.x, room), first.x), u, model)

    def regulator(self, q: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Solve the discrete LQR problem in scaled units.

        Args:
            q: The diagonal of the weight on the states, of shape (n_states,).
            r: The diagonal of the weight on the inputs, of shape (n_inputs,).

        Returns:
            The gain, of shape (n_inputs, n_states), and the solution of the Riccati equation.
        """
        return riccati(self.model.A, self.model.B, np.diag(q), np.diag(r))

    def physical(self, gain: np.ndarray) -> np.ndarray:
        """Convert a state feedback gain from scaled units.

        Args:
            gain: The scaled gain, of shape (n_inputs, n_states).

        Returns:
            The gain in the plant's own units.
        """
        return self.u[:, None] * gain / self.x


def _spread(a: np.ndarray, b: np.ndarray, known: np.ndarray, room: np.ndarray) -> np.ndarray:
    """A first size for every state: where none is known, how far one sample of its drivers moves it."""
    sizes = known
    for _ in known:
        sizes = np.where(sizes > 0, sizes, np.abs(a) @ sizes + np.abs(b).sum(axis=1))
    return np.where(sizes > 0, sizes, np.where(np.isfinite(room), room, 1.0))


def _reach(a: np.ndarray, b: np.ndarray, sizes: np.ndarray, steps: int) -> np.ndarray:
    """How far each state moves from errors of these sizes, or an input's pulse, until any grows by `_MOST_GROWTH`."""
    response = np.hstack([np.diag(sizes), b])
    reach = sizes
    largest = _MOST_GROWTH * np.abs(response).max()
    for _ in range(max(steps, _SPREADING_STEPS)):
        reach = np.maximum(reach, np.abs(response).max(axis=1))
        response = a @ response
        if np.abs(response).max() > largest:
            break
    return reach
