"""How a controller's score holds up under disturbances that the spec does not state."""

import math
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.controllers import Controller
from gym_lyapunov.loop import Perturbation
from gym_lyapunov.loop.process import UNPERTURBED
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.tasks import Task

BIAS_FRACTION = NOISE_FRACTION = 0.01  # of each signal's scale
_NO_OFFSET = 1e-9  # of the state's scale
_WATCHED_LENGTHS = 2  # many of these runs never come to rest, and to follow each for long would take seconds


@dataclass(frozen=True)
class Performance:
    min_satisfaction: float  # 0 for a lasting oscillation
    offset: float | None  # the worst final error of the watched signal, or None if a limit was exceeded
    oscillates: bool


@dataclass(frozen=True)
class RobustnessTest:
    """One departure from the spec, and how each controller fares under it."""

    condition: str
    signal: str  # the watched one
    controllers: dict[str, Performance]


def performances(
    task: Task, controller: Controller, seed: int = 0, progress: StageProgress = unwatched
) -> dict[str, Performance]:
    """On the spec itself, and then under each disturbance."""
    disturbances = {"as specified": UNPERTURBED, **_disturbances(task)}
    cases = tuning_cases(task, seed + 1)
    found: dict[str, Performance] = {}
    for label, perturbation in disturbances.items():
        progress(len(found) / len(disturbances))
        found[label] = _performance(task, controller, perturbation, cases)
    return found


def _disturbances(task: Task) -> dict[str, Perturbation]:
    bias = np.array([_round(BIAS_FRACTION * size) for size in task.scaling.u])
    biases = ", ".join(
        f"{name} {task.unit(name).text(size, '+.3g')}" for name, size in zip(task.plant.inputs, bias, strict=True)
    )
    disturbances = {f"input bias {biases}": Perturbation(bias=bias)}
    if not task.noisy:
        scales = task.scales
        noise = NOISE_FRACTION * np.array([scales.get(name, 0.0) for name in task.sensed])
        disturbances[f"sensor noise, {NOISE_FRACTION:.0%} of each signal's scale"] = Perturbation(noise=noise)
    return {**disturbances, "one more sample of delay": Perturbation(delay=1)}


def _performance(task: Task, controller: Controller, perturbation: Perturbation, cases: Cases) -> Performance:
    can_rest = not np.any(perturbation.noise)
    longest = _WATCHED_LENGTHS * task.scored_steps
    outcomes = Scorer.of(task, controller, perturbation).run(cases.values, longest=longest, to_rest=can_rest)
    errors = (
        outcomes.final[0] - task.operating_point.x
    ) / task.scaling.x  # a transfer function's outputs are linear in these
    scale = task.scales[task.watched_signal]
    (row,) = task.scaling.model.rows([task.watched_signal])
    offset = float(scale * max(errors[:, row != 0] @ row[row != 0], key=abs))
    if abs(offset) < _NO_OFFSET * scale:
        offset = 0.0
    oscillates = bool(outcomes.oscillates.any())
    degree = 0.0 if oscillates else float(satisfactions(task, cases, outcomes).min())
    return Performance(degree, None if outcomes.exceeded.any() else offset, oscillates)


def _round(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(value))
    return min((step * decade for step in (1, 2, 5, 10)), key=lambda option: abs(math.log(option / value)))
