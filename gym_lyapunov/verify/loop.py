"""The closed loop that a proof is about, and its behaviour in plain simulation."""

import time
from functools import cached_property
from typing import Any

import numpy as np

from gym_lyapunov.analysis.simulation import Disturbance, repeat
from gym_lyapunov.controllers import Controller
from gym_lyapunov.symbolic import HUGE, trace
from gym_lyapunov.tasks import Task

_LONGEST, _MOST_WINDOWS = 100_000, 24


class ClosedLoop:
    """The nominal plant under a controller. Its state is the plant's, then the controller's memory."""

    def __init__(self, task: Task, controller: Controller) -> None:
        self.task, self.n, plant = task, task.plant.n_states, task.plant
        self.size = self.n + controller.n_memory

        def step(x: Any, memory: Any) -> Any:
            u, _, memory = Disturbance().loop(plant, controller, x, memory)
            return plant.step(x, u), memory

        self.step = trace(step, self.n, controller.n_memory)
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
        """How far from the target each state may rest: its band, or else 2% of its scale if the spec names it."""
        task, states = self.task, list(self.task.plant.states)
        named = {*task.target, *(item.signal for item in task.objectives.values())} & set(states) or set(states)
        bands = [
            [item.band for item in task.objectives.values() if item.band and item.signal == name] for name in states
        ]
        rows = zip(states, bands, task.scaling.x, strict=True)
        return np.array([min(own, default=0.02 * scale if name in named else np.inf) for name, own, scale in rows])

    def _guarded(self, state: Any) -> Any:
        """A step that stays put once a limit is passed."""
        return np.where(self.task.plant.inside(state[: self.n]), self.step(state), state)

    def counterexample(self, x: np.ndarray) -> tuple[np.ndarray, str] | None:
        """One of these starts from which simulation fails, and how. A run that is still closing in has not failed."""
        n, scale = self.n, self.task.scaling.x

        def watch(state: Any, low: Any, high: Any) -> Any:
            following = self._guarded(state)
            return following, np.minimum(low, following[:n]), np.maximum(high, following[:n])

        watcher, states, window = trace(watch, self.size, n, n), self.starts(x), -(-self.patience // 4)
        swing, away = np.zeros(len(x)), np.zeros((len(x), n))
        for passed in range(1, _MOST_WINDOWS + 1):
            ends = repeat(watcher, np.hstack([states, states[:, :n], states[:, :n]]), window)[0]
            states, low, high = np.split(ends, [self.size, self.size + n], axis=1)
            swing_before, swing = swing, ((high - low) / scale).max(axis=1)
            away_before, away = away, np.maximum(high - self.task.rest.x, self.task.rest.x - low)
            stalled = (passed >= 4) & ((away / scale).max(axis=1) > 0.99 * (away_before / scale).max(axis=1))
            failures = {
                "it passes a state limit": ~self.task.plant.inside(states[:, :n]),
                "it keeps moving and never comes to rest": stalled & (swing > 1e-7) & (swing > 0.99 * swing_before),
                "it comes to rest outside the band around the target": (
                    stalled & (swing < 1e-4) & (away - (high - low) > self.tolerance).any(axis=1)
                ),
            }
            for how, failed in failures.items():
                if failed.any():
                    return x[failed.argmax()], how
            going = np.flatnonzero(swing > 1e-7) if passed >= 4 else np.arange(len(x))
            going = going[np.argsort(-swing[going], kind="stable")][: 8 if passed >= 4 else None]
            if not len(going):
                break
            x, states, swing, away = x[going], states[going], swing[going], away[going]
        return None

    def arrivals(self, x: np.ndarray, transform: np.ndarray, radius: float, deadline: float) -> np.ndarray:
        """The steps that simulation takes from each start into an ellipsoid about the equilibrium, or -1."""

        def count(state: Any, steps: Any) -> Any:
            there = np.sum(((state - self.equilibrium) @ transform.T) ** 2) <= radius**2
            return np.where(there, state, self._guarded(state)), steps + np.logical_not(there)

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
