"""Recorded runs, and their measures."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import require_known
from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Value


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A run. With several starts, all but `t` and `rest`, and the results, gain a leading axis."""

    plant: Plant
    x: np.ndarray  # (steps + 1, n_states)
    u: np.ndarray  # (steps, n_inputs), as commanded
    applied: np.ndarray  # the inputs that reached the plant
    inside: np.ndarray  # (steps + 1,): whether the limits held at each sample, and on the way to it
    rest: np.ndarray  # the state and then the input about which it is measured

    @property
    def t(self) -> np.ndarray:
        """The time of each sample, in seconds."""
        return np.arange(self.x.shape[-2]) * self.plant.dt

    @property
    def within_limits(self) -> np.ndarray | np.bool_:
        return self.inside.all(axis=-1)

    def __getitem__(self, signal: str) -> np.ndarray:
        """One state or input by name."""
        place, n = self._place(signal), self.plant.n_states
        return self.x[..., place] if place < n else self.u[..., place - n]

    def errors(self, signal: str) -> np.ndarray:
        return np.asarray(self[signal] - self.rest[self._place(signal)])

    def metrics(self, signal: str, band: float) -> dict[str, Value]:
        """The `step_metrics` of one signal about its rest value."""
        return step_metrics(self.errors(signal), self.plant.dt, band)

    def run(self, index: int) -> "Trajectory":
        """One of several runs."""
        return replace(self, x=self.x[index], u=self.u[index], applied=self.applied[index], inside=self.inside[index])

    def first(self, steps: int) -> "Trajectory":
        """The beginning of each run."""
        x, inside = self.x[..., : steps + 1, :], self.inside[..., : steps + 1]
        return replace(self, x=x, u=self.u[..., :steps, :], applied=self.applied[..., :steps, :], inside=inside)

    def points(self, parameters: ArrayLike = ()) -> np.ndarray:
        """Where each sample begins: rows of (x, the applied input, these parameters)."""
        each = np.broadcast_to(parameters, (*self.u.shape[:-1], np.size(parameters)))
        return np.concatenate([self.x[..., :-1, :], self.applied, each], axis=-1)

    def _place(self, signal: str) -> int:
        require_known("state or input", [signal], self.plant.signals)
        return self.plant.signals.index(signal)


def step_metrics(y: ArrayLike, dt: float, band: float, target: float = 0.0) -> dict[str, Value]:
    """The measures of a response, with time along its last axis, in its own units and seconds.

    Gives each kind of objective's measure, and the final offset. A response that ends outside its band has not
    settled: its `settle` is infinite.
    """
    errors = np.moveaxis(np.asarray(y, dtype=np.float64), -1, 0) - target
    metrics: dict[str, Value] = {}
    for kind in KINDS:
        fields = {kind: "y", "band": band if kind == "settle" else None, "good": 0, "bad": 1}
        metrics[kind] = Objective.model_validate(fields).measure(errors, dt)
    return {**metrics, "offset": errors[-1]}
