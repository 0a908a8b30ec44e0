"""Recorded runs, and their measures."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import require_known
from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Value

_BY_SAMPLE = ("states_and_outputs", "references", "inside")
_BY_STEP = ("u", "applied", "reading", "extremes")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A run. With several, all arrays but `t`, and the results, gain a leading axis."""

    plant: Plant
    outputs: tuple[str, ...]
    states_and_outputs: np.ndarray  # (steps + 1, states and outputs)
    references: np.ndarray  # (steps + 1, states, outputs and inputs): the values about which they are measured
    inside: np.ndarray  # (steps + 1,): whether the limits held at each sample, and on the way to it
    u: np.ndarray  # (steps, n_inputs), as commanded
    applied: np.ndarray  # the inputs that reached the plant
    reading: np.ndarray  # (steps, ...): what the controller read, which is its sensors and then its targets
    extremes: np.ndarray  # (steps, 2 n_states): the lowest and then the highest states within each sample
    parameters: np.ndarray  # those that vary, from time 0 on

    @property
    def x(self) -> np.ndarray:
        return self.states_and_outputs[..., : self.plant.n_states]

    @property
    def t(self) -> np.ndarray:
        """The time of each sample, in seconds."""
        return np.arange(self.x.shape[-2]) * self.plant.dt

    @property
    def within_limits(self) -> np.ndarray | np.bool_:
        return self.inside.all(axis=-1)

    def __getitem__(self, signal: str) -> np.ndarray:
        """One state, output or input by name."""
        place = self._place(signal)
        count = self.states_and_outputs.shape[-1]
        return self.states_and_outputs[..., place] if place < count else self.u[..., place - count]

    def target(self, signal: str) -> np.ndarray:
        """The value at which the signal should be, at each sample."""
        return self.references[..., self._place(signal)]

    def errors(self, signal: str) -> np.ndarray:
        values = self[signal]
        return np.asarray(values - self.target(signal)[..., -values.shape[-1] :])

    def metrics(self, signal: str, band: float) -> dict[str, Value]:
        """The `step_metrics` of one signal about its rest value."""
        return step_metrics(self.errors(signal), self.plant.dt, band)

    def run(self, index: int) -> "Trajectory":
        """One of several runs."""
        return replace(self, **{name: getattr(self, name)[index] for name in (*_BY_SAMPLE, *_BY_STEP, "parameters")})

    def first(self, steps: int) -> "Trajectory":
        """The beginning of each run."""
        runs = (slice(None),) * (self.inside.ndim - 1)
        ends = {**dict.fromkeys(_BY_SAMPLE, steps + 1), **dict.fromkeys(_BY_STEP, steps)}
        return replace(self, **{name: getattr(self, name)[(*runs, slice(end))] for name, end in ends.items()})

    def points(self) -> np.ndarray:
        """Where each sample begins: rows of (x, the applied input, the parameters that vary)."""
        each = np.broadcast_to(self.parameters[..., None, :], (*self.u.shape[:-1], self.parameters.shape[-1]))
        return np.concatenate([self.x[..., :-1, :], self.applied, each], axis=-1)

    def _place(self, signal: str) -> int:
        signals = [*self.plant.states, *self.outputs, *self.plant.inputs]
        require_known("state or input", [signal], signals)
        return signals.index(signal)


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
