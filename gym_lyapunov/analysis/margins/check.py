"""Whether a controller has its margins."""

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
    """How a loop fails under some errors, or under none."""

    gain: float  # the factor on an input that is furthest from 1
    fault: Fault
    case: list[float] | None  # of the run. Without one, the linearised loop is unstable at `point`
    point: dict[str, float]
    gains: dict[str, float]  # the factor on each input that is off
    dead_times: dict[str, float]  # the seconds of each that is off

    @property
    def key(self) -> str:
        """Of `margins`, or "runs" if nothing is off."""
        if self.dead_times:
            return "delay_error"
        return "input_error" if self.gains else "runs"


@dataclass(frozen=True)
class MarginCheck:
    """A controller's margins.

    Attributes:
        linear: None for a controller that counts time, since that has no equilibrium to linearise at.
        failures: One with no error, since smaller errors would not mend that; or else one for each kind of error.
        score_under_errors: The `extended_score` of the runs with input or delay errors, if the spec asks for any.
    """

    asked: Margins | None
    linear: LinearMargins | None
    failures: list[Failure] = field(default_factory=list)
    score_under_errors: float | None = None

    @property
    def failed_run(self) -> Failure | None:
        return self.failures[0] if self.failures else None

    @property
    def lacking(self) -> list[str]:
        """The keys of `margins` that are not met, "stability", or "runs" if one fails with no error."""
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
        return not self.lacking

    @property
    def shortfall(self) -> float:
        """How far it is from having its margins, to tell which controller is nearest."""
        if self.linear is None or not self.linear.stable:
            return math.inf
        if self.asked is None:
            return 0.0
        excess = peak_excess(self.asked, np.array(self.linear.disk_peak), np.array(self.linear.sensitivity))
        return max(float(excess), 0.0) + (self.failed_run is not None)

    def as_json(self) -> JsonObject:
        run = None
        if self.failed_run is not None:
            run = {**self.failed_run._asdict(), "fault": self.failed_run.fault.name.lower()}
        linear = {} if self.linear is None else self.linear.as_json()
        runs = {"lacking": self.lacking, "failed_run": run, "score_under_errors": self.score_under_errors}
        return {"has_margins": self.met, "margins": {**linear, **runs}}


@np.errstate(divide="ignore")
def peak_excess(asked: Margins, disk: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The logarithm of the factor by which these peaks are too high. It is negative where there is room."""
    ratios = disk / min(asked.disk_peaks.values()), sensitivity / (asked.sensitivity or math.inf)
    return np.asarray(np.log(np.maximum(*ratios)))


def check_margins(task: Task, controller: Controller, seed: int = 0) -> MarginCheck:
    """A controller's margins on a task, against those that the task asks for."""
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
    listed = [failures["runs"]] if "runs" in failures else [failures[key] for key in sorted(failures, reverse=True)]
    return MarginCheck(task.asked_margins, linear, listed, score)


def _runs(task: Task, controller: Controller, model_errors: ModelErrors, seed: int) -> tuple[dict[str, Failure], float]:
    """The gravest failure under each kind of error and under none, and the score of all these runs."""
    cases = final_cases(task, seed)
    scorer = Scorer.under(task, controller, model_errors.mismatch)
    perturbed, outcomes = run_with_worst_signs(
        scorer, model_errors, model_errors.none(cases).joined(model_errors.thorough(cases))
    )
    erring = np.asarray(perturbed.errors.any(axis=1))
    delayed = model_errors.is_delayed(perturbed.errors)
    (found,) = faults(task, perturbed.cases, outcomes, judges_offsets=erring)  # otherwise the score tells of those
    failures = []
    for kind in (~erring, erring & ~delayed, delayed):
        if found[row := (found * kind).argmax()] and kind[row]:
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
    own = model_errors.mismatch.layout.split(errors)
    gains = {name: significant(1 + error) for name, error in zip(task.plant.inputs, own.gains, strict=True) if error}
    dead_times = {
        each.name: significant((each.samples + error) * task.plant.dt)
        for each, error in zip(model_errors.mismatch.dead_times, own.delays, strict=True)
        if error
    }
    return Failure(
        max(gains.values(), key=lambda gain: abs(gain - 1), default=1.0), fault, case, point, gains, dead_times
    )
