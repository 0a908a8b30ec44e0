"""How well any controller could do, estimated by trajectory optimisation.

For a level of satisfaction, each objective becomes a constraint on one open-loop trajectory; bisection finds the
highest level that IPOPT can meet. The search is local and knows the start and the parameters, so it is an estimate:
a better trajectory may exist, and no one feedback law need reach it from every start.
"""

from typing import Any

import casadi as ca
import numpy as np

from gym_lyapunov.analysis.scoring import Score
from gym_lyapunov.analysis.simulation import simulate_case
from gym_lyapunov.controllers import Controller
from gym_lyapunov.rewards import Objective
from gym_lyapunov.tasks import Task

_KNOTS, _RESOLUTION, _MOST_CASES = 150, 0.015, 3
_IPOPT = {"print_level": 0, "sb": "yes", "max_iter": 80, "tol": 1e-5, "mu_strategy": "adaptive"}


class _Problem:
    """Multiple shooting in scaled units. It minimises the largest excess over the objectives' bounds."""

    def __init__(self, task: Task, objectives: list[Objective], case: np.ndarray) -> None:
        plant, n = task.plant, task.plant.n_states
        deadlines = [item.bad for item in objectives if item.kind == "settle"]
        self.steps = (
            min(task.scored_steps, max(10, round(1.5 * max(deadlines) / plant.dt))) if deadlines else task.steps
        )
        self.hold = -(-self.steps // _KNOTS)
        self.knots, self.period = -(-self.steps // self.hold), self.hold * plant.dt
        self.task, self.objectives = task, objectives
        self.rest, self.scale = task.rest_of(case), np.r_[task.scaling.x, task.scaling.u]

        sampled = plant.sampled(list(task.uncertain), peaks=True)
        step, constants = sampled.advance.differentiable, sampled.constants(case[n:])
        point = ca.SX.sym("point", len(self.scale))
        x, u = ca.vertsplit(point * self.scale + self.rest, [0, n, len(self.scale)])
        for _ in range(self.hold):
            x, lowest, highest = ca.vertsplit(step(ca.vertcat(x, u, constants)), n)
        advance = ca.Function("advance", [point], [(x - self.rest[:n]) / task.scaling.x])

        # The knots keep the limits as bounds. Where each is one sample, the peaks between them must do so too.
        beyond = ca.vertcat(plant.state_limits[0] - lowest, highest - plant.state_limits[1]) / np.tile(
            task.scaling.x, 2
        )
        watched = np.isfinite(plant.state_limits.ravel()) & (self.hold == 1 and len(plant.grid) > 1)
        overrun = ca.Function("overrun", [point], [beyond[np.flatnonzero(watched).tolist(), :]])

        path, excess = ca.MX.sym("path", len(self.scale), self.knots + 1), ca.MX.sym("excess")
        gaps = ca.vec(advance.map(self.knots)(path[:, :-1]) - path[:n, 1:])
        rows = [self._row(item, path, case[:n]) for item in objectives]
        overruns = ca.vec(overrun.map(self.knots)(path[:, :-1]))
        self._n_overruns = overruns.numel()
        self._sizes = [row.numel() for row in rows]
        problem = {
            "x": ca.vertcat(ca.vec(path), excess),
            "f": excess + 1e-4 * ca.sumsqr(path) / self.knots,
            "g": ca.vertcat(gaps, *(row - excess for row in rows), overruns - excess),
        }
        self._solver = ca.nlpsol(
            "limit", "ipopt", problem, {"ipopt": _IPOPT, "print_time": False, "show_eval_warnings": False}
        )
        limits = (np.hstack([plant.state_limits, plant.input_limits]) - self.rest) / self.scale
        bounds = np.repeat(limits[:, None], self.knots + 1, axis=1)
        bounds[:, 0, :n] = (case[:n] - self.rest[:n]) / task.scaling.x
        self._bounds = {"lbx": np.r_[bounds[0].ravel(), -0.02], "ubx": np.r_[bounds[1].ravel(), np.inf]}
        self._n_gaps = gaps.numel()

    def _row(self, item: Objective, path: Any, start: np.ndarray) -> Any:
        """What must stay below the objective's bound, in units of its band or its `bad`."""
        place = [*self.task.plant.states, *self.task.plant.inputs].index(item.signal)
        state = place < len(start)
        error = (path[place, :] if state else path[place, :-1]).T * self.scale[place] / (item.band or item.bad)
        if item.kind == "rms":
            return ca.sumsqr(error) * self.hold / self.task.steps  # its root would make the Hessian dense
        if item.kind == "overshoot" and state and start[place] != self.rest[place]:
            return -np.sign(start[place] - self.rest[place]) * error
        if item.kind == "overshoot" and not state:  # an input picks its own side, so this leaves it free
            return 0 * error
        if item.kind == "rate":  # an input's first move is from rest
            error = ca.diff(error if state else ca.vertcat(0, error)) / self.period
        return ca.vertcat(error, -error)

    def solve(self, level: float, guess: np.ndarray) -> np.ndarray | None:
        """A trajectory that satisfies every objective to `level`, if one is found."""
        upper = [np.zeros(self._n_gaps)]
        for item, size in zip(self.objectives, self._sizes, strict=True):
            bound = item.bad - level * (item.bad - item.good)
            due = np.arange(size) % max(size // 2, 1) >= min(int(bound / self.period + 1e-9), size // 2 - 1)
            upper.append(
                np.where(due, 1.0, np.inf)
                if item.band
                else np.full(size, (bound / item.bad) ** (1 + (item.kind == "rms")))
            )
        limits = np.concatenate([*upper, np.zeros(self._n_overruns)])
        lower = np.r_[np.zeros(self._n_gaps), np.full(sum(self._sizes) + self._n_overruns, -np.inf)]
        result = self._solver(x0=guess, lbg=lower, ubg=limits, **self._bounds)
        found, values = result["x"].full().ravel(), result["g"].full().ravel()
        met = np.abs(values[: self._n_gaps]).max() < 1e-5 and (values + found[-1] - limits)[self._n_gaps :].max() < 1e-4
        return found if met else None

    def straight(self) -> np.ndarray:
        first = np.r_[self._bounds["lbx"][: self.task.plant.n_states], np.zeros(self.task.plant.n_inputs)]
        return np.r_[np.outer(np.linspace(1, -1, self.knots + 1).clip(0), first).ravel(), 1.0]

    def guess(self, controller: Controller, case: np.ndarray) -> np.ndarray:
        run = simulate_case(self.task, controller, case, (self.knots + 1) * self.period)
        path = (np.hstack([run.x[:-1], run.u])[:: self.hold] - self.rest) / self.scale
        return np.r_[np.clip(np.nan_to_num(path), -10, 10).ravel(), 1.0]


def estimate_limit(task: Task, controller: Controller, score: Score) -> dict[str, Any]:
    """The best reachable smallest satisfaction, from the starts that are hardest for this controller."""
    order = sorted(score.satisfaction, key=score.satisfaction.__getitem__)
    hardest = list({tuple(score.hardest[name]): task.judged_with(name) for name in order}.items())[:_MOST_CASES]
    level = 1.0
    for case, names in hardest:
        if (reached := min(score.satisfaction[name] for name in names)) < level:
            problem = _Problem(task, [task.objectives[name] for name in names], np.array(case))
            level = _highest(problem, problem.guess(controller, np.array(case)), reached, level)
    return {"min_satisfaction": level, "cases": [list(case) for case, _ in hardest], "local_estimate": True}


def _highest(problem: _Problem, guess: np.ndarray, low: float, high: float) -> float:
    """The highest level up to `high` for which a trajectory is found, given that `low` has been reached."""
    if low == 0:  # a controller that fails is a poor guide, so also try a straight path to the target
        attempts = (problem.solve(0.0, start) for start in (guess, problem.straight()))
        if (first := next((found for found in attempts if found is not None), None)) is None:
            return 0.0
        guess = first
    level = high
    while high - low > _RESOLUTION:
        if (found := problem.solve(level, guess)) is None:
            high = level
        else:
            low, guess = level, found
        level = (low + high) / 2
    return low
