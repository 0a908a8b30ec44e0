"""The tuning problem: the merit of a family of controllers, on cases that grow by counterexamples.

Rating every candidate on every case would take too long. So a search rates them on a few cases, in brief runs. Its best
candidate is then checked on many more, and those on which it does worst join the few. Where even the few take long, the
hardest of them run first, and most candidates need no more.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, PerturbedCases, banded, offsets
from gym_lyapunov.analysis.margins.open_loop import Family
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.case_samples import (
    FRESH,
    Cases,
    checking_cases,
    distinct_corners,
    trial_cases,
    tuning_cases,
)
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring.scores import counted_measures, satisfactions
from gym_lyapunov.analysis.scoring.worst_corners import run_with_worst_corners
from gym_lyapunov.arrays import thinned
from gym_lyapunov.linear.stability import STABLE_BELOW
from gym_lyapunov.synthesis.optimizer.back_off import backed_off
from gym_lyapunov.synthesis.optimizer.batch_margins import BatchMargins
from gym_lyapunov.synthesis.optimizer.cost_function import (
    HIGHEST_MERIT,
    Merit,
    Tier,
    margin_shortfalls,
    performance_merits,
    run_failures,
    unstable_merits,
    with_margins,
)
from gym_lyapunov.synthesis.optimizer.hardest_runs import N_HARDEST, HardestRuns
from gym_lyapunov.tasks import Task

# Budgets, in instructions. A vast spec gets fewer cases of each sort.
_SEARCHED_WORK = 1e8
_CHECKED_WORK = 5e9
_SAMPLED_WORK = 3e8  # for the checking cases that also run under errors, which takes several runs of each
_LAST_SAMPLED_WORK = 1.5e9
_LAST_CHECK_WORK = 1e10
_FINALISTS_WORK = 2e10
_WORTH_SCREENING = 1e7  # for all the runs of one candidate

_FEWEST_CASES = 2  # of each box
_FEWEST_PERTURBED = 8  # runs under errors, before their counterexamples
_MOST_LAST_CHECKED = 1024  # points inside each box
_MOST_COUNTEREXAMPLES = 24  # without errors, before the last check
_MOST_FAILURES = 8  # runs under errors that one check adds
_LONGEST_SEARCHED = 4  # times the task's tuning steps
_WATCHED_IN_A_ROUND = 8  # times its scored steps
_FEWEST_FINALISTS = 2
_MOST_FINALISTS = 8
_MOST_IN_FULL = 4
_CHANCE_RUNS = 48  # of a quantised loop that fails now and then: too many for a candidate to pass by luck
_NO_FLAW = 0.01  # in merit
_NOT_WORTH_A_CHECK = 0.002  # likewise
_SAMPLE_STREAM = 14  # keeps these random numbers apart from all others of the same seed
_NO_RUNS = np.zeros((0, 0))


class Choice(NamedTuple):
    """The best of some candidates.

    Attributes:
        row: Its place among them.
        merit: On all the checking cases, in runs of full length.
        brief: The value of its merit in the search's brief runs, or that in full runs if it is lower.
    """

    row: int
    merit: Merit
    brief: float


class _Evaluation(NamedTuple):
    """Of several candidates. Only for one that was not spared any stage is its tier known."""

    merits: np.ndarray
    tiers: np.ndarray
    satisfactions: np.ndarray  # of shape (candidates, objectives)
    worst_cases: np.ndarray  # the row for each objective, of each candidate that ran
    worst_perturbed: np.ndarray  # the row for each candidate that failed under errors

    @property
    def first(self) -> Merit:
        return Merit(float(self.merits[0]), Tier(self.tiers[0]), float(self.satisfactions[0].min()))


class _Runs(NamedTuple):
    """What candidates are rated on. Any runs that are spared count as perfect."""

    cases: Cases
    perturbed: PerturbedCases
    followed: PerturbedCases  # to their end, however long the others are
    n_spared_cases: int = 0
    n_spared_perturbed: int = 0
    rows: np.ndarray | None = None  # of the cases among the search's own, unless those come first and in order


class TuningProblem:
    """Rates candidates, each of which is a vector of parameters that stands for a controller.

    Args:
        task: The task.
        seed: Picks the cases.
        family: Gives the controller for a vector of parameters, which may be symbols.
        n_parameters: The length of that vector.
        cautious: Whether a population must keep limits that are backed off twice, under the errors. Where a search
            cannot afford many cases, its best would otherwise ride a limit in those and just pass it in the next.

    Attributes:
        task: The task with its bands and limits backed off.
        margins: Those that count in the merit, or None.
        model_errors: The input and delay errors that the margins ask for.
        cases: The few on which candidates are rated.
        steps: The length of their runs.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int, cautious: bool = False) -> None:
        self.task = backed_off(task)
        self._narrower = backed_off(self.task) if cautious else None
        self.margins = task.asked_margins
        self.model_errors = ModelErrors(task, seed)
        self.steps = task.tuning_steps
        self._seed = seed
        self._rng = np.random.default_rng([seed, _SAMPLE_STREAM])
        self._scorer = Scorer(self.task, family, n_parameters, mismatch=self.model_errors.mismatch)
        self._batch_margins = BatchMargins(task, seed, family, n_parameters, self.model_errors)
        self._run_work = self._scorer.instructions * task.tuning_steps
        self.cases = _first_of_each_box(tuning_cases(task, seed), self._per_box(_SEARCHED_WORK))
        self._checks = _first_of_each_box(checking_cases(task, seed), self._per_box(_CHECKED_WORK))
        drawn = self.model_errors.drawn(_first_of_each_box(self.cases, _FEWEST_CASES))
        affordable = max(int(_SEARCHED_WORK / self._run_work), _FEWEST_PERTURBED)
        self._perturbed = drawn.rows(np.sort(np.random.default_rng(seed).permutation(len(drawn.errors))[:affordable]))
        self._no_runs = self._perturbed.rows(np.arange(0))
        self._followed = self._no_runs  # those that fail late, and so are followed to their end
        self._n_first_cases = len(self.cases.box)
        self._most_cases = len(self.cases.box) + _MOST_COUNTEREXAMPLES
        self._hardest_cases = HardestRuns()
        self._hardest_perturbed = HardestRuns()

    @property
    def extent(self) -> tuple[int, ...]:
        """Counts of what candidates are rated on. One of them grows with each counterexample."""
        n_perturbed = len(self._perturbed.errors) + len(self._followed.errors)
        return len(self.cases.box), n_perturbed, self.steps, self._batch_margins.n_points

    def affordable(self, budget: float) -> float:
        """How many candidates can be rated. Counting work, and not time, keeps a search repeatable.

        Args:
            budget: In instructions.

        Returns:
            The number, not rounded.
        """
        return budget / self._run_work / (len(self.cases.box) + len(self._perturbed.errors))

    def merits(
        self, parameters: np.ndarray, to_beat: np.ndarray | float = -np.inf, to_confirm: float = -np.inf
    ) -> np.ndarray:
        """Rate a population on the search's own cases.

        Args:
            parameters: Of shape (candidates, n_parameters).
            to_beat: A merit that is below this may be given too high, though still below it. That saves runs.
            to_confirm: Likewise, but such a candidate still gets the hardest runs, so its merit is nearly right.

        Returns:
            The values of the merits, of shape (candidates,).
        """
        to_beat = np.broadcast_to(to_beat, len(parameters))
        needed = np.maximum(to_beat, to_confirm)
        merits = np.full(len(parameters), HIGHEST_MERIT)
        n_cases = len(self.cases.box)
        n_perturbed = len(self._perturbed.errors)
        n_runs = n_cases + n_perturbed
        if n_runs > 4 * N_HARDEST and n_runs * self._run_work > _WORTH_SCREENING and np.isfinite(needed).any():
            merits = self._evaluate(parameters, self._hardest, self.steps, to_beat, narrower=self._narrower).merits
        if (going := merits >= needed).any():
            found = self._evaluate(parameters[going], self._own, self.steps, to_beat[going], narrower=self._narrower)
            merits[going] = found.merits
            self._hardest_cases.count(found.worst_cases, n_cases)
            self._hardest_perturbed.count(found.worst_perturbed, n_perturbed)
        return merits

    def merit(self, candidate: np.ndarray) -> Merit:
        """Rate one candidate on the search's own cases.

        Args:
            candidate: Of shape (n_parameters,).

        Returns:
            Its merit.
        """
        return self._evaluate(candidate[None], self._own, self.steps).first

    def satisfactions(self, candidate: np.ndarray) -> np.ndarray:
        """How well one candidate meets each objective on the search's own cases.

        Args:
            candidate: Of shape (n_parameters,).

        Returns:
            An array of shape (objectives,). It is 0 for a candidate that is unstable at an operating point.
        """
        without_errors = _Runs(self.cases, self._no_runs, self._no_runs)
        return np.asarray(self._evaluate(candidate[None], without_errors, self.steps).satisfactions[0])

    def add_counterexamples(self, candidate: np.ndarray, last: bool = False) -> None:
        """Close the gaps that a candidate exploits: in the operating points, the cases and the length of the runs.

        Args:
            candidate: Of shape (n_parameters,).
            last: Whether it is about to be chosen. It is then checked on new cases too, and for as long as a score is.
        """
        self._batch_margins.add_worst_point(candidate)
        if self._batch_margins(candidate[None]).radii.max() >= STABLE_BELOW:
            return
        checks = self._checks.joined(self._last_checks) if last else self._checks
        if last or len(self.cases.box) < self._most_cases:
            self._add_worst_cases(candidate, checks)
        failing = self._no_runs
        if self.margins is not None and len(self._perturbed.errors):
            failing = self._add_worst_perturbed(candidate, self._sample(checks, last), None if last else self.steps)
            self._follow_late_failures(candidate, last)
        if last and self.margins is not None and self.task.is_quantised:
            self._follow_chance_failures(candidate, checks, failing)
        if self.steps < _LONGEST_SEARCHED * self.task.tuning_steps and self._fails_later(candidate, last):
            self.steps *= 2

    def best(self, parameters: np.ndarray) -> Choice:
        """Choose among candidates with care.

        The best few, and the first, may run every checking case, and then run for as long as a score does. Each such
        check can only lower a merit, so it goes to the candidate that leads, until one leads that has had both.

        Args:
            parameters: Of shape (candidates, n_parameters).

        Returns:
            The best.
        """
        cases = self.cases.joined(self._checks)
        perturbed = self.model_errors.thorough(self._sample(cases)).joined(self._perturbed)
        affordable = _FINALISTS_WORK / self._run_work / (len(cases.box) + len(perturbed.errors))
        count = int(np.clip(affordable, _FEWEST_FINALISTS, _MOST_FINALISTS))
        merits = self.merits(parameters)
        finalists = np.union1d([0], np.argsort(-merits, kind="stable")[:count]).tolist()
        bounds = {row: float(merits[row]) for row in finalists}
        brief: dict[int, Merit] = {}
        full: dict[int, Merit] = {}

        def checked(row: int, steps: int | None) -> Merit:
            runs = _Runs(cases, perturbed, self._no_runs if steps is None else self._followed)
            return self._evaluate(parameters[[row]], runs, steps, everywhere=True).first

        def priority(row: int) -> float:
            return bounds[row] + _NOT_WORTH_A_CHECK * (row in brief) + _NO_FLAW * (row in full)

        while len(full) < _MOST_IN_FULL:
            row = max(bounds, key=priority)
            if row in full:
                break
            if row not in brief:
                brief[row] = checked(row, self.steps)
            else:  # longer runs cannot mend a lack of margins
                full[row] = brief[row] if brief[row].tier <= Tier.LACKS_MARGINS else checked(row, None)
            bounds[row] = full.get(row, brief[row]).value
        row = max(full, key=lambda row: full[row].value)
        return Choice(row, full[row], min(brief[row].value, full[row].value))

    @property
    def _own(self) -> _Runs:
        return _Runs(self.cases, self._perturbed, self._followed)

    @property
    def _hardest(self) -> _Runs:
        """A candidate's merit on these is an upper bound of that on all the search's own."""
        cases = self._hardest_cases.rows(len(self.cases.box))
        perturbed = self._hardest_perturbed.rows(len(self._perturbed.errors))
        return _Runs(
            self.cases.rows(cases),
            self._perturbed.rows(perturbed),
            self._no_runs,
            n_spared_cases=len(self.cases.box) - len(cases),
            n_spared_perturbed=len(self._perturbed.errors) + len(self._followed.errors) - len(perturbed),
            rows=cases,
        )

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        parameters: np.ndarray,
        runs: _Runs,
        steps: int | None,
        to_beat: np.ndarray | float = -np.inf,
        everywhere: bool = False,
        narrower: Task | None = None,
    ) -> _Evaluation:
        """In three stages: the linearised loop, the runs, and the runs under errors.

        Each can only lower a merit, so it is spared for the candidates that are already below `to_beat`.
        With `everywhere`, there is one candidate, and its margins are the worst over all operating points. The limits
        of a `narrower` task count under the errors.
        """
        linear = self._batch_margins.everywhere(parameters[0]) if everywhere else self._batch_margins(parameters)
        radii = linear.radii.max(axis=1)
        peak_excess = linear.excess.max(axis=1)
        stable = radii < STABLE_BELOW
        shortfalls = np.zeros(len(parameters)) if self.margins is None else margin_shortfalls(peak_excess, _NO_RUNS)
        performance = np.full(len(parameters), HIGHEST_MERIT)
        exceeds = np.zeros(len(parameters), dtype=bool)
        degrees = np.zeros((len(parameters), len(self.task.objectives)))
        worst_cases = worst_perturbed = np.zeros(0, dtype=int)
        cases = runs.cases

        def merits() -> np.ndarray:
            own = performance if self.margins is None else with_margins(performance, peak_excess, shortfalls)
            return np.where(stable, own, unstable_merits(radii))

        if (going := stable & (merits() >= to_beat)).any():
            outcomes = self._scorer.run(cases.values, parameters[going], steps)
            # Only the first cases count in the effort, so that further ones can only lower a merit.
            is_a_first = (np.arange(len(cases.box)) if runs.rows is None else runs.rows) < self._n_first_cases
            weights = is_a_first / self._n_first_cases
            performance[going] = performance_merits(self.task, cases, outcomes, runs.n_spared_cases, weights)
            exceeds[going] = outcomes.exceeded.any(axis=1)
            degrees[going] = satisfactions(self.task, cases, outcomes)
            worst_cases = counted_measures(self.task, cases, outcomes).argmax(axis=1)
        if self.margins is not None and (going := going & ~exceeds & (merits() >= to_beat)).any():
            failures = self._failures(parameters[going], runs.perturbed, steps, narrower)
            if failures.any():
                worst_perturbed = failures[failures.any(axis=1)].argmax(axis=1)
            followed = self._failures(parameters[going], runs.followed, None)
            spared = np.zeros((len(failures), runs.n_spared_perturbed))
            shortfalls[going] = margin_shortfalls(peak_excess[going], np.hstack([failures, followed, spared]))
        tiers = np.select(
            [~stable, exceeds, shortfalls > 0, ~(degrees.min(axis=1) > 0)],
            [Tier.UNSTABLE, Tier.EXCEEDS_A_LIMIT, Tier.LACKS_MARGINS, Tier.SCORES_ZERO],
            Tier.WORKS,
        )
        return _Evaluation(merits(), tiers, degrees, worst_cases, worst_perturbed)

    def _failures(
        self, parameters: np.ndarray, perturbed: PerturbedCases, steps: int | None, narrower: Task | None = None
    ) -> np.ndarray:
        if self.margins is None or not len(perturbed.errors):
            return np.zeros((len(parameters), 0))
        outcomes = self._run_perturbed(parameters, perturbed, steps)
        failures = run_failures(self.task, perturbed.cases, outcomes, steps)
        if narrower is None:
            return failures
        beyond = excess(narrower, outcomes.lowest, outcomes.highest).max(axis=-1)
        return np.where(outcomes.exceeded, failures, np.maximum(failures, beyond))

    def _run_perturbed(self, parameters: np.ndarray, perturbed: PerturbedCases, steps: int | None) -> Outcomes:
        cases, errors = perturbed
        return self._scorer.run(cases.values, parameters, steps, errors=errors, to_rest=steps is None)

    def _add_worst_cases(self, candidate: np.ndarray, checks: Cases) -> None:
        """The worst for each objective."""
        known = len(self.cases.box)
        cases, outcomes = run_with_worst_corners(self._scorer, self.cases.joined(checks), candidate[None], self.steps)
        measures = counted_measures(self.task, cases, outcomes)[0]
        worst = np.unique(measures.argmax(axis=0))  # a tie goes to the known case, which comes first
        self.cases = self.cases.joined(cases.rows(worst[worst >= known]))

    def _add_worst_perturbed(self, candidate: np.ndarray, checks: Cases, steps: int | None) -> PerturbedCases:
        """Some of the runs that fail; and for each kind of error, the nearest to a limit, slowest and furthest off.

        It returns all that fail.
        """
        known = len(self._perturbed.errors)
        runs = self._perturbed.joined(self.model_errors.thorough(checks))
        outcomes = self._run_perturbed(candidate[None], runs, steps)
        figures = np.column_stack(
            [
                excess(self.task, outcomes.lowest[0], outcomes.highest[0]).max(axis=1),
                np.where(banded(self.task, runs.cases), outcomes.measures[0], 0.0).max(axis=1),
                offsets(self.task, runs.cases, outcomes)[0],
            ]
        )
        delayed = self.model_errors.is_delayed(runs.errors)
        worst = [np.where(kind[:, None], figures, -np.inf).argmax(axis=0) for kind in (delayed, ~delayed)]
        failing = np.flatnonzero(run_failures(self.task, runs.cases, outcomes, steps)[0])
        rows = np.union1d(worst, thinned(failing, _MOST_FAILURES) if len(failing) else failing)
        self._perturbed = self._perturbed.joined(runs.rows(rows[rows >= known]))
        return runs.rows(failing)

    def _follow_late_failures(self, candidate: np.ndarray, last: bool) -> None:
        """Under errors, a slow drift can take many times the search's runs to leave a band."""
        if self._failures(candidate[None], self._followed, None).any():
            return
        (soon,) = self._failures(candidate[None], self._perturbed, self.steps)
        if soon.any():
            return
        cases, errors = self._perturbed
        outcomes = self._scorer.run(cases.values, candidate[None], None, self._longest(last), errors, to_rest=True)
        (later,) = run_failures(self.task, cases, outcomes, None)
        if later.any():
            self._followed = self._followed.joined(self._perturbed.rows(np.array([later.argmax()])))

    def _follow_chance_failures(self, candidate: np.ndarray, checks: Cases, failing: PerturbedCases) -> None:
        """A loop that hunts between the levels of a sensor or an input leaves a band by chance, and often late.

        One such run is no counterexample for the candidate's neighbours, among which the search would find a lucky one.
        So many are followed to their end. If too few fail, those run again with other noise. `failing` are the runs
        under errors that did.
        """
        runs = self.model_errors.none(self._sample(checks, last=True))
        runs = runs.rows(np.flatnonzero(self._failures(candidate[None], runs, None)[0])).joined(failing)
        if count := len(runs.errors):
            chosen = runs.rows(np.resize(thinned(np.arange(count), _CHANCE_RUNS), _CHANCE_RUNS))
            repeats = chosen.cases.values[count:]
            noise = self.task.case_layout.places("noise")
            rng = np.random.default_rng([self._seed, len(self._followed.errors)])
            repeats[:, noise] = rng.random((len(repeats), len(noise)))
            self._followed = self._followed.joined(chosen)

    def _fails_later(self, candidate: np.ndarray, last: bool) -> bool:
        """Whether it leaves a band or a limit in one of the cases, after the search has stopped looking."""
        longest = self._longest(last)
        runs = (self._scorer.run(self.cases.values, candidate[None], steps, longest) for steps in (self.steps, None))
        briefly, in_full = (satisfactions(self.task, self.cases, outcomes)[0] for outcomes in runs)
        return bool((in_full < briefly)[self.task.scorecard.settles].any())

    def _longest(self, last: bool) -> float:
        """The samples for which a run is watched. A slow mode can keep it moving for hundreds of lengths."""
        return np.inf if last else _WATCHED_IN_A_ROUND * self.task.scored_steps

    @cached_property
    def _last_checks(self) -> Cases:
        inside = np.clip(self._per_box(_LAST_CHECK_WORK), _FEWEST_CASES, _MOST_LAST_CHECKED)
        return trial_cases(self.task, self._seed, 2 ** int(np.log2(inside)))  # Sobol points come in powers of two

    def _sample(self, cases: Cases, last: bool = False) -> Cases:
        """The corners, and as many of the others as the budget allows. Each call takes different ones."""
        affordable = int((_LAST_SAMPLED_WORK if last else _SAMPLED_WORK) / self._run_work)
        most = (2 * FRESH if last else FRESH) * len(self.task.case_set.boxes)
        drawn = self._rng.permutation(len(cases.box))[: min(affordable, most)]
        return cases.rows(np.union1d(distinct_corners(self.task, cases), drawn))

    def _per_box(self, budget: float) -> float:
        """How many cases of each box one candidate can run in so many instructions."""
        return budget / self._run_work / len(self.task.case_set.boxes)


def _first_of_each_box(cases: Cases, most: float) -> Cases:
    """Up to so many of each box. The corners come first."""
    places = np.arange(len(cases.box)) - np.searchsorted(cases.box, cases.box)
    return cases.rows(np.flatnonzero(places < max(most, _FEWEST_CASES)))
