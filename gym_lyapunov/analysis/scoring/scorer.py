"""The outcomes of a task's runs, for one controller or a whole population."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.run_program import Laws, RunProgram
from gym_lyapunov.analysis.scoring.settling import oscillating, watch
from gym_lyapunov.controllers import Law
from gym_lyapunov.loop import Perturbation
from gym_lyapunov.loop.process import UNPERTURBED
from gym_lyapunov.memo import kept_for_the_last_pairs
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Value
from gym_lyapunov.tasks import Task

NO_PARAMETERS = np.zeros((1, 0))
_QUANTISED_LENGTHS = 4  # a loop hunts between the steps of its sensor for ever, so it is watched only this long


class Outcomes(NamedTuple):
    """What happened in each run. Every array starts with the axes (candidate, case)."""

    measures: np.ndarray  # by objective; infinite for a run that exceeded a limit
    tally: np.ndarray  # the scorecard's memory
    survived: np.ndarray  # the share of the steps within the limits
    effort: np.ndarray  # the mean over time of a cost on the scaled errors and inputs
    final: np.ndarray  # the last state, moved so that the case's own equilibrium lies on the nominal one
    lowest: np.ndarray  # of each state, between the samples too
    highest: np.ndarray
    oscillates: np.ndarray  # for ever; known only of runs that were followed `to_rest`

    @property
    def exceeded(self) -> np.ndarray:
        """Whether each run exceeded a limit."""
        return self.survived < 1

    def regrouped(self, groups: int) -> "Outcomes":
        """One candidate's runs, cut into equal groups that take the place of candidates."""
        return Outcomes(*(part.reshape(groups, -1, *part.shape[2:]) for part in self))

    def joined(self, other: "Outcomes") -> "Outcomes":
        """The same candidates' runs from both sets of cases."""
        return Outcomes(*map(np.hstack, zip(self, other, strict=True)))


class Scorer:
    """Runs a family of controllers on a task.

    Each case has values for the plant's `further` parameters, after those of the uncertain ones.
    Without a `mismatch`, only the gains of the inputs can be off.
    """

    def __init__(
        self,
        task: Task,
        family: Laws,
        n_parameters: int,
        perturbation: Perturbation = UNPERTURBED,
        further: Sequence[str] = (),
        mismatch: Mismatch | None = None,
    ) -> None:
        self.task = task
        self.mismatch = mismatch or Mismatch(task.plant.n_inputs)
        self._traced = partial(RunProgram, task, family, n_parameters, perturbation, further)

    @cached_property
    def _program(self) -> RunProgram:
        return self._traced()

    @cached_property
    def _delayed_program(self) -> RunProgram:
        """Room for errors in the dead times makes each step dearer, so only the runs that have any use it."""
        return self._traced(self.mismatch)

    @staticmethod
    def of(
        task: Task, controller: Law, perturbation: Perturbation = UNPERTURBED, further: Sequence[str] = ()
    ) -> "Scorer":
        """For a single controller."""
        if perturbation is UNPERTURBED and not further:
            return _as_specified(task, controller)
        return Scorer(task, lambda _: controller, 0, perturbation, further)

    @staticmethod
    def under(task: Task, controller: Law, mismatch: Mismatch) -> "Scorer":
        """For a single controller, with room for these errors."""
        scorer = Scorer(task, lambda _: controller, 0, mismatch=mismatch)
        scorer._program = _as_specified(task, controller)._program
        return scorer

    @property
    def instructions(self) -> int:
        """The cost of one step of one run."""
        return self._program.instructions

    def run(
        self,
        cases: np.ndarray,
        parameters: np.ndarray = NO_PARAMETERS,
        steps: int | None = None,
        longest: float = np.inf,
        errors: Value = 0.0,
        to_rest: bool = False,
    ) -> Outcomes:
        """Run every candidate, a row of `parameters`, from every case.

        Without `steps`, each run goes on past the horizon until it is clear whether its settled signals stay so,
        or it has lasted `longest` samples; the sensors' noise ends before that.
        With `to_rest`, it also goes on until it is clear whether it oscillates.
        `errors` has a row for each case, laid out by the mismatch.
        """
        errors = np.broadcast_to(errors, (len(cases), self.mismatch.layout.size))
        gains, delays = self.mismatch.layout.split(errors)
        delayed = np.flatnonzero(delays.any(axis=1))
        if not len(delayed):
            return self._run(self._program, cases, gains, parameters, steps, longest, to_rest)
        outcomes = self._run(
            self._delayed_program, cases[delayed], errors[delayed], parameters, steps, longest, to_rest
        )
        if len(others := np.setdiff1d(np.arange(len(cases)), delayed)):
            outcomes = outcomes.joined(
                self._run(self._program, cases[others], gains[others], parameters, steps, longest, to_rest)
            )
        return Outcomes(*(part[:, np.argsort(np.r_[delayed, others])] for part in outcomes))

    def _run(
        self,
        program: RunProgram,
        cases: np.ndarray,
        errors: np.ndarray,
        parameters: np.ndarray,
        steps: int | None,
        longest: float,
        to_rest: bool,
    ) -> Outcomes:
        task = self.task
        card = self.task.scorecard
        length = steps or task.scored_steps
        runs = program.advance(program.start(cases, parameters, errors), min(length, task.steps))
        at_the_horizon = program.layout.split(runs)
        runs = program.advance(runs, max(length - task.steps, 0))
        lengths = np.full(len(runs), length)
        leaves = np.zeros((len(runs), len(card.objectives)), dtype=bool)
        if steps is None and (card.settles.any() or to_rest):
            if any(sensor.resolution for sensor in task.sensed.values()):
                longest = min(longest, _QUANTISED_LENGTHS * length)
            runs, lengths, leaves = watch(program, program.without(runs, "noise_on"), length, longest)

        end = program.layout.split(runs)
        counts_to_the_end = np.repeat(card.settles, card.n_memory // len(card.objectives))
        tally = np.where(counts_to_the_end, end.tally, at_the_horizon.tally)
        survived = end.kept[:, 0] / lengths
        failed = leaves | (survived < 1)[:, None]
        outcomes = Outcomes(
            measures=np.where(failed, np.inf, card.measures(tally.T, lengths).T),
            tally=tally,
            survived=survived,
            effort=end.effort[:, 0] / lengths,
            final=program.signals(runs)[:, : task.plant.n_states],
            lowest=end.lowest,
            highest=end.highest,
            oscillates=oscillating(program, runs, lengths) if to_rest else np.zeros(len(runs), dtype=bool),
        )
        return Outcomes(*(part.reshape(len(parameters), len(cases), *part.shape[1:]) for part in outcomes))


@kept_for_the_last_pairs
def _as_specified(task: Task, controller: Law) -> Scorer:
    return Scorer(task, lambda _: controller, 0)
