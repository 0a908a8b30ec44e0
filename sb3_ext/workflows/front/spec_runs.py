"""The tunings of PID and LQR that make up the front of a spec. The tuner is a max-min learner too."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.objectives import Objective, ramp
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from gym_lyapunov.tasks import Task
from sb3_ext.workflows.front.search import RUNS_PER_ROUND, Gap, Point, Run

_TUNERS = {"pid": tune_pid, "lqr": tune_lqr}
# Of a gap's corner under the moved levels. At 0, the tuner's score would have no slope there.
_CORNER_SATISFACTION = 0.3
_CONSTRAINT_WIDTH = 0.1  # of an objective's own range: the ramp of one that is only held
_LEAST_WIDTH = 0.01  # likewise, of one that is moved


class Tuning(NamedTuple):
    """A tuned controller.

    Attributes:
        kind: "pid" or "lqr".
        controller: The controller.
        measures: Its worst measure for each of the spec's objectives.
    """

    kind: str
    controller: Controller
    measures: dict[str, float]


class SpecLearner:
    """Tunes controllers to a spec whose `good` and `bad` are moved. A return is a satisfaction that is not clipped.

    Args:
        task: The task.
        objectives: The names of those to trade against each other. None means all.
        seed: For the tuner and the cases.

    Raises:
        InputError: If a name is unknown.
    """

    def __init__(self, task: Task, objectives: Sequence[str] | None, seed: int) -> None:
        self.objectives = list(dict.fromkeys(task.objectives if objectives is None else objectives))
        require_known("objective", self.objectives, task.objectives)
        self._task = task
        self._seed = seed
        self._held: dict[str, Objective] | None = None

    def first_runs(self) -> list[Run[Tuning]]:
        """A tuning of each kind to the spec as it stands."""
        return [partial(_run, self._task, kind, {}, self.objectives, {}, self._seed) for kind in _TUNERS]

    def runs_into(self, gap: Gap[Tuning], known: Sequence[Point[Tuning]], number: int) -> list[Run[Tuning]]:
        """Tunings whose levels lie about the gap's corner. After the first round, only the nearest point's kind."""
        objectives = self._task.objectives
        if self._held is None:  # the others need be no better than `good`, or than the first tunings have them
            others = [name for name in objectives if name not in self.objectives]
            worst = {name: max(point.solution.measures[name] for point in known) for name in others}
            self._held = {name: _holding(objectives[name], max(objectives[name].good, worst[name])) for name in others}
        levels = {**objectives, **self._held}
        for name, corner, scale in zip(self.objectives, gap.corner, gap.scale, strict=True):
            levels[name] = _about(objectives[name], corner, scale)
        kinds = list(_TUNERS) if number <= RUNS_PER_ROUND // 2 else [gap.nearest.solution.kind]
        limits = {name: each.bad for name, each in self._held.items()}
        return [partial(_run, self._task, kind, levels, self.objectives, limits, self._seed) for kind in kinds]


def _with_levels(objective: Objective, good: float, bad: float) -> Objective:
    if objective.definition.is_a_fraction:
        bad = min(bad, 1.0)
        good = min(good, (1 - _LEAST_WIDTH) * bad)
    return objective.model_copy(update={"good": float(good), "bad": float(bad)})


def _holding(objective: Objective, limit: float) -> Objective:
    """A steep ramp beyond the limit, which makes the objective a constraint."""
    return _with_levels(objective, limit, limit + _CONSTRAINT_WIDTH * (objective.bad - objective.good))


def _about(objective: Objective, corner: float, scale: float) -> Objective:
    """Levels under which the corner has the same satisfaction in every objective, and `good` is a range beyond it."""
    width = objective.bad - objective.good
    at_corner = objective.bad - corner * width
    good = at_corner - scale * width
    if not objective.definition.is_of_the_signal:
        good = max(good, 0.0)
    beyond = max(at_corner - good, _LEAST_WIDTH * width)
    return _with_levels(objective, good, good + beyond / (1 - _CORNER_SATISFACTION))


def _run(
    task: Task,
    kind: str,
    levels: Mapping[str, Objective],
    traded: Sequence[str],
    limits: Mapping[str, float],
    seed: int,
) -> list[Point[Tuning]]:
    """Tune once. Gives the controller if it keeps the limits, has its margins, and holds the other objectives."""
    with threadpool_limits(1, user_api="blas"):
        try:
            controller = _TUNERS[kind](task.changed(objectives=levels) if levels else task, seed).controller
        except UnsuitedError:
            return []
        measures = confirmed_score(task, controller, seed).score.measures
        holds = all(measures[name] <= limit for name, limit in limits.items())
        if not (holds and np.isfinite(list(measures.values())).all() and check_margins(task, controller, seed).met):
            return []
    returns = [ramp(measures[name], task.objectives[name].good, task.objectives[name].bad) for name in traded]
    return [Point(np.array(returns), Tuning(kind, controller, measures))]


def no_controller() -> InputError:
    """The error for a spec on which the first tunings found nothing."""
    return InputError(
        "neither a tuned PID nor a tuned LQR keeps the limits, settles and has its margins, so there is no front. "
        "Run design, whose verdict says what to relax."
    )
