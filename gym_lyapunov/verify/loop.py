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
from gym_lyapunov.loop.setup import UNPERTURBED
from gym_lyapunov.symbolic import Layout, Traced, Vector, array, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.budget import SIMULATED, Budget

_LONGEST = 100_000  # the most steps that a run gets to converge
_TIME_CONSTANTS = 12  # of the slowest mode, which a run gets on top of two horizons
_MEMORY_DECAYS = 10  # time constants in a horizon: memory that decays more slowly is scaled as if it had this many
_FIRST_CHUNK = 8  # the fewest steps between two checks of the budget
_CHUNK_WORK = 2e9  # the most instructions between two such checks


class Step(NamedTuple):
    """The outputs of one step of the nominal loop.

    Attributes:
        state: The loop's next state.
        lowest: The lowest value of each of the plant's `limited_signals` during the step.
        highest: The highest value of each.
        errors: The errors of the states and the outputs at the end of the step, and of the inputs during it.
    """

    state: Vector
    lowest: Vector
    highest: Vector
    errors: Vector


def step_limit_for(task: Task, radius: float) -> int:
    """Choose how many steps a run gets to converge.

    Args:
        task: The task, which gives the horizon.
        radius: The spectral radius of the linearised loop.

    Returns:
        Two horizons and, for a stable loop, 12 of its slowest time constants. It is at most 100,000.
    """
    decay = _TIME_CONSTANTS / (1 - radius) if radius < 1 else 0
    return int(min(2 * task.steps + decay, _LONGEST))


class NominalLoop:
    """The closed loop at the plant's nominal parameters and set-points, without noise or quantisation.

    Args:
        task: The plant, its set-points and its sensors' delays.
        controller: The controller that closes the loop.
        perturbation: What the loop meets beyond its spec. By default that is nothing.

    Attributes:
        n: The number of the plant's states, with which the loop's state begins.
        size: The number of the loop's states, delays and the controller's memory included.
        limits: The rows (low, high) of the state limits, of shape (2, size). Only the plant's states have any.
        outputs: The layout of a `Step` as one vector.
        sample: The traced function `state -> Step`, laid out as `outputs`.
        step: The traced function `state -> next state`.
        begin: The traced function `(x, zeros up to the loop's size) -> initial state`.
    """

    def __init__(self, task: Task, controller: Controller, perturbation: Perturbation = UNPERTURBED) -> None:
        plant = task.plant
        self.task = task
        self.controller = controller
        self.n = plant.n_states
        sensors = {
            name: each.model_copy(update={"noise": 0.0, "resolution": 0.0}) for name, each in task.sensed.items()
        }
        # The delay lines are as long as any uncertain dead time needs, so that all cases have the same states.
        delays = {name: ends for name, ends in task.uncertain.items() if name in task.delay_parameters}
        case_layout = CaseLayout(
            plant, tuple(delays), target=task.set_points, ranges=delays, angles=task.case_layout.angles
        )
        process = Process(plant, LoopSetup(case_layout, sensors, task.outputs), perturbation, levels=False)
        self._closed = ClosedLoop(process, controller)
        initial = trace(
            lambda x: self._closed.initial(np.concatenate([x, plant.parameter_values(list(delays))])), self.n
        )
        self._whole_state = initial(task.operating_point.x)
        self.size = len(self._closed.dynamic)
        n_limited = len(plant.limited_signals)
        self.outputs = Layout(Step, state=self.size, lowest=n_limited, highest=n_limited, errors=len(task.signals))
        self.sample = trace(self._sample, self.size)
        self.step = trace(lambda state: self.outputs.split(self.sample(state)).state, self.size)
        self.begin = trace(lambda x, _: initial(x)[self._closed.dynamic], self.n, self.size - self.n)
        self._counters: dict[tuple[bytes, float], Traced] = {}
        self.limits = unbounded(self.size)
        self.limits[:, : self.n] = plant.finite_limits

    def starts(self, x: np.ndarray) -> np.ndarray:
        """Complete plant states to the loop's initial states.

        Args:
            x: The plant's states, of shape (..., n).

        Returns:
            The loop's states, of shape (..., size).
        """
        return self.begin(x, np.zeros((*x.shape[:-1], self.size - self.n)))

    @cached_property
    def fixed_point(self) -> np.ndarray | None:
        """The loop's fixed point near the operating point, or None if none is found."""
        target = self.starts(self.task.operating_point.x)
        return FixedPointSolver(self.step, np.arange(self.size)).near(target, self._scale_at(target), self.task.steps)

    @cached_property
    def equilibrium(self) -> np.ndarray:
        """The fixed point or, if none was found, the loop's initial state at the operating point."""
        return self.starts(self.task.operating_point.x) if self.fixed_point is None else self.fixed_point

    @cached_property
    def scale(self) -> np.ndarray:
        """The typical size of each of the loop's states."""
        return self._scale_at(self.equilibrium)

    @cached_property
    def linear(self) -> np.ndarray:
        """The step's Jacobian in scaled units, taken just beside the equilibrium in case there is a kink."""
        jacobian = self.step.jacobian(self.equilibrium + KINK_OFFSET * self.scale)
        return np.asarray(np.nan_to_num(jacobian * self.scale / self.scale[:, None], nan=UNDEFINED_DERIVATIVE))

    @cached_property
    def radius(self) -> float:
        """The spectral radius of the linearised loop."""
        return float(spectral_radius(self.linear))

    @cached_property
    def step_limit(self) -> int:
        """The number of steps that a run gets to converge."""
        return step_limit_for(self.task, self.radius)

    def _guarded(self, state: Vector) -> Vector:
        """The next state. Once a limit is exceeded, that is NaN."""
        plant = self.task.plant
        step = self.outputs.split(self.sample(state))
        inside = plant.within_limits(step.lowest) & plant.within_limits(step.highest) & plant.inside(state[: self.n])
        return np.where(inside, step.state, np.nan)

    def arrivals(self, x: np.ndarray, transform: np.ndarray, radius: float, budget: Budget) -> np.ndarray:
        """Simulate how long runs take to enter the ellipsoid `|transform @ (state - equilibrium)| <= radius`.

        Args:
            x: The plant's initial states, of shape (runs, n).
            transform: The ellipsoid's weighting matrix, of shape (size, size).
            radius: Its radius.
            budget: Is charged for the simulation, which stops when it is used up.

        Returns:
            The steps of each run, or -1 if it exceeds a limit, stops elsewhere, or runs out of steps or budget.
        """
        counter = self._counter(transform, radius)
        result = np.full(len(x), -1)
        points = np.hstack([self.starts(x), np.zeros((len(x), 1))])
        rows = np.arange(len(x))
        taken = 0
        while len(rows) and taken < self.step_limit and (not taken or budget.left):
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
        """Trace `(state, steps) -> the next of both`. Neither changes once the state is inside the ellipsoid."""

        def count(state: Vector, steps: Vector) -> tuple[Vector, Vector]:
            inside_ellipsoid = np.sum(((state - self.equilibrium) @ transform.T) ** 2) <= radius**2
            return np.where(inside_ellipsoid, state, self._guarded(state)), steps + np.logical_not(inside_ellipsoid)

        key = transform.tobytes(), radius
        if key not in self._counters:
            self._counters[key] = trace(count, self.size, 1)
        return self._counters[key]

    def _sample(self, state: Vector) -> Step:
        closed = self._closed
        whole = self._whole_state.astype(state.dtype)
        whole[closed.dynamic] = state
        following, sample = closed.step(array(whole))
        signals = closed.process.about_nominal_equilibrium(closed.layout.split(following).process, sample.u)
        errors = np.concatenate(signals) - self.task.nominal_signals
        return Step(following[closed.dynamic], sample.lowest, sample.highest, errors)

    def _scale_at(self, point: np.ndarray) -> np.ndarray:
        """The task's scales and, for the other states, how far a full-scale plant error moves each over a run."""
        own = self.task.scaling.x
        rows = np.nan_to_num(self.step.jacobian(point))[self.n :]
        least_decay = min(_MEMORY_DECAYS / self.task.steps, 1.0)
        decay = np.maximum(1 - np.abs(np.diag(rows[:, self.n :])), least_decay)
        driven = np.abs(rows[:, : self.n]) @ own / decay
        coupling = np.abs(rows[:, self.n :])
        for _ in rows:  # a dead time passes its scale down the line
            driven = np.where(driven > 0, driven, coupling @ driven / decay)
        return np.concatenate([own, np.where(driven > 0, driven, 1.0)])
