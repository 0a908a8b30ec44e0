"""The nominal closed loop: its equilibrium, and its behaviour in plain simulation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.controllers import Controller
from gym_lyapunov.linear.stability import KINK_OFFSET, UNDEFINED_DERIVATIVE, spectral_radius
from gym_lyapunov.loop import ClosedLoop, LoopSetup, Perturbation, Process
from gym_lyapunov.loop.cases import CaseLayout
from gym_lyapunov.loop.equilibrium import FixedPointSolver
from gym_lyapunov.loop.process import UNPERTURBED
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.symbolic import Layout, Traced, Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.budget import SIMULATED, Budget

_LONGEST = 100_000  # steps that a run gets to converge
_TIME_CONSTANTS = 12  # of the slowest mode, which it gets beyond two horizons
_MEMORY_SHARE = 10  # memory that does not decay is scaled as if it did over a tenth of the horizon
_FIRST_CHUNK, _CHUNK_WORK = 8, 2e9  # steps and instructions between looks at the budget


class Step(NamedTuple):
    """The outputs of one step."""

    state: Vector
    lowest: Vector  # of the plant's states on the way
    highest: Vector
    errors: Vector  # of the states and the outputs at its end, and of the inputs


def patience_for(task: Task, radius: float) -> int:
    """How many steps a run gets to converge, in a loop with this spectral radius."""
    decay = _TIME_CONSTANTS / (1 - radius) if radius < 1 else 0
    return int(min(2 * task.steps + decay, _LONGEST))


class NominalLoop:
    """The closed loop at the plant's nominal parameters and target, without noise or resolution.

    Its state begins with the plant's `n` states.

    Attributes:
        sample: `state -> Step`, laid out as `outputs`.
        step: `state -> next state`.
        begin: `(x, zeros to the state's size) -> first state`.
    """

    def __init__(self, task: Task, controller: Controller, disturbance: Perturbation = UNPERTURBED) -> None:
        plant = task.plant
        self.task = task
        self.controller = controller
        self.n = plant.n_states
        sensors = {name: Sensor(delay=sensor.delay) for name, sensor in task.sensed.items()}
        loop_setup = LoopSetup(CaseLayout(plant, target=task.set_points), sensors, task.outputs)
        self._closed = ClosedLoop(Process(plant, loop_setup, disturbance), controller)
        self.size = self._closed.layout.size
        self.outputs = Layout(Step, state=self.size, lowest=self.n, highest=self.n, errors=len(task.signals))
        self.sample = trace(self._sample, self.size)
        self.step = trace(lambda state: self.outputs.split(self.sample(state)).state, self.size)
        self.begin = trace(lambda x, _: self._closed.initial(x), self.n, self.size - self.n)
        self._counters: dict[tuple[bytes, float], Traced] = {}
        self.limits = unbounded(self.size)
        self.limits[:, : self.n] = plant.finite_limits

    def starts(self, x: np.ndarray) -> np.ndarray:
        """The loop's states at the start of runs from these plant states."""
        return self.begin(x, np.zeros((*x.shape[:-1], self.size - self.n)))

    @cached_property
    def fixed_point(self) -> np.ndarray | None:
        """The one near the target, if any is found."""
        target = self.starts(self.task.operating_point.x)
        return FixedPointSolver(self.step, np.arange(self.size)).near(target, self._scale_at(target), self.task.steps)

    @cached_property
    def equilibrium(self) -> np.ndarray:
        """The fixed point or, if none was found, the target."""
        return self.starts(self.task.operating_point.x) if self.fixed_point is None else self.fixed_point

    @cached_property
    def scale(self) -> np.ndarray:
        return self._scale_at(self.equilibrium)

    @cached_property
    def linear(self) -> np.ndarray:
        """The Jacobian at the equilibrium, in scaled units. It is taken a hair aside, in case of a kink."""
        jacobian = self.step.jacobian(self.equilibrium + KINK_OFFSET * self.scale)
        return np.asarray(np.nan_to_num(jacobian * self.scale / self.scale[:, None], nan=UNDEFINED_DERIVATIVE))

    @cached_property
    def radius(self) -> float:
        return float(spectral_radius(self.linear))

    @cached_property
    def patience(self) -> int:
        return patience_for(self.task, self.radius)

    def _guarded(self, state: Vector) -> Vector:
        """The next state. Once a limit is exceeded, that is NaN."""
        inside = self.task.plant.inside
        step = self.outputs.split(self.sample(state))
        return np.where(inside(step.lowest) & inside(step.highest) & inside(state[: self.n]), step.state, np.nan)

    def arrivals(self, x: np.ndarray, transform: np.ndarray, radius: float, budget: Budget) -> np.ndarray:
        """The steps that simulation takes from each start into an ellipsoid about the equilibrium, or -1."""
        counter = self._counter(transform, radius)
        result = np.full(len(x), -1)
        points = np.hstack([self.starts(x), np.zeros((len(x), 1))])
        rows = np.arange(len(x))
        taken = 0
        while len(rows) and taken < self.patience and (not taken or budget.left):
            affordable = min(_CHUNK_WORK, budget.left / SIMULATED) / len(rows) / len(counter.tape.code)
            chunk = int(max(_FIRST_CHUNK, min(taken // 2, affordable)))
            before = points
            points = repeat(counter, points, chunk)
            taken += chunk
            budget.spent += SIMULATED * chunk * len(rows) * len(counter.tape.code)
            arrived = points[:, -1] < taken
            result[rows[arrived]] = points[arrived, -1]
            moving = (np.abs(points - before)[:, :-1] > KINK_OFFSET * self.scale).any(axis=1)
            going = ~arrived & moving & self.task.plant.inside(points[:, : self.n])
            points = points[going]
            rows = rows[going]
        return result

    def _counter(self, transform: np.ndarray, radius: float) -> Traced:
        """`(state, steps) -> the next of both`, which stand still inside the ellipsoid."""

        def count(state: Vector, steps: Vector) -> tuple[Vector, Vector]:
            there = np.sum(((state - self.equilibrium) @ transform.T) ** 2) <= radius**2
            return np.where(there, state, self._guarded(state)), steps + np.logical_not(there)

        key = transform.tobytes(), radius
        if key not in self._counters:
            self._counters[key] = trace(count, self.size, 1)
        return self._counters[key]

    def _sample(self, state: Vector) -> Step:
        following, sample = self._closed.step(state)
        levels = self._closed.process.states_and_outputs(self._closed.layout.split(following).process)
        return Step(
            following, sample.lowest, sample.highest, np.concatenate([levels, sample.u]) - self.task.nominal_signals
        )

    def _scale_at(self, point: np.ndarray) -> np.ndarray:
        """The task's scales and, for the rest of the state, how far a full-size plant error moves it over a run."""
        own = self.task.scaling.x
        rows = np.nan_to_num(self.step.jacobian(point))[self.n :]
        least_decay = min(_MEMORY_SHARE / self.task.steps, 1.0)
        decay = np.maximum(1 - np.abs(np.diag(rows[:, self.n :])), least_decay)
        driven = np.abs(rows[:, : self.n]) @ own / decay
        coupling = np.abs(rows[:, self.n :])
        for _ in rows:  # a dead time passes its scale down the line
            driven = np.where(driven > 0, driven, coupling @ driven / decay)
        return np.concatenate([own, np.where(driven > 0, driven, 1.0)])
