"""How well any controller could do, estimated by trajectory optimisation.

For a level of satisfaction, each objective becomes a constraint on one open-loop trajectory; bisection finds the
highest level that IPOPT can meet. The search is local and knows the start and the parameters, so it is an estimate:
a better trajectory may exist, and no one feedback law need reach it from every start.
"""

import math
from dataclasses import dataclass

import casadi as ca
import numpy as np

from gym_lyapunov.analysis.responses import response
from gym_lyapunov.analysis.scoring import Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.objectives import Objective
from gym_lyapunov.progress import Share, part_of, unwatched
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import points_at

_MOST_KNOTS, _MOST_CASES = 150, 3
_MOST_WORK = 5e7  # instructions for the second derivatives of one trajectory
_RESOLUTION = 0.015  # in satisfaction
_DEADLINES, _LEAST_STEPS = 1.5, 10  # how long a trajectory is; see `Task.time_to_see`
_SMALLNESS = 1e-4  # the weight on the size of the trajectory, which makes the optimum unique
_ENOUGH = -0.02  # an excess this far below zero ends the solve: the level is met
_GAP_TOLERANCE, _EXCESS_TOLERANCE = 1e-5, 1e-4
_ROUNDED = 1e-3  # the corner of an absolute value, which IPOPT needs smooth
_WILDEST_GUESS = 10.0  # scales, to which a run that diverges is cut
_IPOPT = {"print_level": 0, "sb": "yes", "max_iter": 80, "tol": 1e-5, "mu_strategy": "adaptive"}


@dataclass(frozen=True)
class LimitEstimate:
    min_satisfaction: float
    cases: list[list[float]]
    local_estimate: bool = True


def estimate_limit(
    task: Task, controller: Controller, score: Score, progress: Share = unwatched
) -> LimitEstimate | None:
    """The best reachable smallest satisfaction, from the starts that are hardest for this controller.

    None for a loop that is not ideal, and where the problem is so large that it would take minutes.
    """
    plant = task.plant
    steps = task.time_to_see(_DEADLINES, _LEAST_STEPS) / plant.dt
    if not task.ideal or steps * len(plant.step.tape.code) * len(plant.signals) > _MOST_WORK:
        return None
    worst_first = sorted(score.satisfaction, key=score.satisfaction.__getitem__)
    hardest = list({tuple(score.hardest[name]): task.judged_with(name) for name in worst_first}.items())[:_MOST_CASES]
    level = 1.0
    for index, (case, names) in enumerate(hardest):
        reached = min(score.satisfaction[name] for name in names)
        if reached < level:
            problem = _Problem(task, [task.objectives[name] for name in names], np.array(case))
            level = _highest(
                problem,
                problem.guess_from(controller),
                reached,
                level,
                part_of(progress, index / len(hardest), (index + 1) / len(hardest)),
            )
    return LimitEstimate(level, [list(case) for case, _ in hardest])


def _highest(problem: "_Problem", guess: np.ndarray, low: float, high: float, progress: Share) -> float:
    """The highest level up to `high` for which a trajectory is found, given that `low` has been reached."""
    if low == 0:  # a controller that fails is a poor guide, so also try a straight path to the target
        first = problem.solve(0.0, guess)
        if first is None:
            first = problem.solve(0.0, problem.straight_guess())
        if first is None:
            return 0.0
        guess = first
    level = high
    while high - low > _RESOLUTION:
        progress(np.log(high - low) / np.log(_RESOLUTION))
        found = problem.solve(level, guess)
        if found is None:
            high = level
        else:
            low, guess = level, found
        level = (low + high) / 2
    return low


class _Problem:
    """Multiple shooting in scaled units. It minimises the largest excess over the objectives' bounds.

    The unknowns are (x, u) at each knot, and last that excess.
    """

    def __init__(self, task: Task, objectives: list[Objective], case: np.ndarray) -> None:
        plant, n = task.plant, task.plant.n_states
        self._task, self._objectives, self._case = task, objectives, case
        steps = round(task.time_to_see(_DEADLINES, _LEAST_STEPS, objectives) / plant.dt)
        self._hold = math.ceil(steps / _MOST_KNOTS)
        self._knots, self._period = math.ceil(steps / self._hold), self._hold * plant.dt
        self._rest, self._scale = self._rest_of(case), np.concatenate([task.scaling.x, task.scaling.u])
        self._start = (case[:n] - self._rest[:n]) / task.scaling.x

        path, excess = ca.MX.sym("path", len(self._scale), self._knots + 1), ca.MX.sym("excess")
        advance, overrun = self._between_knots()
        gaps = ca.vec(advance.map(self._knots)(path[:, :-1]) - path[:n, 1:])
        overruns = ca.vec(overrun.map(self._knots)(path[:, :-1]))
        rows = [self._row(objective, path) for objective in objectives]
        self._n_gaps, self._n_overruns, self._sizes = gaps.numel(), overruns.numel(), [row.numel() for row in rows]
        problem = {
            "x": ca.vertcat(ca.vec(path), excess),
            "f": excess + _SMALLNESS * ca.sumsqr(path) / self._knots,
            "g": ca.vertcat(gaps, *(row - excess for row in rows), overruns - excess),
        }
        options = {"ipopt": _IPOPT, "print_time": False, "show_eval_warnings": False}
        self._solver = ca.nlpsol("limit", "ipopt", problem, options)
        limits = (np.hstack([plant.state_limits, plant.input_limits]) - self._rest) / self._scale
        bounds = np.repeat(limits[:, None], self._knots + 1, axis=1)
        bounds[:, 0, :n] = self._start
        self._bounds = {"lbx": np.append(bounds[0], _ENOUGH), "ubx": np.append(bounds[1], np.inf)}

    def _rest_of(self, case: np.ndarray) -> np.ndarray:
        point = points_at(self._task, case[None, self._task.plant.n_states :])
        return np.concatenate([point.x[0], point.u[0]])

    def solve(self, level: float, guess: np.ndarray) -> np.ndarray | None:
        """A trajectory that satisfies every objective to `level`, if one is found."""
        pairs = zip(self._objectives, self._sizes, strict=True)
        ceilings = np.concatenate([*(self._ceiling(*pair, level) for pair in pairs), np.zeros(self._n_overruns)])
        no_gap = np.zeros(self._n_gaps)
        lower, upper = np.append(no_gap, np.full(len(ceilings), -np.inf)), np.append(no_gap, ceilings)
        result = self._solver(x0=guess, lbg=lower, ubg=upper, **self._bounds)
        found, values = result["x"].full().ravel(), result["g"].full().ravel()
        gaps, rows = values[: self._n_gaps], values[self._n_gaps :] + found[-1]
        met = np.abs(gaps).max() < _GAP_TOLERANCE and (rows - ceilings).max() < _EXCESS_TOLERANCE
        return found if met else None

    def straight_guess(self) -> np.ndarray:
        """A straight line to the target over the first half of the time."""
        first = np.append(self._start, np.zeros(self._task.plant.n_inputs))
        return np.append(np.outer(np.linspace(1, -1, self._knots + 1).clip(0), first), 1.0)

    def guess_from(self, controller: Controller) -> np.ndarray:
        run = response(self._task, controller, self._case, (self._knots + 1) * self._hold)
        path = (run.points()[:: self._hold, : len(self._rest)] - self._rest) / self._scale
        return np.append(np.clip(np.nan_to_num(path), -_WILDEST_GUESS, _WILDEST_GUESS), 1.0)

    def _between_knots(self) -> tuple[ca.Function, ca.Function]:
        """From a knot: the next one's state, and how far the peaks on the way lie beyond the limits.

        The knots keep the limits as bounds. The peaks count only where each knot is one sample.
        """
        task, plant, n = self._task, self._task.plant, self._task.plant.n_states
        sampled = plant.sampled(list(task.uncertain), peaks=True)
        step, constants = sampled.advance.differentiable, sampled.constants(self._case[n:])
        point = ca.SX.sym("point", len(self._scale))
        signals = point * self._scale + self._rest
        x, u = signals[:n], signals[n:]
        for _ in range(self._hold):
            x, lowest, highest = ca.vertsplit(step(ca.vertcat(x, u, constants)), n)
        least, most = plant.state_limits
        beyond = ca.vertcat(least - lowest, highest - most) / np.tile(task.scaling.x, 2)
        watched = np.isfinite(plant.state_limits.ravel()) & (self._hold == 1 and len(plant.grid) > 1)
        advance = ca.Function("advance", [point], [(x - self._rest[:n]) / task.scaling.x])
        return advance, ca.Function("overrun", [point], [beyond[np.flatnonzero(watched).tolist(), :]])

    def _row(self, objective: Objective, path: ca.MX) -> ca.MX:
        """What must stay below the objective's ceiling, in units of its band or its `bad`."""
        place = self._task.plant.signals.index(objective.signal)
        on_a_state = place < len(self._start)
        scaled = path[place, :] if on_a_state else path[place, :-1]
        error = scaled.T * self._scale[place] / (objective.band or objective.bad)
        if objective.kind == "rms":
            return ca.sumsqr(error) * self._hold / self._task.steps  # its root would make the Hessian dense
        if objective.kind == "iae":
            return ca.sum1(ca.sqrt(error**2 + _ROUNDED**2) - _ROUNDED) * self._period
        if objective.kind == "overshoot" and not on_a_state:  # an input picks its own side, so this leaves it free
            return 0 * error
        if objective.kind == "overshoot" and self._start[place] != 0:
            return -np.sign(self._start[place]) * error
        if objective.kind == "rate":  # an input's first move is from rest
            error = ca.diff(error if on_a_state else ca.vertcat(0, error)) / self._period
        elif objective.kind == "offset":
            error = ca.sum1(error[-max(error.numel() // 10, 1) :]) / max(error.numel() // 10, 1)
        elif objective.kind not in ("settle", "overshoot", "peak"):
            raise NotImplementedError(f"the objective kind {objective.kind} has no constraint here")
        return ca.vertcat(error, -error)

    def _ceiling(self, objective: Objective, size: int, level: float) -> np.ndarray:
        allowed = objective.bad - level * (objective.bad - objective.good)
        if objective.settles:  # both sides of the band hold from the deadline on, and at the last knot in any case
            knots = size // 2  # the row holds the errors, and then their negatives
            first_due = min(int(allowed / self._period + 1e-9), knots - 1)
            return np.tile(np.where(np.arange(knots) >= first_due, 1.0, np.inf), 2)
        share = allowed / objective.bad
        return np.full(size, share**2 if objective.kind == "rms" else share)
