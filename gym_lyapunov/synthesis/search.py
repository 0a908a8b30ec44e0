"""The merit of a family of controllers, on cases that grow as the search finds ways around them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.breach import excess
from gym_lyapunov.analysis.cases import Cases, checking_cases, trial_cases, tuning_cases
from gym_lyapunov.analysis.corners import run_with_worst_corners
from gym_lyapunov.analysis.margins import STABLE
from gym_lyapunov.analysis.operating import Family
from gym_lyapunov.analysis.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring import counted_measures, satisfactions
from gym_lyapunov.analysis.stress import Stressed, banded
from gym_lyapunov.synthesis.gauge import Gauge
from gym_lyapunov.synthesis.merit import UNDEFINED, failing, merit, unstable_merit, with_decay, with_margins
from gym_lyapunov.tasks import Task

# An optimum lies on the edge of some band or limit, so the search aims at these shares of them.
_BAND_SHARE, _LIMIT_SHARE = 0.97, 0.98  # with ranges: room for the cases between the tuned ones
_MANY_RANGES, _SPARSE_BAND_SHARE = 3, 0.9  # with so many, the tuned cases lie far apart
_INTEGRATED_SHARE = 0.997  # without: room for the integrator's error
_EXACT_SHARE = 0.9999  # or, where the model is the plant by definition, for rounding

# It may also lie on a cliff, as where a slew limit sets off a swing, and then a rare case falls. So with ranges, a
# candidate that stands a larger input error than is asked for is worth this much more merit.
_LARGER_ERROR, _CLIFF_COST = 1.3, 0.1

_FEWEST_FINALISTS, _MOST_FINALISTS = 2, 8
_FEWEST_CASES = 2  # of each box
_CASES_WORK, _CHECKS_WORK, _FINALISTS_WORK = 1e8, 5e9, 2e10  # instructions; a vast spec gets fewer of each
_RARE_WORK, _MOST_INSIDE, _MOST_RARE = 1e10, 4096, 8  # instructions; points in each box; and failures to adopt
_NO_FLAW = 0.01  # in merit
_MOST_COUNTEREXAMPLES = 24
_LONGEST_SEARCHED = 4  # times the working steps


class Evaluation(NamedTuple):
    merits: np.ndarray
    outcomes: Outcomes | None  # of the candidates that are stable at rest, if there are any


class Choice(NamedTuple):
    row: int
    merit: float
    score: float  # on the checking cases


def tightened(task: Task) -> Task:
    """The task with slightly narrower bands and limits. The limits still hold every start."""
    n_ranges = np.delete(task.boxes[:, 0] != task.boxes[:, 1], task.agenda.layout.places("noise"), axis=1).sum(axis=1)
    box_has_ranges = (n_ranges > 0) | task.agenda.noisy
    shares = np.select([n_ranges >= _MANY_RANGES, box_has_ranges], [_SPARSE_BAND_SHARE, _BAND_SHARE], 1.0)
    share_without_ranges = _INTEGRATED_SHARE if task.plant.method == "rk4" else _EXACT_SHARE

    objectives = dict(task.objectives)
    for (name, objective), judged in zip(task.objectives.items(), task.judged.T, strict=True):
        if objective.band is not None:
            share = shares[judged].min(initial=share_without_ranges)
            objectives[name] = objective.model_copy(update={"band": objective.band * share})

    share = _LIMIT_SHARE if box_has_ranges.any() else share_without_ranges
    low, high = task.rest.x + (task.plant.state_limits - task.rest.x) * share
    low, high = np.minimum(low, task.starts.min(axis=(0, 1))), np.maximum(high, task.starts.max(axis=(0, 1)))
    limits = dict(zip(task.plant.states, np.column_stack([low, high]).tolist(), strict=True))
    return task.with_plant(replace(task.plant, states=limits), objectives)


def _thinned(cases: Cases, most: float) -> Cases:
    """Up to so many of each box. The corners come first."""
    places = np.arange(len(cases.box)) - np.searchsorted(cases.box, cases.box)
    return cases.rows(np.flatnonzero(places < max(most, _FEWEST_CASES)))


class Search:
    """Rates rows of `parameters`, each of which stands for the controller `family(parameters)`.

    Attributes:
        margins: Those that count in the merit.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int) -> None:
        self.task, self.margins, self.steps = tightened(task), task.asked_margins, task.working_steps
        self._scorer, self._gauge = Scorer(self.task, family, n_parameters), Gauge(task, seed, family, n_parameters)
        self._seed = seed
        self._run_work = self._scorer.instructions * task.working_steps
        self.cases = _thinned(tuning_cases(task, seed), _CASES_WORK / self._run_work / len(task.boxes))
        self._checks = _thinned(checking_cases(task, seed), _CHECKS_WORK / self._run_work / len(task.boxes))
        self._exaggeration = _LARGER_ERROR if (task.boxes[:, 0] != task.boxes[:, 1]).any() else 1.0
        self._stressed = self._under_input_error(_thinned(self.cases, _FEWEST_CASES))
        self._most_cases = len(self.cases.values) + _MOST_COUNTEREXAMPLES

    @property
    def extent(self) -> tuple[int, ...]:
        """Grows with each counterexample."""
        return len(self.cases.box), len(self._stressed.gains), self.steps, self._gauge.n_points

    def affordable(self, budget: float, low: int, high: int) -> int:
        """How many candidates fit in `budget` instructions. Counting work, not time, keeps runs repeatable."""
        return int(np.clip(budget / self._run_work / (len(self.cases.box) + len(self._stressed.gains)), low, high))

    def merits(self, parameters: np.ndarray) -> np.ndarray:
        return self.evaluate(parameters).merits

    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """On the search's own cases, for its own length of run."""
        return self._evaluate(parameters, self.cases, self._stressed, self.steps)

    def add_counterexamples(self, parameters: np.ndarray) -> None:
        """Close the gaps that one candidate exploits: in the operating points, the length of runs, and the cases."""
        self._gauge.add_worst_point(parameters)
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
        if self.margins is not None:
            self._add_stressed_counterexamples(parameters)

    def add_rare_failures(self, parameters: np.ndarray) -> bool:
        """Whether one candidate has any. A slew limit can set off a swing in a sliver that the checking cases miss."""
        if self.margins is None or not self.task.plant.largest_moves.any():
            return False
        inside = np.clip(_RARE_WORK / self._run_work / len(self.task.boxes), _FEWEST_CASES, _MOST_INSIDE)
        trial = self._under_input_error(trial_cases(self.task, self._seed, 2 ** int(np.log2(inside))))
        exceeded = self._run_stressed(parameters[None], trial, self.steps).exceeded[0]
        failures = trial.rows(np.flatnonzero(exceeded)[:_MOST_RARE])
        self._stressed, self._checks = self._stressed.joined(failures), self._checks.joined(failures.cases)
        return bool(exceeded.any())

    def best(self, parameters: np.ndarray) -> Choice:
        """The best few, and the first, run every checking case. The best of those runs for as long as a score does.

        If that shows a flaw, the next has its turn.
        """
        cases = self.cases.joined(self._checks)
        stressed = self._under_input_error(cases)
        affordable = _FINALISTS_WORK / self._run_work / (len(cases.box) + len(stressed.gains))
        count = int(np.clip(affordable, _FEWEST_FINALISTS, _MOST_FINALISTS))
        finalists = np.union1d([0], np.argsort(-self.merits(parameters), kind="stable")[:count]).tolist()
        brief = {
            row: self._evaluate(parameters[[row]], cases, stressed, self.steps, True).merits[0] for row in finalists
        }
        choices = []
        for row in sorted(finalists, key=lambda row: -brief[row]):
            (in_full,), outcomes = self._evaluate(parameters[[row]], cases, stressed, None, True)
            score = 0.0 if outcomes is None else satisfactions(self.task, cases, outcomes).min()
            choices.append(Choice(row, float(in_full), float(score)))
            if in_full > brief[row] - _NO_FLAW:
                break
        return max(choices, key=lambda choice: choice.merit)

    @np.errstate(all="ignore")
    def _evaluate(
        self, parameters: np.ndarray, cases: Cases, stressed: Stressed, steps: int | None, everywhere: bool = False
    ) -> Evaluation:
        radii, too_high = (each.max(axis=1) for each in self._gauge(parameters, everywhere))
        merits, stable = unstable_merit(radii), radii < STABLE
        if not stable.any():
            return Evaluation(merits, None)
        outcomes = self._scorer.run(cases.values, parameters[stable], steps)
        merits[stable] = merit(self.task, cases, outcomes)
        if self.task.uncertain:
            merits[stable] = with_decay(merits[stable], radii[stable], self.task.scored_steps)
        if self.margins is not None:
            exaggeration = 1.0 if everywhere else self._exaggeration
            faulty = self._failing(parameters[stable], stressed.exaggerated(exaggeration), steps)
            near_a_cliff = (faulty > 0) & (merits[stable] > UNDEFINED)
            if exaggeration > 1 and near_a_cliff.any():
                faulty[near_a_cliff] = self._failing(parameters[stable][near_a_cliff], stressed, steps)
                merits[stable] -= _CLIFF_COST * near_a_cliff
            merits[stable] = with_margins(merits[stable], too_high[stable], faulty)
        return Evaluation(merits, outcomes)

    def _under_input_error(self, cases: Cases) -> Stressed:
        if self.margins is None:
            return Stressed(cases.rows(np.arange(0)), np.zeros(0))
        return Stressed.of(cases, *{1 - self.margins.input_error, 1 + self.margins.input_error})

    def _failing(self, parameters: np.ndarray, stressed: Stressed, steps: int | None) -> np.ndarray:
        return failing(self.task, stressed.cases, self._run_stressed(parameters, stressed, steps), steps)

    def _run_stressed(self, parameters: np.ndarray, stressed: Stressed, steps: int | None) -> Outcomes:
        return self._scorer.run(stressed.cases.values, parameters, steps, gains=stressed.gains, to_rest=steps is None)

    def _add_stressed_counterexamples(self, parameters: np.ndarray) -> None:
        """The run that comes nearest to a limit, and the one that settles last."""
        stands_more = not self._failing(parameters[None], self._stressed.exaggerated(self._exaggeration), self.steps)[0]
        if stands_more and self._exaggeration > 1:
            # With saturation, a loop may stand the larger error and yet not the one that is asked for.
            exceeded = self._run_stressed(parameters[None], self._stressed, self.steps).exceeded[0]
            missed = self._stressed.rows(np.flatnonzero(exceeded))
            self._stressed = self._stressed.joined(missed.exaggerated(1 / self._exaggeration))
        checks, known = self._stressed.joined(self._under_input_error(self._checks)), len(self._stressed.gains)
        outcomes = self._run_stressed(
            parameters[None], checks.exaggerated(self._exaggeration if stands_more else 1), self.steps
        )
        nearness = excess(self.task, outcomes.lowest[0], outcomes.highest[0]).max(axis=1)
        slowness = np.where(banded(self.task, checks.cases), outcomes.measures[0], 0.0).max(axis=1)
        worst = np.unique([nearness.argmax(), slowness.argmax()])
        self._stressed = self._stressed.joined(checks.rows(worst[worst >= known]))

    def _fails_later(self, parameters: np.ndarray, brief: Outcomes) -> bool:
        """Whether it leaves a band or a limit after the search has stopped looking."""
        whole = self._scorer.run(self.cases.values, parameters[None])
        falls = satisfactions(self.task, self.cases, whole)[0] < satisfactions(self.task, self.cases, brief)[0]
        return bool(falls[self.task.scorecard.settles].any())
