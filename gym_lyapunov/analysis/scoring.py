"""Scoring controllers on a task: one for the report, or a whole population for tuning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_lyapunov.analysis.cases import Cases, final_cases
from gym_lyapunov.analysis.simulation import Disturbance, repeat
from gym_lyapunov.controllers import Controller
from gym_lyapunov.rewards.objectives import ramp
from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.tasks import Task


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What happened in each run. Every array starts with the axes (candidate, case)."""

    measures: np.ndarray  # by objective; infinite for a run that passed a limit
    tally: np.ndarray  # the scorecard's memory
    survived: np.ndarray  # the share of the steps before a limit was passed
    effort: np.ndarray  # the mean over time of a cost on the scaled errors and inputs
    final: np.ndarray  # the last state

    def regrouped(self, groups: int) -> "Outcomes":
        """One candidate's runs, cut into equal groups that take the place of candidates."""
        return Outcomes(*(part.reshape(groups, -1, *part.shape[2:]) for part in vars(self).values()))


class Trials:
    """A task's closed loop, traced once for a family of controllers `build(knobs)`.

    `varied` names the parameters whose values end each case; by default they are the uncertain ones.
    """

    def __init__(
        self,
        task: Task,
        build: Callable[[Any], Controller],
        n_knobs: int = 0,
        disturbance: Disturbance = Disturbance(),  # noqa: B008
        varied: Sequence[str] | None = None,
    ) -> None:
        self.task, self._build, self._n_knobs, self._disturbance = task, build, n_knobs, disturbance
        self._physics = task.step if varied is None else task.plant.varying(varied)
        n, self._n_varied = task.plant.n_states, len(task.uncertain if varied is None else varied)
        self._open = trace(self._opening, n, self._n_varied, n_knobs)
        self._n_memory = self._open.n_out - self._open.n_in - 2 * len(task.objectives) - 2
        self._step = trace(self._sample, n, self._n_memory, 2 * len(task.objectives), 1, 1, self._n_varied, n_knobs)

    @property
    def instructions(self) -> int:
        """The cost of one step of one run."""
        return len(self._step.tape.code)

    def _opening(self, x: Any, params: Any, knobs: Any) -> Any:
        memory = self._disturbance.initial(self._build(knobs), x)
        return x, memory, self.task.scorecard.open(x), 0.0, 0.0, params, knobs

    def _sample(self, x: Any, memory: Any, tally: Any, step: Any, effort: Any, params: Any, knobs: Any) -> Any:
        """One step. A run that passes a limit stops there, and so does its count of steps."""
        task = self.task
        u, arriving, memory = self._disturbance.loop(task.plant, self._build(knobs), x, memory)
        following = np.where(task.plant.inside(x), self._physics(x, arriving, params), x)
        size = np.sum(((x - task.rest.x) / task.scaling.x) ** 2) + np.sum(((u - task.rest.u) / task.scaling.u) ** 2)
        tally = task.scorecard.update(tally, step[0], u, following)
        return following, memory, tally, step + task.plant.inside(following), effort + size / (0.25 + np.sqrt(size))

    def run(self, cases: np.ndarray, knobs: np.ndarray | None = None, steps: int | None = None) -> Outcomes:
        """Run every candidate, a row of `knobs`, from every case."""
        task, steps = self.task, steps or self.task.steps
        knobs = np.zeros((1, 0)) if knobs is None else knobs
        points = self._open(np.tile(cases, (len(knobs), 1)), np.repeat(knobs, len(cases), axis=0))
        ends = repeat(self._step, points, steps)[0].reshape(len(knobs), len(cases), -1)
        sizes = np.cumsum([task.plant.n_states, self._n_memory, 2 * len(task.objectives), 1, 1])
        final, _, tally, count, effort, _ = np.split(ends, sizes, axis=-1)
        measures = np.moveaxis(task.scorecard.measures(np.moveaxis(tally, -1, 0), steps), 0, -1)
        return Outcomes(
            np.where(count < steps, np.inf, measures), tally, count[..., 0] / steps, effort[..., 0] / steps, final
        )

    @cached_property
    def _loop(self) -> Traced:
        n = self.task.plant.n_states

        def loop(x: Any, memory: Any, knobs: Any) -> Any:
            u, memory = self._build(knobs).law(x, memory)
            return self.task.step(x, u, self.task.nominal), memory

        return trace(loop, n, self._n_memory, self._n_knobs)

    def radii(self, knobs: np.ndarray) -> np.ndarray:
        """The spectral radius of each candidate's nominal loop, linearised at rest. Below 1 is stable."""
        size = self.task.plant.n_states + self._n_memory
        rest = self._open(np.tile(np.r_[self.task.rest.x, self.task.nominal], (len(knobs), 1)), knobs)[:, :size]
        scale = np.r_[self.task.scaling.x, np.ones(self._n_memory)]
        jacobians = self._loop.jacobian(rest, knobs, columns=size) * scale / scale[:, None]
        return np.asarray(np.abs(np.linalg.eigvals(np.nan_to_num(jacobians, nan=1e9))).max(axis=-1))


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


@dataclass(frozen=True, eq=False)
class Score:
    """One controller on one task. `measures` and `hardest` give each objective's worst value and its case."""

    satisfaction: dict[str, float]
    measures: dict[str, float]
    hardest: dict[str, list[float]]
    within_limits: bool
    n_cases: int

    @property
    def min_satisfaction(self) -> float:
        return min(self.satisfaction.values())

    def record(self) -> dict[str, Any]:
        """As JSON data. A measure is null where the signal never settled or a limit was passed."""
        return {**vars(self), "min_satisfaction": self.min_satisfaction, "measures": _nullable(self.measures)}


def score(task: Task, controller: Controller, cases: Cases | None = None) -> Score:
    """A controller's worst over `cases`, by default the corners of the task's ranges and 256 points inside."""
    controller.require_fit(task.plant)
    cases = final_cases(task) if cases is None else cases
    outcomes = Trials(task, lambda _: controller).run(cases.values)
    measures = np.where(counted(task, cases, outcomes), outcomes.measures, -1.0)[0]

    def named(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(task.objectives, values.tolist(), strict=True))

    return Score(
        satisfaction=named(satisfactions(task, cases, outcomes)[0].round(12)),
        measures=named(measures.max(axis=0).round(12)),
        hardest=named(cases.values[measures.argmax(axis=0)]),
        within_limits=bool((outcomes.survived == 1).all()),
        n_cases=len(cases.values),
    )


def measures_from(task: Task, controller: Controller, cases: np.ndarray) -> list[dict[str, Any]]:
    """For each case on its own, every objective's measure and whether the limits were kept, as JSON data."""
    outcomes = Trials(task, lambda _: controller).run(cases)
    return [
        {
            "measures": _nullable(dict(zip(task.objectives, row.round(12).tolist(), strict=True))),
            "within_limits": bool(share == 1),
        }
        for row, share in zip(outcomes.measures[0], outcomes.survived[0], strict=True)
    ]


def _nullable(measures: dict[str, float]) -> dict[str, float | None]:
    return {name: value if np.isfinite(value) else None for name, value in measures.items()}
