"""Scoring controllers on a task: one for the report, or a whole population for tuning."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gym_lyapunov.analysis.cases import Cases, final_cases
from gym_lyapunov.analysis.corners import run_with_worst_corners
from gym_lyapunov.analysis.simulation import simulate_case
from gym_lyapunov.analysis.trials import Outcomes, Trials
from gym_lyapunov.controllers import Controller
from gym_lyapunov.rewards.objectives import ramp
from gym_lyapunov.symbolic import HUGE
from gym_lyapunov.tasks import Task

_DIGITS = 12  # enough to be exact, and few enough that 7 samples of 0.05 s read 0.35


def counted(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Which runs count for which objective: its own starts, and any passed limit from starts that no objective owns."""
    judged = task.judged[cases.box]
    return np.asarray(judged | (~judged.any(axis=1) & (outcomes.survived < 1))[..., None])


def satisfactions(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Each candidate's satisfaction of each objective: its worst over the cases."""
    worst = np.where(counted(task, cases, outcomes), outcomes.measures, 0.0).max(axis=1)
    return task.scorecard.satisfaction(worst.T).T


def merit(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """The max-min score of each candidate, extended so that a search has a slope to follow everywhere.

    Below 0 the ramp goes on, and a settling time counts how narrowly its last sample missed the band. Above 1, a
    margin of up to 0.2 counts. Small terms then prefer the other objectives, less effort and a nearer finish.
    """
    hard, soft = satisfactions(task, cases, outcomes), []
    for i, objective in enumerate(task.objectives.values()):
        total, note = outcomes.tally[..., 2 * i], outcomes.tally[..., 2 * i + 1]
        measure = objective.so_far(total, task.steps, task.plant.dt)
        if objective.band is not None:
            missed = np.maximum(note / objective.band, 1.0)
            never = np.isinf(outcomes.measures[..., i])
            measure = np.where(never, measure * (1 + np.log(missed)), measure - task.plant.dt / missed)
        worst = ramp(np.where(task.judged[cases.box, i], measure, 0.0).max(axis=1), objective.good, objective.bad)
        soft.append(np.where(worst < 0, -np.log1p(np.abs(worst)), np.minimum(worst, 1.2)))
    left = np.linalg.norm((outcomes.final - task.rest.x) / task.scaling.x, axis=-1).max(axis=1)
    value = hard.min(axis=1) + 0.5 * np.min(soft, axis=0) + 0.02 * np.mean(soft, axis=0)
    value -= 0.02 * outcomes.effort.mean(axis=1) + 0.004 * np.log10(left + 1e-5)
    crashed = (outcomes.survived < 1).mean(axis=1)
    return np.asarray(
        np.where(crashed > 0, -10 - crashed + outcomes.survived.mean(axis=1), np.nan_to_num(value, nan=-9.0))
    )


@dataclass(frozen=True)
class Breach:
    """The first state that exceeds a limit in a run, and how far it goes before it is back within the limit.

    `reaches` is None where the dynamics give NaN or the state runs away.
    """

    state: str
    limit: float | None
    reaches: float | None
    time: float
    case: list[float]


@dataclass(frozen=True, eq=False)
class Score:
    """One controller on one task. `measures` and `hardest` give each objective's worst value and its case."""

    satisfaction: dict[str, float]
    measures: dict[str, float]
    hardest: dict[str, list[float]]
    closest: list[float]  # the case that comes closest to a limit, or goes furthest beyond one
    breach: Breach | None
    n_cases: int

    @property
    def within_limits(self) -> bool:
        return self.breach is None

    @property
    def min_satisfaction(self) -> float:
        return min(self.satisfaction.values())

    @property
    def hardest_cases(self) -> np.ndarray:
        return np.unique([*self.hardest.values(), self.closest], axis=0)

    def record(self) -> dict[str, Any]:
        """As JSON data. A measure is null where the signal never settled or a limit was exceeded."""
        return {
            "satisfaction": self.satisfaction,
            "measures": _nullable(self.measures),
            "hardest": self.hardest,
            "within_limits": self.within_limits,
            "breach": None if self.breach is None else asdict(self.breach),
            "n_cases": self.n_cases,
            "min_satisfaction": self.min_satisfaction,
        }


def score(task: Task, controller: Controller, cases: Cases | None = None) -> Score:
    """A controller's worst over `cases`, by default the corners of the task's ranges and 256 points inside."""
    controller.require_one_law(task.plant)
    trials = Trials(task, lambda _: controller)
    cases, outcomes = run_with_worst_corners(trials, final_cases(task) if cases is None else cases, exhaustive=True)
    measures = np.where(counted(task, cases, outcomes), outcomes.measures, -1.0)[0]
    least, most = np.clip(task.plant.state_limits, -HUGE, HUGE)
    excess = (np.maximum(least - outcomes.lowest[0], outcomes.highest[0] - most) / task.scaling.x).max(axis=1)
    crashed = outcomes.survived[0] < 1
    closest = np.lexsort([excess, crashed])[-1]
    hardest = np.where(np.isinf(measures[closest]), closest, measures.argmax(axis=0))
    return Score(
        satisfaction=_named(task, satisfactions(task, cases, outcomes)[0].round(_DIGITS)),
        measures=_named(task, measures.max(axis=0)),
        hardest=dict(zip(task.objectives, cases.values[hardest].tolist(), strict=True)),
        closest=cases.values[closest].tolist(),
        breach=_breach(task, controller, cases.values[closest]) if crashed[closest] else None,
        n_cases=len(cases.values),
    )


def measures_from(task: Task, controller: Controller, cases: np.ndarray) -> list[dict[str, Any]]:
    """For each case on its own, every objective's measure and whether the limits were kept, as JSON data."""
    outcomes = Trials(task, lambda _: controller).run(cases)
    return [
        {"measures": _nullable(_named(task, row)), "within_limits": bool(share == 1)}
        for row, share in zip(outcomes.measures[0], outcomes.survived[0], strict=True)
    ]


@np.errstate(all="ignore")
def _breach(task: Task, controller: Controller, case: np.ndarray) -> Breach:
    plant, horizon = task.plant, task.scored_steps * task.plant.dt
    while (run := simulate_case(task, controller, case, horizon)).within_limits:  # it does so beyond the horizon
        horizon *= 2
    first = int(run.inside.argmin()) - 1
    points = run.points(case[plant.n_states :])[first:]
    ends, low, high = np.split(plant.sampled(list(task.uncertain), peaks=True).step(points), 3, axis=1)
    least, most = np.clip(plant.state_limits, -HUGE, HUGE)
    excess = np.where(np.isnan(ends), np.nan, np.maximum(least - low, high - most) / task.scaling.x)
    place = int(np.nan_to_num(excess[0], nan=0.0).argmax())
    name, time = list(plant.states)[place], _significant((first + 1) * plant.dt)
    if not excess[0, place] > 0:
        return Breach(name, None, None, time, case.tolist())
    side = int(high[0, place] > most[place])
    values = (high if side else -low)[:, place]
    beyond = np.logical_and.accumulate(values > (most if side else -least)[place])
    furthest = values[beyond].max() * (1 if side else -1)
    limit = plant.state_limits[side, place]
    return Breach(
        state=name,
        limit=float(limit) if np.isfinite(limit) else None,
        reaches=_significant(furthest) if abs(furthest) < HUGE else None,
        time=time,
        case=case.tolist(),
    )


def _significant(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _named(task: Task, values: np.ndarray) -> dict[str, float]:
    return dict(zip(task.objectives, map(_significant, values), strict=True))


def _nullable(measures: dict[str, float]) -> dict[str, float | None]:
    return {name: value if np.isfinite(value) else None for name, value in measures.items()}
