"""The closed loop that a proof is about, and its behaviour in plain simulation."""

import time
from functools import cached_property
from typing import Any

import numpy as np

from gym_lyapunov.analysis.simulation import repeat
from gym_lyapunov.controllers import Controller
from gym_lyapunov.symbolic import HUGE, trace
from gym_lyapunov.tasks import Task

_LONGEST = 100_000
_REST_SHARE = 0.02  # of its scale: how far from the target a state that the spec names may rest, if it has no band


class ClosedLoop:
    """The nominal plant under a controller. Its state is the plant's, then the controller's memory.

    Attributes:
        step: `state -> next state`.
        sample: The same, followed by the plant's lowest and highest states on the way, and the input.
    """

    def __init__(self, task: Task, controller: Controller) -> None:
        self.task, self.n, plant = task, task.plant.n_states, task.plant
        self.size = self.n + controller.n_memory

        def sample(x: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, ...]:
            u, memory = controller.law(x, memory)
            following, lowest, highest = np.split(plant.sampled(peaks=True).step(x, u), 3)
            return following, memory, lowest, highest, u

        self.sample = trace(sample, self.n, controller.n_memory)
        self.step = trace(lambda state: self.sample(state)[: self.size], self.size)
        self.begin = trace(lambda x, _: (x, controller.initial(x)), self.n, controller.n_memory)
        self.limits = np.hstack(
            [np.clip(plant.state_limits, -HUGE, HUGE), np.tile([[-np.inf], [np.inf]], controller.n_memory)]
        )

    def starts(self, x: np.ndarray) -> np.ndarray:
        """The loop's states at the start of runs from these plant states."""
        return self.begin(x, np.zeros((*x.shape[:-1], self.size - self.n)))

    @cached_property
    def equilibrium(self) -> np.ndarray:
        """The fixed point that Newton's method finds from the target, or else the target."""
        point = target = self.starts(self.task.rest.x)
        if np.abs((self.step(point) - point) / self._scale_at(point)).max() < 1e-14:
            return point
        for _ in range(50):
            jacobian, scale = self.step.jacobian(point), self._scale_at(target)
            if not np.isfinite(jacobian).all():
                break
            move = np.linalg.lstsq(
                np.eye(self.size) - jacobian * scale / scale[:, None], (self.step(point) - point) / scale
            )[0]
            point = point + move * scale / max(1.0, 4 * np.abs(move).max())
            if np.abs(move).max() < 1e-11:
                return np.asarray(point)
        return target

    def _scale_at(self, point: np.ndarray) -> np.ndarray:
        """The task's scales and, for the memory, how far a full-size plant error moves it over a run."""
        own, rows = self.task.scaling.x, np.nan_to_num(self.step.jacobian(point))[self.n :]
        decay = np.maximum(1 - np.abs(np.diag(rows[:, self.n :])), 10 / max(self.task.steps, 10))
        driven = np.abs(rows[:, : self.n]) @ own / decay
        return np.r_[own, np.where(driven > 0, driven, 1.0)]

    @cached_property
    def scale(self) -> np.ndarray:
        return self._scale_at(self.equilibrium)

    @cached_property
    def linear(self) -> np.ndarray:
        """The Jacobian at the equilibrium, in scaled units. It is taken a hair aside, in case of a kink."""
        jacobian = self.step.jacobian(self.equilibrium + 1e-9 * self.scale)
        return np.asarray(np.nan_to_num(jacobian * self.scale / self.scale[:, None], nan=1e9))

    @cached_property
    def radius(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.linear)).max())

    @cached_property
    def patience(self) -> int:
        """How many steps a run gets to converge."""
        decay = 12 / (1 - self.radius) if self.radius < 1 else 0
        return int(min(2 * self.task.steps + decay, _LONGEST))

    @cached_property
    def tolerance(self) -> np.ndarray:
        """How far from its rest value each state, and then each input, may end."""
        task, plant = self.task, self.task.plant
        named = {*task.target, *(item.signal for item in task.objectives.values())} & set(plant.states)
        scales = dict(zip(plant.states, task.scaling.x, strict=True))
        unbanded = {name: _REST_SHARE * scales[name] for name in named or plant.states}
        return np.array([{**unbanded, **task.bands}.get(name, np.inf) for name in (*plant.states, *plant.inputs)])

    def guarded(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next state and the input. Once a limit is exceeded, the state is NaN."""
        following, lowest, highest, u = np.split(self.sample(state), self.size + self.n * np.arange(3))
        inside = (
            self.task.plant.inside(lowest) & self.task.plant.inside(highest) & self.task.plant.inside(state[: self.n])
        )
        return np.where(inside, following, np.nan), u

    def arrivals(self, x: np.ndarray, transform: np.ndarray, radius: float, deadline: float) -> np.ndarray:
        """The steps that simulation takes from each start into an ellipsoid about the equilibrium, or -1."""

        def count(state: Any, steps: Any) -> Any:
            there = np.sum(((state - self.equilibrium) @ transform.T) ** 2) <= radius**2
            return np.where(there, state, self.guarded(state)[0]), steps + np.logical_not(there)

        counter, result = trace(count, self.size, 1), np.full(len(x), -1)
        points, rows, taken = np.hstack([self.starts(x), np.zeros((len(x), 1))]), np.arange(len(x)), 0
        while len(rows) and taken < self.patience and (not taken or time.monotonic() < deadline):
            chunk = int(np.clip(taken // 2, 8, max(8, 2e9 / len(rows) / len(counter.tape.code))))
            before, points, taken = points, repeat(counter, points, chunk)[0], taken + chunk
            arrived = points[:, -1] < taken
            result[rows[arrived]] = points[arrived, -1]
            moving = (np.abs(points - before)[:, :-1] > 1e-9 * self.scale).any(axis=1)
            going = ~arrived & moving & self.task.plant.inside(points[:, : self.n])
            points, rows = points[going], rows[going]
        return result
