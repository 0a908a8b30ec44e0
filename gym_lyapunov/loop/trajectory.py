"""Recorded runs, and their measures."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import require_known
from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Value
from gym_lyapunov.symbolic.angles import nearest_angle

_BY_SAMPLE = ("states_and_outputs", "references", "inside")
_BY_STEP = ("u", "applied", "reading", "extremes", "changing")
_BY_RUN = ("parameters", "event", "first_signals")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A recorded run, in the plant's units. Index it by a signal's name, as in `run["angle"]`.

    With several runs, all arrays but `t`, and the results of the methods, gain a leading axis.

    Attributes:
        plant: The plant that was simulated.
        outputs: The names of the recorded outputs.
        states_and_outputs: Their true values from time 0 on, of shape (steps + 1, n_states + n_outputs).
        references: The values about which the states, outputs and inputs are measured, with a row for each sample.
        inside: Whether the limits held at each sample and on the way to it, of shape (steps + 1,).
        u: The inputs as commanded and rounded to their levels, of shape (steps, n_inputs).
        applied: The inputs that reached the plant, of shape (steps, n_inputs).
        reading: What the controller read in each step: its measurements, its set-points, and any of their derivatives.
        extremes: The lowest and then the highest values of the plant's `limited_signals` within each step.
        varied: The names of the parameters that differ between runs.
        parameters: Their values from the event on. For one that goes on changing, that is its last value or its mean.
        changing_names: The names of the parameters, and of any delayed loads, that change after time 0.
        changing: Their values in each step, of shape (steps, len(changing_names)).
        event: The time of the scenario's event, in seconds.
        first_signals: What a `RunContext` has as `first`.
        angles: The names of the signals whose errors are taken the short way round.

    Example:
        >>> from gym_lyapunov import LQR, Plant, frame, simulate
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> run = simulate(lag, LQR(**frame(lag), gain=[[1.0]]), start=[1.0], horizon=3)
        >>> run["y"].shape, run["u"].shape, bool(run.within_limits)
        ((31,), (30,), True)
        >>> round(float(run.metrics("y", band=0.05)["settle"]), 1)
        1.5
    """

    plant: Plant
    outputs: tuple[str, ...]
    states_and_outputs: np.ndarray
    references: np.ndarray
    inside: np.ndarray
    u: np.ndarray
    applied: np.ndarray
    reading: np.ndarray
    extremes: np.ndarray
    varied: tuple[str, ...]
    parameters: np.ndarray
    changing_names: tuple[str, ...]
    changing: np.ndarray
    event: np.ndarray
    first_signals: np.ndarray
    angles: tuple[str, ...]

    @property
    def x(self) -> np.ndarray:
        """The true states, of shape (steps + 1, n_states)."""
        return self.states_and_outputs[..., : self.plant.n_states]

    @property
    def t(self) -> np.ndarray:
        """The time of each sample, in seconds."""
        return np.arange(self.x.shape[-2]) * self.plant.dt

    @property
    def within_limits(self) -> np.ndarray | np.bool_:
        """Whether the limits held throughout the run."""
        return self.inside.all(axis=-1)

    def __getitem__(self, signal: str) -> np.ndarray:
        """One state, output or input by name."""
        place = self._place(signal)
        count = self.states_and_outputs.shape[-1]
        return self.states_and_outputs[..., place] if place < count else self.u[..., place - count]

    def target(self, signal: str) -> np.ndarray:
        """Give the value about which a signal is measured: its set-point, or else its value at the equilibrium.

        Args:
            signal: The name of a state, output or input.

        Returns:
            That value at each sample, of shape (steps + 1,).
        """
        return self.references[..., self._place(signal)]

    def errors(self, signal: str) -> np.ndarray:
        """Compute a signal minus its `target`.

        Args:
            signal: The name of a state, output or input.

        Returns:
            The errors, of shape (steps + 1,), or (steps,) for an input.
        """
        values = self[signal]
        errors = values - self.target(signal)[..., : values.shape[-1]]
        return np.asarray(nearest_angle(errors, 0.0) if signal in self.angles else errors)

    def parameter(self, name: str) -> np.ndarray:
        """Give the value of one of the plant's parameters in each step.

        Args:
            name: The name of a parameter that is a single number.

        Returns:
            The values, of shape (steps,).
        """
        if name in self.changing_names:
            return self.changing[..., self.changing_names.index(name)]
        require_known("parameter", [name], self.plant.params)
        value = self.parameters[..., [self.varied.index(name)]] if name in self.varied else self.plant.params[name]
        return np.broadcast_to(value, self.u.shape[:-1])

    def metrics(self, signal: str, band: float) -> dict[str, Value]:
        """Compute the step-response measures of one signal's errors.

        Args:
            signal: The name of a state, output or input.
            band: The largest error that counts as settled, in the signal's units.

        Returns:
            The measures of `step_metrics`, such as `settle` and `rise`. They are taken from the event on.
        """
        event = round(float(self.event.max()) / self.plant.dt)  # several runs have one only if they share it
        return step_metrics(self.errors(signal)[..., event:], self.plant.dt, band)

    def run(self, index: int) -> "Trajectory":
        """Select one of several runs.

        Args:
            index: Its index along the leading axis.

        Returns:
            That run, without the leading axis.
        """
        return replace(self, **{name: getattr(self, name)[index] for name in (*_BY_SAMPLE, *_BY_STEP, *_BY_RUN)})

    def first(self, steps: int) -> "Trajectory":
        """Cut each run short.

        Args:
            steps: The number of steps to keep.

        Returns:
            The beginning of each run.
        """
        runs = (slice(None),) * (self.inside.ndim - 1)
        ends = {**dict.fromkeys(_BY_SAMPLE, steps + 1), **dict.fromkeys(_BY_STEP, steps)}
        return replace(self, **{name: getattr(self, name)[(*runs, slice(end))] for name, end in ends.items()})

    def points(self) -> np.ndarray:
        """The point at which each step begins: rows of the state, the applied input and the varied parameters."""
        parameters = [self.parameter(name)[..., None] for name in self.varied]
        return np.concatenate([self.x[..., :-1, :], self.applied, *parameters], axis=-1)

    def _place(self, signal: str) -> int:
        signals = [*self.plant.states, *self.outputs, *self.plant.inputs]
        require_known("state or input", [signal], signals)
        return signals.index(signal)


def step_metrics(y: ArrayLike, dt: float, band: float, target: float = 0.0) -> dict[str, Value]:
    """Compute the measures of a step response, in its own units and seconds.

    Args:
        y: The response, with time along its last axis.
        dt: The sampling time in seconds.
        band: The largest error that counts as settled.
        target: The value that the response should reach.

    Returns:
        The measure of each kind of objective, by the kind's name. `settle` is infinite if the response ends outside its
        band, and `rise` if it does not get 90% of the way. `mean` is that of the error. Unlike an objective's, `offset`
        is the error at the last sample, with its sign.
    """
    errors = np.moveaxis(np.asarray(y, dtype=np.float64), -1, 0) - target
    metrics: dict[str, Value] = {}
    for kind in KINDS:
        fields = {kind: "y", "band": band if KINDS[kind].has_a_band else None, "good": 0, "bad": 1}
        metrics[kind] = Objective.model_validate(fields).measure(errors, dt)
    return {**metrics, "offset": errors[-1]}
