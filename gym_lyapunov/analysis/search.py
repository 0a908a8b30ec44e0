"""The one objective that every controller is tuned to."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gym_lyapunov.analysis.cases import Cases, checking_cases, tuning_cases
from gym_lyapunov.analysis.corners import run_with_worst_corners
from gym_lyapunov.analysis.scoring import counted, merit, satisfactions
from gym_lyapunov.analysis.trials import Outcomes, Trials
from gym_lyapunov.controllers import Controller
from gym_lyapunov.tasks import Task

UNSTABLE = -20.0
_FINALISTS, _MOST_ADOPTED = 8, 24
_LONGEST_SEARCHED = 4  # times the working steps


def with_margin(task: Task) -> Task:
    """The task with its bands 3% and its limits 1% narrower where it has ranges.

    An optimum lies on the edge of some band or limit. The margin keeps the cases between the tuned ones inside.
    Without ranges it covers only rounding or, where the plant is a differential equation, the integrator's error.
    """
    nearly = 0.9999 if task.plant.method != "rk4" else 0.997
    ranged = (task.boxes[:, 0] != task.boxes[:, 1]).any(axis=1)
    objectives = {
        name: item.model_copy(update={"band": item.band * (0.97 if spread else nearly)}) if item.band else item
        for (name, item), spread in zip(task.objectives.items(), ranged @ task.judged, strict=True)
    }
    low, high = task.rest.x + (task.plant.state_limits - task.rest.x) * (0.99 if ranged.any() else nearly)
    starts = task.boxes[..., : task.plant.n_states]
    limits = np.c_[np.minimum(low, starts.min(axis=(0, 1))), np.maximum(high, starts.max(axis=(0, 1)))]
    plant = replace(task.plant, states=dict(zip(task.plant.states, limits.tolist(), strict=True)))
    return task.with_plant(plant, objectives)


class Search:
    """The merit of a family of controllers `build(knobs)`. One that is unstable at rest ranks below all others."""

    def __init__(self, task: Task, seed: int, build: Callable[[Any], Controller], n_knobs: int) -> None:
        self.task, self.cases, self._checks = with_margin(task), tuning_cases(task, seed), checking_cases(task, seed)
        self.trials = Trials(self.task, build, n_knobs)
        self._steps = task.working_steps
        self._most_cases = len(self.cases.values) + _MOST_ADOPTED

    def affordable(self, budget: float, low: int, high: int) -> int:
        """How many candidates fit in `budget` instructions. Counting work, not time, keeps runs repeatable."""
        each = self.trials.instructions * self.task.working_steps * len(self.cases.values)
        return int(np.clip(budget / each, low, high))

    def evaluate(
        self, knobs: np.ndarray, cases: Cases | None = None, in_full: bool = False
    ) -> tuple[np.ndarray, Outcomes | None]:
        """Each candidate's merit, and the runs of the stable ones. `in_full` runs them for as long as a score does."""
        cases, radii, outcomes = cases or self.cases, self.trials.radii(knobs), None
        values, stable = UNSTABLE - np.log(np.maximum(radii, 1.0)), radii < 1 - 1e-9
        if stable.any():
            with np.errstate(all="ignore"):
                outcomes = self.trials.run(cases.values, knobs[stable], None if in_full else self._steps)
                values[stable] = merit(self.task, cases, outcomes)
        return values, outcomes

    def __call__(self, knobs: np.ndarray) -> np.ndarray:
        return self.evaluate(knobs)[0]

    def harden(self, knobs: np.ndarray) -> None:
        """Close the gaps that this candidate exploits: in the length of the runs, and in the cases."""
        brief = self.evaluate(knobs[None])[1]
        if brief is None:
            return
        if self._steps < _LONGEST_SEARCHED * self.task.working_steps:
            whole = self.trials.run(self.cases.values, knobs[None])
            settles = np.array([item.kind == "settle" for item in self.task.objectives.values()])
            degrees = [satisfactions(self.task, self.cases, runs)[0, settles] for runs in (brief, whole)]
            if (degrees[1] < degrees[0]).any():  # it leaves a band or a limit after the search has stopped looking
                self._steps *= 2
        if (known := len(self.cases.values)) < self._most_cases:
            cases, outcomes = run_with_worst_corners(
                self.trials, self.cases.joined(self._checks), knobs[None], self._steps
            )
            measures = np.where(counted(self.task, cases, outcomes), outcomes.measures, 0.0)[0]
            worst = np.unique(measures.argmax(axis=0))  # a tie goes to the known case, which comes first
            self.cases = self.cases.joined(cases.rows(worst[worst >= known]))

    def best(self, knobs: np.ndarray) -> tuple[int, float]:
        """The index and merit of the best candidate. The finalists run every checking case in full."""
        finalists = np.union1d([0], np.argsort(-self(knobs), kind="stable")[:_FINALISTS])
        values = self.evaluate(knobs[finalists], self.cases.joined(self._checks), in_full=True)[0]
        return int(finalists[values.argmax()]), float(values.max())
