"""What the verifier found, and the certificate that states it."""

import math
from dataclasses import dataclass, field

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.certificate import Cells, Certificate, Ellipsoid, Outcome
from gym_lyapunov.verify.refutation import Failure

_ROUNDED_UP = 1.06  # so that a distance with two digits is still a bound


@dataclass(frozen=True)
class Findings:
    seconds: float
    failure: Failure | None = None  # a start that fails in simulation
    obstacle: str = ""  # why no terminal set was found, and what to try
    share: float = 0.0  # of the start set that is proved; exactly 1 only if nothing is left
    boxes: list[np.ndarray] = field(default_factory=list)  # the proved parts of the start set
    terminal_starts: Ellipsoid | None = None
    distance: np.ndarray | None = None  # how far from the target each state can end
    cells: Cells | None = None
    region_note: str = ""

    @property
    def outcome(self) -> Outcome:
        if self.share == 1:
            return "proved"
        if self.failure is not None:
            return "refuted"
        return "undecided"


def certificate_of(task: Task, controller: Controller, findings: Findings) -> Certificate:
    boxes, counterexample = None, None
    if findings.outcome == "proved":
        boxes = task.starts
    elif findings.boxes:
        boxes = np.array(findings.boxes)
    if findings.outcome == "refuted" and findings.failure is not None:
        counterexample = findings.failure.start
    return Certificate(
        outcome=findings.outcome,
        summary=_summary(task, findings),
        share=findings.share,
        counterexample=counterexample,
        assumptions=_assumptions(task, controller, findings),
        states=tuple(task.plant.states),
        target=task.rest.x,
        distance=findings.distance,
        plant_digest=task.plant.digest,
        controller_digest=controller.digest,
        seconds=round(findings.seconds, 2),
        start_set=task.starts,
        bands=task.bands,
        integrator=task.plant.integrator.description,
        sensing=None if task.plant.duty is None else task.plant.duty.sensing,
        core=findings.terminal_starts,
        boxes=boxes,
        cells=findings.cells,
    )


def scope(task: Task) -> str:
    """Such as "at nominal parameters, without the sensors' noise"."""
    left_out = _left_out(task)
    return "at nominal parameters" + (f", without {' or '.join(left_out)}" if left_out else "")


def _left_out(task: Task) -> list[str]:
    parts = ["the scenarios' steps"] if task.agenda.moved or task.agenda.stepped else []
    if any(sensor.noise or sensor.resolution for sensor in task.sensed.values()):
        parts.append("the sensors' noise and resolution")
    return parts


def _summary(task: Task, findings: Findings) -> str:
    if findings.outcome == "proved" and findings.distance is not None:
        proved = f"Proved {scope(task)}" if task.uncertain or _left_out(task) else "Proved"
        near = _ROUNDED_UP * findings.distance.max()
        return f"{proved}: every start keeps the limits and converges to within {near:.1e} of the target."
    if findings.failure is not None:
        values = zip(task.plant.states, findings.failure.start, strict=True)
        start = ", ".join(f"{name} = {value:.6g}" for name, value in values)
        return f"Refuted: in simulation from {start}, {findings.failure.how}. {findings.obstacle}".strip()
    advice = findings.obstacle or "Raise the budget, narrow the start ranges, or keep the runs further from the limits."
    percent = math.floor(1000 * findings.share) / 10
    return f"Undecided: {percent:g}% of the start set is proved, and no failing start was found. {advice}"


def _assumptions(task: Task, controller: Controller, findings: Findings) -> tuple[str, ...]:
    plant = task.plant
    model = f"The plant is the sampled map: every {plant.dt:g} s, {plant.integrator.description}"

    limits = f"Limits hold between the samples too, on a grid of {len(plant.grid)} points in each."
    if len(plant.grid) == 1:
        limits = "Limits hold at the samples. The plant as it is modelled has no peaks that matter between them."

    parameters = "The parameters are nominal."
    if plant.params:
        values = ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in plant.params.items())
        parameters = f"The parameters are nominal: {values}."
    if task.uncertain:
        parameters += " The uncertain ranges are not covered."

    sensing = "The controller sees the exact state, with no noise, delay, bias or model error."
    if not task.ideal:
        sensing = "The controller reads its sensors with their delays, but with no noise, resolution or bias."
    if task.scenarios:
        sensing += " The target stays nominal, and a scenario without a start counts only as a start at rest."
    if controller.n_memory:
        sensing += " It starts from reset."

    assumptions = [
        f"{model}, with the input held and within its limits.",
        limits,
        parameters,
        sensing,
        "The formulas hold in real arithmetic. Rounding in a deployed controller, such as float32, is not covered.",
        "The proof rounds outward, and allows the C library's functions an error of 64 units in the last place.",
    ]
    if findings.region_note:
        assumptions.append(findings.region_note)
    return tuple(assumptions)
