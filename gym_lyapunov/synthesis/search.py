"""The merit of a family of controllers, on cases that grow as the search finds ways around them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.cases import Cases, checking_cases, tuning_cases
from gym_lyapunov.analysis.corners import run_with_worst_corners
from gym_lyapunov.analysis.program import Family
from gym_lyapunov.analysis.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring import counted_measures, satisfactions
from gym_lyapunov.synthesis.merit import merit, unstable_merit
from gym_lyapunov.tasks import Task

# An optimum lies on the edge of some band or limit, so the search aims at these shares of them.
_BAND_SHARE, _LIMIT_SHARE = 0.97, 0.99  # with ranges: room for the cases between the tuned ones
_INTEGRATED_SHARE = 0.997  # without: room for the integrator's error
_EXACT_SHARE = 0.9999  # or, where the model is the plant by definition, for rounding

_STABLE = 1 - 1e-9
_FINALISTS = 8
_MOST_COUNTEREXAMPLES = 24
_LONGEST_SEARCHED = 4  # times the working steps


class Evaluation(NamedTuple):
    merits: np.ndarray
    outcomes: Outcomes | None  # of the candidates that are stable at rest, if there are any


class Choice(NamedTuple):
    row: int
    merit: float


def tightened(task: Task) -> Task:
    """The task with slightly narrower bands and limits. The limits still hold every start."""
    box_has_ranges = (task.boxes[:, 0] != task.boxes[:, 1]).any(axis=1)
    objective_has_ranges = box_has_ranges @ task.judged
    share_without_ranges = _INTEGRATED_SHARE if task.plant.method == "rk4" else _EXACT_SHARE

    objectives = dict(task.objectives)
    for (name, objective), has_ranges in zip(task.objectives.items(), objective_has_ranges, strict=True):
        if objective.band is not None:
            share = _BAND_SHARE if has_ranges else share_without_ranges
            objectives[name] = objective.model_copy(update={"band": objective.band * share})

    share = _LIMIT_SHARE if box_has_ranges.any() else share_without_ranges
    low, high = task.rest.x + (task.plant.state_limits - task.rest.x) * share
    low, high = np.minimum(low, task.starts.min(axis=(0, 1))), np.maximum(high, task.starts.max(axis=(0, 1)))
    limits = dict(zip(task.plant.states, np.column_stack([low, high]).tolist(), strict=True))
    return task.with_plant(replace(task.plant, states=limits), objectives)


class Search:
    """Rates rows of `parameters`, each of which stands for the controller `family(parameters)`."""

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int) -> None:
        self.task = tightened(task)
        self.cases, self._checks = tuning_cases(task, seed), checking_cases(task, seed)
        self.steps = task.working_steps
        self._scorer = Scorer(self.task, family, n_parameters)
        self._most_cases = len(self.cases.values) + _MOST_COUNTEREXAMPLES

    def affordable(self, budget: float, low: int, high: int) -> int:
        """How many candidates fit in `budget` instructions. Counting work, not time, keeps runs repeatable."""
        each = self._scorer.instructions * self.task.working_steps * len(self.cases.values)
        return int(np.clip(budget / each, low, high))

    def merits(self, parameters: np.ndarray) -> np.ndarray:
        return self.evaluate(parameters).merits

    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """On the search's own cases, for its own length of run."""
        return self._evaluate(parameters, self.cases, self.steps)

    def add_counterexamples(self, parameters: np.ndarray) -> None:
        """Close the gaps that one candidate exploits: in the length of the runs, and in the cases."""
        brief = self.evaluate(parameters[None]).outcomes
        if brief is None:
            return
        if self.steps < _LONGEST_SEARCHED * self.task.working_steps and self._fails_later(parameters, brief):
            self.steps *= 2
        known = len(self.cases.values)
        if known < self._most_cases:
            everything = self.cases.joined(self._checks)
            cases, outcomes = run_with_worst_corners(self._scorer, everything, parameters[None], self.steps)
            measures = counted_measures(self.task, cases, outcomes)[0]
            worst = np.unique(measures.argmax(axis=0))  # a tie goes to the known case, which comes first
            self.cases = self.cases.joined(cases.rows(worst[worst >= known]))

    def best(self, parameters: np.ndarray) -> Choice:
        """The best few, and the first, run every checking case for as long as a score does."""
        finalists = np.union1d([0], np.argsort(-self.merits(parameters), kind="stable")[:_FINALISTS])
        merits = self._evaluate(parameters[finalists], self.cases.joined(self._checks), None).merits
        return Choice(int(finalists[merits.argmax()]), float(merits.max()))

    def _evaluate(self, parameters: np.ndarray, cases: Cases, steps: int | None) -> Evaluation:
        radii = self._scorer.radii(parameters)
        merits, stable = unstable_merit(radii), radii < _STABLE
        if not stable.any():
            return Evaluation(merits, None)
        with np.errstate(all="ignore"):
            outcomes = self._scorer.run(cases.values, parameters[stable], steps)
            merits[stable] = merit(self.task, cases, outcomes)
        return Evaluation(merits, outcomes)

    def _fails_later(self, parameters: np.ndarray, brief: Outcomes) -> bool:
        """Whether it leaves a band or a limit after the search has stopped looking."""
        whole = self._scorer.run(self.cases.values, parameters[None])
        falls = satisfactions(self.task, self.cases, whole)[0] < satisfactions(self.task, self.cases, brief)[0]
        return bool(falls[self.task.scorecard.settles].any())
