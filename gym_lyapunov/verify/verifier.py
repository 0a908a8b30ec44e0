"""The course of a proof: a search for a failing case, a cover of all cases, and then tighter bounds."""

import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.cores import cores
from gym_lyapunov.progress import Progress, unwatched
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.budget import SIMULATED, Budget
from gym_lyapunov.verify.claims import (
    Counterexample,
    bad_in_time,
    claims_of,
    has_one_equilibrium,
    is_covered,
    is_quantised,
)
from gym_lyapunov.verify.cover import Cover
from gym_lyapunov.verify.equilibria import LoopEquilibria, metric_for
from gym_lyapunov.verify.equilibrium_enclosure import EquilibriumEnclosure
from gym_lyapunov.verify.flowpipe import Metric
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.parts import IntoAnInvariantSet, IntoTheTerminalSet, ProofMethod, ToTheHorizon
from gym_lyapunov.verify.program import FlowProgram, quiet_loop
from gym_lyapunov.verify.refutation import EXCEEDS_A_LIMIT, Refuter
from gym_lyapunov.verify.statement import Findings, why_no_proof
from gym_lyapunov.verify.terminal import (
    TIMED,
    ObstacleError,
    TerminalSet,
    require_stable,
    starts_within,
    terminal_set,
)

MOST_STATES = 128  # of the loop, with its delays and its controller's memory
_NOTHING_RESTS = "No scenario comes to rest, so none can be proved. Add one with a step or a start."

# Fractions of the budget.
_SIMULATION = 0.05  # for the first search for a counterexample
_SECOND_SEARCH = 0.01  # for another search, in the parts that could not be proved
_COVER = 0.85  # for proving the cases
_COVER_IF_REFUTED = 0.03  # for proving some of them, once one has failed
_NOMINAL = 0.1  # for a proof at the nominal parameters, if the one over their ranges fails
_TIGHTENING = 0.15  # for tighter bounds, once all cases are proved

_FEWEST_RUNS = 8  # that a search simulates, whatever the budget
_SPANNING_RUNS = 64  # that are simulated to find the typical size of each state


class Verifier:
    """Proves or refutes that one controller meets one task's limits and bands in all of its cases.

    Args:
        task: The plant and the spec.
        controller: The controller that closes the loop.
        to_horizon: Whether to prove only that up to the horizon the limits hold and no objective becomes bad.
    """

    def __init__(self, task: Task, controller: Controller, to_horizon: bool = False) -> None:
        self._task = task
        self._controller = controller
        self._to_horizon = to_horizon
        self._nominal = NominalLoop(task, controller)
        self._loop = quiet_loop(task, controller)
        self._claims = claims_of(task)

    def findings(self, suspects: np.ndarray, budget: Budget, progress: Progress) -> Findings:
        """Search for a counterexample, prove as many cases as possible, and tighten the bounds.

        Args:
            suspects: Cases that are known to be hard, one in each row. They are simulated first.
            budget: Sets the work of each stage, and is charged for the flowpipes.
            progress: Called with the stage and the fraction of it that is done.

        Returns:
            What was proved or refuted.
        """
        begun = time.monotonic()
        with ThreadPoolExecutor(cores()) as pool:
            found = self._findings(suspects, budget, progress, pool)
        return replace(found, seconds=time.monotonic() - begun, to_horizon=self._to_horizon)

    def _findings(self, suspects: np.ndarray, budget: Budget, progress: Progress, pool: Executor) -> Findings:
        progress("Looking for a failing case", 0.0)
        if not self._claims:
            return Findings(obstacle=_NOTHING_RESTS)
        suspects = suspects[is_covered(self._task, suspects)]
        failure = self._failure(np.vstack([suspects, _corners_first(self._task)]), _SIMULATION * budget.total)
        try:
            method = self._method()
        except ObstacleError as error:
            return Findings(failure=failure, obstacle=str(error))

        cover = Cover(method, self._programs, self._claims, pool)
        with budget.part(_COVER if failure is None else _COVER_IF_REFUTED) as own:
            cover.grow([program.whole for program in self._programs], own, partial(progress, "Proving"))
        if failure is not None and not cover.left:  # the run and the proof differ by rounding, on the edge of a bound
            return Findings(failure=failure)
        found = Findings(failure=failure, fraction=cover.fraction, boxes=self._whole_starts(cover))
        if (terminal := self._terminal) is not None:
            found = replace(found, terminal_starts=starts_within(self._nominal, terminal))
        if not cover.left:
            with budget.part(_TIGHTENING) as own:
                cover.tighten(own, partial(progress, "Tightening the bounds"))
            return replace(found, bounds=cover.bounds, last_errors=cover.last_errors[:, : len(self._task.signals)])

        if failure is None:
            found = replace(found, unprovable=cover.unprovable and not budget.ran_out)
            middles = np.array([self._programs[part.group].case(part.ends.mean(axis=0)) for part in cover.left])
            noise = np.zeros((len(middles), int(self._task.is_random)))
            shuffled = np.random.default_rng(0).permutation(np.hstack([middles, noise]))
            found = replace(found, failure=self._failure(shuffled, _SECOND_SEARCH * budget.total))
        if found.failure is None and self._task.uncertain:
            nominal = Cover(method, self._programs, self._claims, pool)
            with budget.part(_NOMINAL) as own:
                nominal.grow(list(map(self._at_nominal, self._programs)), own, unwatched)
            found = replace(found, nominal=not nominal.left)
        return found

    @cached_property
    def _programs(self) -> list[FlowProgram]:
        equilibria = None if self._task.loop_setup.case_layout.equilibria is None else EquilibriumEnclosure(self._task)
        return [FlowProgram(self._task, self._loop, equilibria, claim) for claim in self._claims]

    @cached_property
    def _terminal(self) -> TerminalSet | None:
        """The nominal loop's terminal set, if any. With ranges it only tells which further starts are proved."""
        if self._to_horizon or not (has_one_equilibrium(self._task) or self._task.ideal):
            return None
        try:
            return terminal_set(self._nominal)
        except ObstacleError:
            return None

    def _method(self) -> ProofMethod:
        """Choose how parts are proved, or raise the `ObstacleError` that rules a proof out."""
        task = self._task
        nominal = self._nominal
        if why := why_no_proof(self._controller):
            raise ObstacleError(why)
        if nominal.size > MOST_STATES:
            raise ObstacleError(
                f"With its dead time the loop has {nominal.size} states, and proofs take {MOST_STATES}."
            )
        if self._to_horizon:
            return ToTheHorizon(task, self._metric)
        if isinstance(self._controller, Network) and self._controller.timed:
            raise ObstacleError(TIMED)
        if has_one_equilibrium(task):
            terminal = terminal_set(nominal) if self._terminal is None else self._terminal  # it raises the obstacle
            return IntoTheTerminalSet(nominal, terminal, self._spans)
        require_stable(nominal)
        if not is_quantised(task):
            for program in self._programs:
                _ = program.variational_step  # traced now, since threads share it
        return IntoAnInvariantSet(
            task, self._metric, LoopEquilibria(task, self._loop, self._spans), converges=not is_quantised(task)
        )

    def _failure(self, cases: np.ndarray, work: float) -> Counterexample | None:
        """Look for a counterexample among as many of the first cases as the work allows."""
        if self._to_horizon:
            return self._failure_in_time(cases[: _affordable(work, self._quiet_scorer.instructions * self._task.steps)])
        cases = cases[: _affordable(work, self._refuter.instructions)]
        return self._refuter(cases, np.array([self._claims[group].tolerance for group in self._groups(cases)]))

    @cached_property
    def _quiet_scorer(self) -> Scorer:
        task = self._task.changed(sensors=self._task.quiet_sensors) if self._task.noisy else self._task
        return Scorer.of(task, self._controller)

    @cached_property
    def _refuter(self) -> Refuter:
        return Refuter(self._nominal, self._loop)

    @cached_property
    def _spans(self) -> np.ndarray:
        """The typical size of each of the loop's dynamic states, from simulation."""
        return self._refuter.spans(_corners_first(self._task)[:_SPANNING_RUNS])

    @cached_property
    def _metric(self) -> Metric:
        stretch = self._nominal.scale / self._spans
        return metric_for(stretch[:, None] * self._nominal.linear / stretch, self._spans)

    def _groups(self, cases: np.ndarray) -> np.ndarray:
        """The index of the first claim whose box contains each case."""
        boxes = np.array([claim.box for claim in self._claims])
        inside = ((boxes[:, 0] <= cases[:, None]) & (cases[:, None] <= boxes[:, 1])).all(axis=2)
        return np.asarray(inside.argmax(axis=1))

    def _failure_in_time(self, cases: np.ndarray) -> Counterexample | None:
        """Look for a case that exceeds a limit, or has a bad objective, by the horizon."""
        scorer = self._quiet_scorer
        outcomes = scorer.run(cases[:, : scorer.task.case_layout.size], steps=self._task.steps)
        if outcomes.exceeded.any():
            return Counterexample(cases[outcomes.exceeded[0].argmax()], EXCEEDS_A_LIMIT)
        judged = np.array([self._claims[group].judged for group in self._groups(cases)])
        bad = judged & bad_in_time(self._task, outcomes.measures[0])
        for name, failed in zip(self._task.objectives, bad.T, strict=True):
            if failed.any():
                return Counterexample(cases[failed.argmax()], f'the objective "{name}" is bad')
        return None

    def _whole_starts(self, cover: Cover) -> list[np.ndarray]:
        """The boxes of starts that are proved for all that else varies in their cases, and in every other scenario."""
        n = self._task.plant.n_states
        boxes = []
        unfinished = {part.group: self._programs[part.group].box[:, :n] for part in cover.left}
        for part, _, _ in cover.proved:
            program = self._programs[part.group]
            if (part.ends == program.whole)[:, program.axes >= n].all():
                box = program.box[:, :n].copy()
                box[:, program.axes[program.axes < n]] = part.ends[:, program.axes < n]
                others = [starts for group, starts in unfinished.items() if group != part.group]
                if not any(((low <= box[1]) & (box[0] <= high)).all() for low, high in others):
                    boxes.append(box)
        return boxes

    def _at_nominal(self, program: FlowProgram) -> np.ndarray:
        """The part of a program's box in which the uncertain parameters are nominal."""
        box = program.box.copy()
        case_layout = self._loop.process.case_layout
        case_layout.split(box).uncertain[:] = case_layout.plant.parameter_values(case_layout.uncertain)
        return box[:, program.axes]


def _affordable(work: float, instructions: int) -> int:
    return int(max(_FEWEST_RUNS, work / SIMULATED / instructions))


def _corners_first(task: Task) -> np.ndarray:
    """The scored cases that a proof is about, with the boxes taking turns."""
    cases = final_cases(task)
    cases = cases.rows(np.flatnonzero(is_covered(task, cases.values)))
    places = np.arange(len(cases.box)) - np.searchsorted(cases.box, cases.box)
    return np.asarray(cases.values[np.argsort(places, kind="stable")])
