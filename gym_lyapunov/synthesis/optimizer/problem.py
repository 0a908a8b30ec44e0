"""The merit of a family of controllers, on cases that grow as the search finds ways around them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, PerturbedCases, banded, faults, offsets
from gym_lyapunov.analysis.margins.open_loop import Family
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.case_samples import Cases, checking_cases, trial_cases, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring.scores import counted_measures, satisfactions
from gym_lyapunov.analysis.scoring.worst_corners import run_with_worst_corners
from gym_lyapunov.arrays import thinned
from gym_lyapunov.linear.stability import STABLE_BELOW
from gym_lyapunov.synthesis.optimizer.batch_margins import BatchMargins
from gym_lyapunov.synthesis.optimizer.merit import (
    HIGHEST_MERIT,
    UNDEFINED,
    failing,
    merit,
    unstable_merit,
    with_decay,
    with_margins,
)
from gym_lyapunov.tasks import Task

# An optimum lies on the edge of some band or limit, so the search aims at these shares of them.
_BAND_SHARE, _LIMIT_SHARE = 0.97, 0.98  # with ranges: room for the cases between the tuned ones
_MANY_RANGES, _SPARSE_BAND_SHARE = 3, 0.9  # with so many, the tuned cases lie far apart
_INTEGRATED_SHARE = 0.997  # without: room for the integrator's error
_EXACT_SHARE = 0.9999  # or, where the model is the plant by definition, for rounding

# It may also lie on a cliff, as where a slew limit sets off a swing, and then a rare case falls. So with ranges, a
# candidate that stands a larger input error than is asked for is worth this much more merit.
_LARGER_ERROR = 1.3
_CLIFF_COST = 0.1

_FEWEST_FINALISTS = 2
_MOST_FINALISTS = 8
_MOST_IN_FULL = 4
_FEWEST_CASES = 2  # of each box
_CASES_WORK, _CHECKS_WORK, _FINALISTS_WORK = 1e8, 5e9, 2e10  # instructions; a vast spec gets fewer of each
_RARE_WORK, _MOST_INSIDE, _MOST_RARE = 1e10, 4096, 8  # instructions; points in each box; and failures to adopt
_NO_RUNS = np.zeros((0, 0))
_CLEARLY_LOWER = 0.05  # in score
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
    n_ranges = np.delete(
        task.case_set.boxes[:, 0] != task.case_set.boxes[:, 1], task.case_layout.places("noise"), axis=1
    ).sum(axis=1)
    box_has_ranges = (n_ranges > 0) | task.noisy
    fractions = np.select([n_ranges >= _MANY_RANGES, box_has_ranges], [_SPARSE_BAND_SHARE, _BAND_SHARE], 1.0)
    share_without_ranges = _INTEGRATED_SHARE if task.plant.method == "rk4" else _EXACT_SHARE

    objectives = dict(task.objectives)
    for (name, objective), judged in zip(task.objectives.items(), task.case_set.judged.T, strict=True):
        if objective.band is not None:
            fraction = fractions[judged].min(initial=share_without_ranges)
            objectives[name] = objective.model_copy(update={"band": objective.band * fraction})

    fraction = _LIMIT_SHARE if box_has_ranges.any() else share_without_ranges
    low, high = task.operating_point.x + (task.plant.state_limits - task.operating_point.x) * fraction
    low = np.minimum(low, task.case_set.starts.min(axis=(0, 1)))
    high = np.maximum(high, task.case_set.starts.max(axis=(0, 1)))
    limits = dict(zip(task.plant.states, np.column_stack([low, high]).tolist(), strict=True))
    return task.with_plant(replace(task.plant, states=limits), objectives)


def _thinned(cases: Cases, most: float) -> Cases:
    """Up to so many of each box. The corners come first."""
    places = np.arange(len(cases.box)) - np.searchsorted(cases.box, cases.box)
    return cases.rows(np.flatnonzero(places < max(most, _FEWEST_CASES)))


class TuningProblem:
    """Rates rows of `parameters`, each of which stands for the controller `family(parameters)`.

    Attributes:
        margins: Those that count in the merit.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int) -> None:
        self.task = tightened(task)
        self.margins = task.asked_margins
        self.steps = task.tuning_steps
        self.model_errors = ModelErrors(task, seed)
        self._scorer = Scorer(self.task, family, n_parameters, mismatch=self.model_errors.mismatch)
        self._gauge = BatchMargins(task, seed, family, n_parameters, self.model_errors)
        self._seed = seed
        self._run_work = self._scorer.instructions * task.tuning_steps
        self.cases = _thinned(tuning_cases(task, seed), _CASES_WORK / self._run_work / len(task.case_set.boxes))
        self._checks = _thinned(checking_cases(task, seed), _CHECKS_WORK / self._run_work / len(task.case_set.boxes))
        self._exaggeration = _LARGER_ERROR if (task.case_set.boxes[:, 0] != task.case_set.boxes[:, 1]).any() else 1.0
        self._perturbed = self.model_errors.drawn(_thinned(self.cases, _FEWEST_CASES))
        self._most_cases = len(self.cases.values) + _MOST_COUNTEREXAMPLES

    @property
    def extent(self) -> tuple[int, ...]:
        """Grows with each counterexample."""
        return len(self.cases.box), len(self._perturbed.errors), self.steps, self._gauge.n_points

    def affordable(self, budget: float, low: int, high: int) -> int:
        """How many candidates fit in `budget` instructions. Counting work, not time, keeps runs repeatable."""
        return int(np.clip(budget / self._run_work / (len(self.cases.box) + len(self._perturbed.errors)), low, high))

    def merits(self, parameters: np.ndarray, to_beat: np.ndarray | float = -np.inf) -> np.ndarray:
        """A merit that is below `to_beat` may be given too high, though still below that."""
        return self._evaluate(parameters, self.cases, self._perturbed, self.steps, to_beat=to_beat).merits

    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """On the search's own cases, for its own length of run."""
        return self._evaluate(parameters, self.cases, self._perturbed, self.steps)

    def add_counterexamples(self, parameters: np.ndarray) -> None:
        """Close the gaps that one candidate exploits: in the operating points, the length of runs, and the cases."""
        self._gauge.add_worst_point(parameters)
        brief = self.evaluate(parameters[None]).outcomes
        if brief is None:
            return
        if self.steps < _LONGEST_SEARCHED * self.task.tuning_steps and self._fails_later(parameters, brief):
            self.steps *= 2
        known = len(self.cases.values)
        if known < self._most_cases:
            everything = self.cases.joined(self._checks)
            cases, outcomes = run_with_worst_corners(self._scorer, everything, parameters[None], self.steps)
            measures = counted_measures(self.task, cases, outcomes)[0]
            worst = np.unique(measures.argmax(axis=0))  # a tie goes to the known case, which comes first
            self.cases = self.cases.joined(cases.rows(worst[worst >= known]))
        if self.margins is not None and len(self._perturbed.errors):
            self._add_stressed_counterexamples(parameters)

    def add_rare_failures(self, parameters: np.ndarray) -> bool:
        """Whether one candidate has any. A slew limit can set off a swing in a sliver that the checking cases miss."""
        if self.margins is None or not self.task.plant.largest_moves.any():
            return False
        inside = np.clip(_RARE_WORK / self._run_work / len(self.task.case_set.boxes), _FEWEST_CASES, _MOST_INSIDE)
        cases = trial_cases(self.task, self._seed, 2 ** int(np.log2(inside)))
        trial = self.model_errors.drawn(cases)
        exceeded = self._run_stressed(parameters[None], trial, self.steps).exceeded[0]
        failures = trial.rows(np.flatnonzero(exceeded)[:_MOST_RARE])
        self._perturbed, self._checks = self._perturbed.joined(failures), self._checks.joined(failures.cases)
        return self._add_rare_misses(parameters, cases) or bool(exceeded.any())

    def _add_rare_misses(self, parameters: np.ndarray, trial: Cases) -> bool:
        """Whether any of these cases scores clearly lower than all of the search's own. The worst then join those."""
        cases = self.cases.joined(trial)
        measures = counted_measures(self.task, cases, self._scorer.run(cases.values, parameters[None], self.steps))[0]
        scores = self.task.scorecard.satisfaction(measures.T).min(axis=0)
        worst = np.argsort(scores, kind="stable")[:_MOST_RARE]
        missed = worst[scores[worst] < scores[: len(self.cases.box)].min() - _CLEARLY_LOWER]
        self.cases = self.cases.joined(cases.rows(missed))
        return bool(len(missed))

    def add_late_failures(self, parameters: np.ndarray) -> bool:
        """Whether one candidate fails under the errors after the search has stopped looking. It then looks longer."""
        checks = self.model_errors.thorough(self._checks)
        if self.margins is None or not len(checks.errors):
            return False
        (found,) = faults(self.task, checks.cases, self._run_stressed(parameters[None], checks, None), True)
        if not found.any():
            return False
        self._perturbed = self._perturbed.joined(checks.rows(thinned(np.flatnonzero(found), _MOST_RARE)))
        if self.steps < _LONGEST_SEARCHED * self.task.tuning_steps:
            self.steps *= 2
        return True

    def best(self, parameters: np.ndarray) -> Choice:
        """The best few, and the first, run every checking case. The best of those runs for as long as a score does.

        If that shows a flaw, the next has its turn.
        """
        cases = self.cases.joined(self._checks)
        perturbed = self.model_errors.thorough(cases)
        affordable = _FINALISTS_WORK / self._run_work / (len(cases.box) + len(perturbed.errors))
        count = int(np.clip(affordable, _FEWEST_FINALISTS, _MOST_FINALISTS))
        finalists = np.union1d([0], np.argsort(-self.merits(parameters), kind="stable")[:count]).tolist()
        brief = {
            row: self._evaluate(parameters[[row]], cases, perturbed, self.steps, True).merits[0] for row in finalists
        }
        choices = []
        for row in sorted(finalists, key=lambda row: -brief[row])[:_MOST_IN_FULL]:
            (in_full,), outcomes = self._evaluate(parameters[[row]], cases, perturbed, None, True)
            score = 0.0 if outcomes is None else satisfactions(self.task, cases, outcomes).min()
            choices.append(Choice(row, float(in_full), float(score)))
            if in_full > brief[row] - _NO_FLAW:
                break
        return max(choices, key=lambda choice: choice.merit)

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        parameters: np.ndarray,
        cases: Cases,
        perturbed: PerturbedCases,
        steps: int | None,
        everywhere: bool = False,
        to_beat: np.ndarray | float = -np.inf,
    ) -> Evaluation:
        """Each stage can only lower a merit, so it is spared for the candidates that are already below `to_beat`."""
        gauged = self._gauge.everywhere(parameters[0]) if everywhere else self._gauge(parameters)
        radii, too_high = (each.max(axis=1) for each in gauged)

        def so_far(merits: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return merits if self.margins is None else with_margins(merits, too_high[rows], _NO_RUNS)

        stable = radii < STABLE_BELOW
        merits = np.where(
            stable, so_far(np.full(len(radii), HIGHEST_MERIT), np.arange(len(radii))), unstable_merit(radii)
        )
        rows = np.flatnonzero(stable & (merits >= to_beat))
        if not len(rows):
            return Evaluation(merits, None)
        outcomes = self._scorer.run(cases.values, parameters[rows], steps)
        own = merit(self.task, cases, outcomes)
        if self.task.uncertain:
            own = with_decay(own, radii[rows], self.task.scored_steps)
        merits[rows] = so_far(own, rows)
        going = (merits >= to_beat)[rows] & (own > UNDEFINED)
        if self.margins is not None and going.any() and len(perturbed.errors):
            rows = rows[going]
            own = own[going]
            faulty, near_a_cliff = self._under_errors(parameters[rows], perturbed, steps, exaggerate=not everywhere)
            merits[rows] = with_margins(own - _CLIFF_COST * near_a_cliff, too_high[rows], faulty)
        return Evaluation(merits, outcomes)

    def _under_errors(
        self, parameters: np.ndarray, perturbed: PerturbedCases, steps: int | None, exaggerate: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """How badly each run fails, and which candidates fail under a larger input error."""
        if not exaggerate or self._exaggeration == 1:
            return self._failing(parameters, perturbed, steps), np.zeros(len(parameters), dtype=bool)
        faulty = self._failing(parameters, self.model_errors.with_larger_gains(perturbed, self._exaggeration), steps)
        of_gains = np.flatnonzero(~self.model_errors.is_delayed(perturbed.errors))
        near_a_cliff = np.asarray(faulty[:, of_gains].any(axis=1))
        if near_a_cliff.any():
            faulty[np.ix_(near_a_cliff, of_gains)] = self._failing(
                parameters[near_a_cliff], perturbed.rows(of_gains), steps
            )
        return faulty, near_a_cliff

    def _failing(self, parameters: np.ndarray, perturbed: PerturbedCases, steps: int | None) -> np.ndarray:
        if self.margins is None or not len(perturbed.errors):
            return np.zeros((len(parameters), 0))
        return failing(self.task, perturbed.cases, self._run_stressed(parameters, perturbed, steps), steps)

    def _run_stressed(self, parameters: np.ndarray, perturbed: PerturbedCases, steps: int | None) -> Outcomes:
        return self._scorer.run(
            perturbed.cases.values, parameters, steps, errors=perturbed.errors, to_rest=steps is None
        )

    def _add_stressed_counterexamples(self, parameters: np.ndarray) -> None:
        """Under each kind of error: the run that comes nearest to a limit, the slowest, and the one most off target."""
        model_errors = self.model_errors
        larger = model_errors.with_larger_gains(self._perturbed, self._exaggeration)
        stands_more = not self._failing(parameters[None], larger, self.steps).any()
        if stands_more and self._exaggeration > 1:
            # With saturation, a loop may stand the larger error and yet not the one that is asked for.
            exceeded = self._run_stressed(parameters[None], self._perturbed, self.steps).exceeded[0]
            missed = self._perturbed.rows(np.flatnonzero(exceeded))
            self._perturbed = self._perturbed.joined(model_errors.with_larger_gains(missed, 1 / self._exaggeration))
        known = len(self._perturbed.errors)
        checks = self._perturbed.joined(model_errors.thorough(self._checks))
        tried = model_errors.with_larger_gains(checks, self._exaggeration if stands_more else 1)
        outcomes = self._run_stressed(parameters[None], tried, self.steps)
        nearness = excess(self.task, outcomes.lowest[0], outcomes.highest[0]).max(axis=1)
        slowness = np.where(banded(self.task, checks.cases), outcomes.measures[0], 0.0).max(axis=1)
        figures = np.column_stack([nearness, slowness, offsets(self.task, checks.cases, outcomes)[0]])
        delayed = model_errors.is_delayed(checks.errors)
        worst = np.unique([np.where(kind[:, None], figures, -np.inf).argmax(axis=0) for kind in (delayed, ~delayed)])
        self._perturbed = self._perturbed.joined(checks.rows(worst[worst >= known]))

    def _fails_later(self, parameters: np.ndarray, brief: Outcomes) -> bool:
        """Whether it leaves a band or a limit after the search has stopped looking."""
        whole = self._scorer.run(self.cases.values, parameters[None])
        falls = satisfactions(self.task, self.cases, whole)[0] < satisfactions(self.task, self.cases, brief)[0]
        if falls[self.task.scorecard.settles].any():
            return True
        briefly, later = (self._failing(parameters[None], self._perturbed, steps).any() for steps in (self.steps, None))
        return bool(later and not briefly)
