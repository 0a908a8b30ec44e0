"""The outcomes of a task's runs, for one controller or a whole population."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.run_program import Laws, RunProgram
from gym_lyapunov.analysis.scoring.settling import oscillating, watch
from gym_lyapunov.controllers import Law
from gym_lyapunov.loop import Perturbation
from gym_lyapunov.loop.setup import UNPERTURBED
from gym_lyapunov.memo import cache_by_identity
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Value
from gym_lyapunov.tasks import Task

NO_PARAMETERS = np.zeros((1, 0))
"""The `parameters` of a single, fixed controller."""
# A loop hunts between the steps of a sensor or an input for ever, so it is watched only for this many runs' lengths.
_QUANTISED_LENGTHS = 4


class Outcomes(NamedTuple):
    """What happened in each run. Every array starts with the axes (candidate, case).

    Attributes:
        measures: Each objective's measure. It is infinite if the run exceeded a limit or did not stay in that band.
        tally: The scorecard's memory.
        survived: The fraction of the steps that were within the limits.
        effort: The mean over time of a cost on the scaled errors and inputs.
        final: The last state, shifted so that the case's own equilibrium lies on the nominal one. In a scenario that
            never rests, it is that equilibrium.
        lowest: The least value of each state and limited output, between the samples too.
        highest: The greatest value of each, likewise.
        event: The number of the sample at which its scenario's event came.
        oscillates: Whether the run keeps oscillating. It is always False unless the runs were followed `to_rest`.
    """

    measures: np.ndarray
    tally: np.ndarray
    survived: np.ndarray
    effort: np.ndarray
    final: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    event: np.ndarray
    oscillates: np.ndarray

    @property
    def exceeded(self) -> np.ndarray:
        """Whether each run exceeded a limit."""
        return self.survived < 1

    def regrouped(self, groups: int) -> "Outcomes":
        """Cut one candidate's runs into equal groups of consecutive cases.

        Args:
            groups: The number of groups.

        Returns:
            The outcomes, with the groups in place of the candidates.
        """
        return Outcomes(*(part.reshape(groups, -1, *part.shape[2:]) for part in self))

    def joined(self, other: "Outcomes") -> "Outcomes":
        """Append the runs from further cases.

        Args:
            other: The same candidates' outcomes from those cases.

        Returns:
            The outcomes of both, joined along the axis of the cases.
        """
        return Outcomes(*map(np.hstack, zip(self, other, strict=True)))


class Scorer:
    """Runs a family of controllers on a task, and measures the objectives.

    Args:
        task: The task, which gives the plant, the sensors and the objectives.
        family: Makes a control law from its parameters.
        n_parameters: The length of that vector.
        perturbation: The bias, noise and delay that the loop meets beyond its spec. By default there is none.
        further: The names of parameters of the plant that each case gives after its uncertain ones.
        mismatch: The errors to make room for. By default, only those in the inputs' gains.

    Attributes:
        task: The task.
        mismatch: The layout of a row of errors.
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
        """The program with room for errors in the dead times. It is slower, so only the runs that have any use it."""
        return self._traced(self.mismatch)

    @staticmethod
    def of(
        task: Task, controller: Law, perturbation: Perturbation = UNPERTURBED, further: Sequence[str] = ()
    ) -> "Scorer":
        """Get a scorer for a single controller.

        Args:
            task: The task, which gives the plant, the sensors and the objectives.
            controller: The controller that closes the loop.
            perturbation: The bias, noise and delay that the loop meets beyond its spec. By default there is none.
            further: The names of parameters of the plant that each case gives after its uncertain ones.

        Returns:
            The scorer. Without a perturbation or further parameters, a recent one is reused.
        """
        if perturbation is UNPERTURBED and not further:
            return _as_specified(task, controller)
        return Scorer(task, lambda _: controller, 0, perturbation, further)

    @staticmethod
    def under(task: Task, controller: Law, mismatch: Mismatch) -> "Scorer":
        """Make a scorer for a single controller under model errors.

        Args:
            task: The task, which gives the plant, the sensors and the objectives.
            controller: The controller that closes the loop.
            mismatch: The errors to make room for.

        Returns:
            The scorer, whose `run` takes rows of those errors.
        """
        scorer = Scorer(task, lambda _: controller, 0, mismatch=mismatch)
        scorer._program = _as_specified(task, controller)._program
        return scorer

    @property
    def instructions(self) -> int:
        """The number of instructions in one step of one run."""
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
        """Run every candidate from every case.

        Args:
            cases: Of shape (n_cases, case size).
            parameters: Of shape (n_candidates, n_parameters). The default suits a single controller.
            steps: The exact number of samples in a run. By default, each run goes on past the horizon, without the
                sensors' noise, until it is clear whether its settled signals stay so. A run in a scenario that never
                rests ends at the horizon in any case.
            longest: A run that has lasted this many samples is not continued again.
            errors: A row for each case, laid out by the mismatch. By default there are none.
            to_rest: Whether also to find out if each run keeps oscillating.

        Returns:
            The outcomes, by candidate and case.
        """
        errors = np.broadcast_to(errors, (len(cases), self.mismatch.layout.size))
        gains, delays = self.mismatch.layout.split(errors)
        delayed = np.flatnonzero(delays.any(axis=1))
        if not len(delayed):
            return self._run(self._program, cases, gains, parameters, steps, longest, to_rest)
        outcomes = self._run(
            self._delayed_program, cases[delayed], errors[delayed], parameters, steps, longest, to_rest
        )
        others = np.setdiff1d(np.arange(len(cases)), delayed)
        if len(others):
            undelayed = self._run(self._program, cases[others], gains[others], parameters, steps, longest, to_rest)
            outcomes = outcomes.joined(undelayed)
        given_order = np.argsort(np.r_[delayed, others])
        return Outcomes(*(part[:, given_order] for part in outcomes))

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
        at_the_horizon = program.advance(program.start(cases, parameters, errors), min(length, task.steps))
        rests = np.tile(program.case_layout.holds_in(cases, lambda each: each.rests), len(parameters))
        lengths = np.where(rests, length, min(length, task.steps))
        leaves = np.zeros((len(rests), len(card.objectives)), dtype=bool)
        oscillates = np.zeros(len(rests), dtype=bool)
        runs = at_the_horizon
        watches = steps is None and (card.settles.any() or to_rest)
        if rests.any() and (length > task.steps or watches or to_rest):
            resting = program.advance(at_the_horizon[rests], max(length - task.steps, 0))
            if watches:
                longest = min(longest, _QUANTISED_LENGTHS * length) if task.is_quantised else longest
                resting, lengths[rests], leaves[rests] = watch(program, program.quiet(resting), length, longest)
            if to_rest:
                oscillates[rests] = oscillating(program, resting, lengths[rests])
            runs = at_the_horizon.copy()
            runs[rests] = resting

        end = program.layout.split(runs)
        counts_to_the_end = np.repeat(card.settles, card.n_memory // len(card.objectives))
        tally = np.where(counts_to_the_end, end.tally, program.layout.split(at_the_horizon).tally)
        event = program.events(runs)
        survived = end.kept[:, 0] / lengths
        failed = leaves | (survived < 1)[:, None]
        outcomes = Outcomes(
            measures=np.where(failed, np.inf, card.measures(tally.T, lengths - event).T),
            tally=tally,
            survived=survived,
            effort=end.effort[:, 0] / lengths,
            final=np.where(rests[:, None], program.signals(runs)[:, : task.plant.n_states], task.operating_point.x),
            lowest=end.lowest,
            highest=end.highest,
            event=event,
            oscillates=oscillates,
        )
        return Outcomes(*(part.reshape(len(parameters), len(cases), *part.shape[1:]) for part in outcomes))


@cache_by_identity
def _as_specified(task: Task, controller: Law) -> Scorer:
    return Scorer(task, lambda _: controller, 0)
