"""The check of a controller's margins against those that its spec asks for."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.linear_margins import LinearAnalysis, LinearMargins
from gym_lyapunov.analysis.margins.model_errors import Fault, ModelErrors, faults
from gym_lyapunov.analysis.margins.run_margins import kept_in_runs
from gym_lyapunov.analysis.margins.worst_errors import run_with_worst_signs
from gym_lyapunov.analysis.scoring.breach import DIGITS, significant
from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import extended_score
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.controllers.network import is_learned
from gym_lyapunov.files import JsonObject
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.margins import Margins


class Failure(NamedTuple):
    """How a loop fails under some input or delay errors, or under none.

    Attributes:
        gain: The factor among `gains` that is furthest from 1, or 1 if there is none.
        fault: The way in which it fails.
        case: The case of the failing run. None if it is the linearised loop that is unstable.
        point: The parameters and set-points at which the linearised loop is unstable. Empty for a run.
        gains: The factor on each input that has an error.
        dead_times: The length in seconds of each dead time that has an error.
    """

    gain: float
    fault: Fault
    case: list[float] | None
    point: dict[str, float]
    gains: dict[str, float]
    dead_times: dict[str, float]

    @property
    def key(self) -> str:
        """The key of `margins` that is not met ("delay_error" or "input_error"), or "runs" if there is no error."""
        if self.dead_times:
            return "delay_error"
        return "input_error" if self.gains else "runs"


@dataclass(frozen=True)
class MarginCheck:
    """A controller's margins on a task, and whether they meet the spec. `check_margins` makes it.

    Attributes:
        asked: The margins that the spec asks for, or None if it asks for none.
        linear: The margins of the linearised loop. None for a controller that counts time, since that has no
            equilibrium to linearise at.
        failures: At most one for each kind of error. If the loop fails with no error, that is the only one, since
            smaller errors would not mend it.
        score_under_errors: The `extended_score` of the runs with and without input or delay errors, from -1 to 1. None
            if the spec asks for no margins.

    Example:
        >>> from gym_lyapunov import LQR, check_margins, load_task
        >>> task = load_task("cartpole")
        >>> check = check_margins(task, LQR.design(task.plant, Q=[100, 1], R=0.001))
        >>> check.asked.gain, check.linear.stable, check.failures
        (6.0, True, [])
    """

    asked: Margins | None
    linear: LinearMargins | None
    failures: list[Failure] = field(default_factory=list)
    score_under_errors: float | None = None

    @property
    def failed_run(self) -> Failure | None:
        """The first of the `failures`, or None."""
        return self.failures[0] if self.failures else None

    @property
    def lacking(self) -> list[str]:
        """The keys of `margins` that are not met, "runs" if a run fails with no error, or "stability" alone."""
        if self.linear is None or not self.linear.stable:
            return ["stability"]
        if self.asked is None:
            return []
        keys = [key for key, peak in self.asked.disk_peaks.items() if self.linear.disk_peak > peak]
        if self.linear.sensitivity > (self.asked.sensitivity or math.inf):
            keys.append("sensitivity")
        return [*keys, *(failure.key for failure in self.failures)]

    @property
    def met(self) -> bool:
        """Whether the loop is stable and has every margin that is asked for."""
        return not self.lacking

    @property
    def shortfall(self) -> float:
        """How far the controller is from having its margins. It is 0 with them, and infinite if it is not stable.

        In between it is the `peak_excess`, if positive, plus 1 if there is a failure.
        """
        if self.linear is None or not self.linear.stable:
            return math.inf
        if self.asked is None:
            return 0.0
        excess = peak_excess(self.asked, np.array(self.linear.disk_peak), np.array(self.linear.sensitivity))
        return max(float(excess), 0.0) + (self.failed_run is not None)

    def as_json(self) -> JsonObject:
        """The keys "has_margins" and "margins" of the controller's entry in result.json."""
        run = None
        if self.failed_run is not None:
            run = {**self.failed_run._asdict(), "fault": self.failed_run.fault.name.lower()}
        linear = {} if self.linear is None else self.linear.as_json()
        runs = {"lacking": self.lacking, "failed_run": run, "score_under_errors": self.score_under_errors}
        return {"has_margins": self.met, "margins": {**linear, **runs}}


@np.errstate(divide="ignore")
def peak_excess(asked: Margins, disk: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """Compare the peaks of loops with the highest that the margins allow.

    Args:
        asked: The margins that the spec asks for.
        disk: The peak of `|S - 1/2|` of each loop, where S is the sensitivity.
        sensitivity: The peak of `|S|` of each loop, in the same shape.

    Returns:
        The natural logarithm of the factor by which the worse peak is too high. It is negative where both have room.
    """
    disk_ratio = disk / min(asked.disk_peaks.values())
    sensitivity_ratio = sensitivity / (asked.sensitivity or math.inf)
    return np.asarray(np.log(np.maximum(disk_ratio, sensitivity_ratio)))


def check_margins(task: Task, controller: Controller, seed: int = 0) -> MarginCheck:
    """Check a controller's margins over a task's whole operating range.

    The linearised loop gives the gain, phase, delay and disk margins and the peak sensitivity. If the spec asks for
    margins, the nonlinear loop also runs under its input and delay errors.

    Args:
        task: The task, whose `margins` say what is asked.
        controller: The controller to check.
        seed: Picks the cases inside the ranges, and the errors that each runs under.

    Returns:
        The margins, and what is lacking.

    Raises:
        InputError: If the controller does not fit the task.

    Example:
        >>> from gym_lyapunov import LQR, check_margins, load_task
        >>> task = load_task("cartpole")
        >>> check = check_margins(task, LQR.design(task.plant, Q=[100, 1], R=0.001))
        >>> check.met, round(check.linear.phase_deg)
        (True, 50)
    """
    task.require_fit(controller)
    model_errors = ModelErrors(task, seed)
    failures = dict[str, Failure]()
    score = None
    if task.asked_margins is not None:
        failures, score = _runs(task, controller, model_errors, seed)
    linear = None
    if not (isinstance(controller, Network) and controller.timed):
        analysis = LinearAnalysis(task, controller)
        linear = analysis.margins()
        for errors, point in analysis.destabilising(model_errors) if linear.stable else ():
            failure = _failure(task, model_errors, errors, Fault.OSCILLATES, None, point)
            failures.setdefault(failure.key, failure)
        if linear.stable and is_learned(controller):
            linear = kept_in_runs(task, controller, linear, seed)
    if "runs" in failures:
        listed = [failures["runs"]]
    else:
        listed = [failures[key] for key in sorted(failures, reverse=True)]  # input errors before delay errors
    return MarginCheck(task.asked_margins, linear, listed, score)


def _runs(task: Task, controller: Controller, model_errors: ModelErrors, seed: int) -> tuple[dict[str, Failure], float]:
    """The gravest failure under each kind of error and under none, and the score of all these runs."""
    cases = final_cases(task, seed)
    scorer = Scorer.under(task, controller, model_errors.mismatch)
    perturbed = model_errors.none(cases).joined(model_errors.thorough(cases))
    perturbed, outcomes = run_with_worst_signs(scorer, model_errors, perturbed)
    has_error = np.asarray(perturbed.errors.any(axis=1))
    delayed = model_errors.is_delayed(perturbed.errors)
    # The offset of a run without errors is no fault, since it already counts in the score.
    (found,) = faults(task, perturbed.cases, outcomes, judges_offsets=has_error)
    failures = []
    for of_this_kind in (~has_error, has_error & ~delayed, delayed):
        row = (found * of_this_kind).argmax()
        if found[row] and of_this_kind[row]:
            case = perturbed.cases.values[row].tolist()
            failures.append(_failure(task, model_errors, perturbed.errors[row], Fault(found[row]), case, {}))
    score = round(extended_score(task, perturbed.cases, outcomes), DIGITS)
    return {failure.key: failure for failure in failures}, score


def _failure(
    task: Task,
    model_errors: ModelErrors,
    errors: np.ndarray,
    fault: Fault,
    case: list[float] | None,
    point: dict[str, float],
) -> Failure:
    parts = model_errors.mismatch.layout.split(errors)
    gains = {name: significant(1 + error) for name, error in zip(task.plant.inputs, parts.gains, strict=True) if error}
    dead_times = {
        each.name: significant((each.samples + error) * task.plant.dt)
        for each, error in zip(model_errors.mismatch.dead_times, parts.delays, strict=True)
        if error
    }
    furthest_gain = max(gains.values(), key=lambda gain: abs(gain - 1), default=1.0)
    return Failure(furthest_gain, fault, case, point, gains, dead_times)
