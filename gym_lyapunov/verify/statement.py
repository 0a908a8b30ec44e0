"""What the verifier found, and the certificate that states it."""

import math
from dataclasses import dataclass, field

import numpy as np

from gym_lyapunov.analysis.scoring.breach import significant
from gym_lyapunov.controllers import Controller
from gym_lyapunov.objectives import Objective
from gym_lyapunov.tasks import Task, naming
from gym_lyapunov.verify.certificate import BOUNDS_FOLLOW, Certificate, Outcome, listed
from gym_lyapunov.verify.claims import Counterexample, is_covered, is_quantised, left_out
from gym_lyapunov.verify.proved_sets import Ellipsoid

_ROUNDING = 1e-9  # of a signal's scale: a smaller final error is stated as convergence to the target


@dataclass(frozen=True)
class Findings:
    """What the verifier found, from which a certificate is made.

    Attributes:
        seconds: The wall-clock time that it took.
        to_horizon: Whether the claim ends at the horizon.
        failure: A case that fails in simulation, if one was found.
        obstacle: Why no proof was tried, and what to do about it. It is empty if one was tried.
        unprovable: Whether even a single case could not be proved, with budget to spare.
        fraction: The proved fraction of the cases. It is exactly 1 only if all are proved.
        nominal: Whether all cases are proved at the nominal parameters, although not over their ranges.
        boxes: The proved parts of the start set, each as the rows (low, high).
        terminal_starts: The starts that lie in the terminal set, if there is one.
        bounds: The upper bound on each objective's measure, if all cases are proved.
        last_errors: The rows (low, high) of the signals' final errors, if all cases are proved.
    """

    seconds: float = 0.0
    to_horizon: bool = False
    failure: Counterexample | None = None
    obstacle: str = ""
    unprovable: bool = False
    fraction: float = 0.0
    nominal: bool = False
    boxes: list[np.ndarray] = field(default_factory=list)
    terminal_starts: Ellipsoid | None = None
    bounds: np.ndarray | None = None
    last_errors: np.ndarray | None = None

    @property
    def outcome(self) -> Outcome:
        """Whether the claim is proved, refuted or undecided."""
        if self.failure is not None:
            return "refuted"
        if self.fraction == 1:
            return "proved"
        return "undecided"


def certificate_of(task: Task, controller: Controller, findings: Findings) -> Certificate:
    """Write the verifier's findings as a certificate.

    Args:
        task: The task that was verified.
        controller: The controller that was verified.
        findings: What the verifier found.

    Returns:
        The certificate, which has no region yet.
    """
    n = task.plant.n_states
    boxes = None
    case = None
    distance = None
    bounds = None
    if findings.outcome == "proved":
        assert findings.last_errors is not None
        assert findings.bounds is not None
        boxes = task.case_set.starts
        distance = np.abs(findings.last_errors[:, :n]).max(axis=0)
        partly_covered = task.case_set.judged[~is_covered(task, task.case_set.boxes[:, 0])].any(axis=0)
        pairs = zip(task.objectives, np.where(partly_covered, np.inf, findings.bounds).tolist(), strict=True)
        bounds = {name: _bound(task.objectives[name], bound) for name, bound in pairs if math.isfinite(bound)}
    elif findings.boxes:
        boxes = np.array(findings.boxes)
    if findings.outcome == "refuted" and findings.failure is not None:
        case = findings.failure.case
    last_errors = None
    if findings.last_errors is not None:
        last_errors = dict(zip(task.signals, findings.last_errors.T.tolist(), strict=True))
    proof_scope = task.plant.proof_scope
    assert proof_scope is not None
    return Certificate(
        outcome=findings.outcome,
        summary=_summary(task, findings, bounds or {}),
        share=findings.fraction,
        counterexample=None if case is None else task.loop_setup.case_layout.resolve_all(case).x,
        failing_case=None if case is None else dict(zip(task.case_layout.columns, case.tolist(), strict=True)),
        assumptions=_assumptions(task, controller, findings),
        states=tuple(task.plant.states),
        target=task.operating_point.x,
        distance=distance,
        last_errors=last_errors,
        bounds=bounds,
        plant_digest=task.plant.digest,
        controller_digest=controller.digest,
        seconds=round(findings.seconds, 2),
        start_set=task.case_set.starts,
        bands=task.bands,
        ranges=dict(task.uncertain),
        conditions=proof_scope.conditions,
        horizon=task.horizon if findings.to_horizon else None,
        objectives=proof_scope.objectives,
        nominal=findings.nominal or None,
        noise_left_out=task.noisy or None,
        left_out=tuple(left_out(task)) or None,
        integrator=task.plant.integrator.description,
        sensing=proof_scope.sensing,
        core=findings.terminal_starts,
        boxes=boxes,
    )


def _bound(objective: Objective, value: float) -> float:
    """A bound as the certificate states it: rounded up, except for a time, which is a number of samples."""
    return significant(value) if objective.definition.is_a_time else naming.rounded_up(value)


def _cases(task: Task) -> str:
    """The words for the cases that a proof covers, such as "in every scenario and for every value of mass"."""
    where = "in every scenario" if task.scenarios else "from every start"
    if not all(scenario.rests for scenario in task.scenarios.values()):
        where = "in every other scenario" if any(each.rests for each in task.scenarios.values()) else "from every start"
    return f"{where} and for every value of {', '.join(task.uncertain)}" if task.uncertain else where


def _summary(task: Task, findings: Findings, bounds: dict[str, float]) -> str:
    if findings.outcome == "proved" and findings.last_errors is not None:
        without = ["the sensors' noise"] * task.noisy + left_out(task)
        proved = f"Proved without {listed(without)}" if without else "Proved"
        units = {name: naming.unit_of(task, task.objectives[name]) for name in bounds}
        at_most = ", ".join(f'"{name}" {naming.at_most(units[name], bound)}' for name, bound in bounds.items())
        ending = _final_behaviour(task, findings, findings.last_errors)
        limits = f"{proved}: {_cases(task)}, the loop keeps the limits {ending}."
        if task.plant.resolution is not None:  # a relay's travel, say, is nothing like that of the command
            return f"{limits} It takes the inputs to be continuous, so it does not bound the ripple of their levels."
        return f"{limits}{BOUNDS_FOLLOW}{at_most}. Such bounds may be loose." if bounds else limits
    if findings.failure is not None:
        case = naming.case(task, findings.failure.case.tolist())
        return f"Refuted: in simulation {case}, {findings.failure.how}. {findings.obstacle}".strip()
    nominal = " At the nominal parameters, all are." if findings.nominal else ""
    percent = math.floor(1000 * findings.fraction) / 10
    found = f"{percent:g}% of the cases{' over the ranges' if findings.nominal else ''} are proved"
    return f"Undecided: {found}, and no failing one was found.{nominal} {advice_for(task, findings)}"


def why_no_proof(controller: Controller) -> str:
    """Say why the verifier cannot take a controller's law.

    Args:
        controller: Any controller.

    Returns:
        A sentence, or nothing if it can.
    """
    if controller.iterates:
        return "No proof is possible, since it solves an optimisation problem in each sample."
    if len(controller.gain_memory(np.zeros(controller.n_memory))):
        return "No proof is possible, since its gains adapt as it runs."
    return ""


def advice_for(task: Task, findings: Findings) -> str:
    """Say what to try after an undecided proof.

    Args:
        task: The task that was verified.
        findings: What the verifier found.

    Returns:
        The obstacle if there was one, and otherwise advice in one or two sentences.
    """
    if findings.obstacle:
        return findings.obstacle
    if not findings.unprovable:
        return "Raise the budget, narrow the ranges, or keep the runs further from the limits."
    if is_quantised(task):
        return "At its worst, the sensors' rounding may be too much. Widen the band, or use finer sensors."
    return "Not even one single case could be proved. Smooth any jump (sign, where), or give the loop more room."


def _final_behaviour(task: Task, findings: Findings, last_errors: np.ndarray) -> str:
    """The clause of a proof's summary that says how the runs end."""
    if findings.to_horizon:
        return f"for {task.horizon:g} s, and no objective becomes bad. Nothing is claimed after that"
    names = [name for name in task.signals if name in (task.bands or task.named_states or task.plant.states)]
    sizes = np.abs(last_errors).max(axis=0)
    places = [task.signals.index(name) for name in names]
    if (sizes < _ROUNDING * task.scaling.signals)[places].all():
        return "and converges to the target"
    bounds = {task.signals[place]: naming.rounded_up(sizes[place]) for place in places}
    near = ", ".join(f"{name} within {naming.at_most(task.unit(name), bound)}" for name, bound in bounds.items())
    return f"and {'ends' if is_quantised(task) else 'converges'} with {near} of the target"


def _assumptions(task: Task, controller: Controller, findings: Findings) -> tuple[str, ...]:
    plant = task.plant
    model = f"The plant is the sampled map: every {plant.dt:g} s, {plant.integrator.description}"

    limits = f"Limits hold between the samples too, on a grid of {len(plant.grid)} points in each."
    if len(plant.grid) == 1:
        limits = "Limits hold at the samples. The plant as it is modelled has no peaks that matter between them."

    values = [
        f"{name} in {list(task.uncertain[name])}"
        if name in task.uncertain
        else f"{name} = {np.asarray(value).tolist()}"
        for name, value in plant.params.items()
    ]
    parameters = f"The parameters are constant, but for a scenario's signals: {', '.join(values)}."

    sensing = "The controller sees the exact state, with no noise, delay, bias or model error."
    if not task.ideal:
        sensing = "Sensors and inputs have their delays, resolutions and slews. Noise and bias are left out."
    if controller.n_memory:
        sensing += " The controller starts from reset, or has taken over in a scenario without a start."

    assumptions = [
        f"{model}, with the input held and within its limits.",
        limits,
        *([parameters] if values else []),
        sensing,
        "The formulas hold in real arithmetic. Rounding in a deployed controller, such as float32, is not covered.",
        "The proof rounds outward, and allows the C library's functions an error of 64 units in the last place.",
    ]
    if set(task.uncertain) & set(task.delay_parameters) and plant.method != "discrete":
        assumptions.append("Inside its range, an uncertain dead time is interpolated within each quarter of a sample.")
    if task.plant.resolution is not None:
        assumptions.append("Each input takes the very value that the law asks for. Its rounding to levels is left out.")
    if forced := [name for name, scenario in task.scenarios.items() if not scenario.rests]:
        assumptions.append(f"A scenario that never comes to rest is only simulated: {', '.join(forced)}.")
    if task.uncertain and findings.terminal_starts is not None:
        assumptions.append("Starts beyond the spec's own are proved only at the nominal parameters.")
    return tuple(assumptions)
