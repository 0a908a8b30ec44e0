"""How a controller's score holds up under disturbances that the spec does not state."""

import math
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.controllers import Controller
from gym_lyapunov.loop import Perturbation
from gym_lyapunov.loop.setup import UNPERTURBED
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.tasks import Task

BIAS_FRACTION = 0.01  # of each input's scale
NOISE_FRACTION = 0.01  # of each measured signal's scale: the half-width of uniform noise
_NO_OFFSET = 1e-6  # of the watched signal's scale: a smaller offset is the last of a transient
_WATCHED_LENGTHS = 2  # many of these runs never come to rest, and to follow each for long would take seconds


@dataclass(frozen=True)
class Performance:
    """How a controller does under one disturbance.

    Attributes:
        min_satisfaction: Its score, which is 0 if a run keeps oscillating.
        offset: The worst final error of the watched signal, in that signal's units. None if a limit was exceeded.
        oscillates: Whether any run keeps oscillating. That is not tested under added noise.
    """

    min_satisfaction: float
    offset: float | None
    oscillates: bool


@dataclass(frozen=True)
class RobustnessTest:
    """One departure from the spec, and how each controller fares under it.

    Attributes:
        condition: The departure in words, such as "one more sample of delay".
        signal: The name of the watched signal, whose offset is given.
        controllers: The performance of each controller, by its name.
    """

    condition: str
    signal: str
    controllers: dict[str, Performance]


def performances(
    task: Task, controller: Controller, seed: int = 0, progress: StageProgress = unwatched
) -> dict[str, Performance]:
    """Score a controller as specified, and then under an input bias, sensor noise and one more sample of delay.

    Args:
        task: The task to score on. If its sensors are noisy already, the test with noise is left out.
        controller: The controller that closes the loop.
        seed: That of the design. The cases are drawn with the next one, so that they differ from those of the tuning.
        progress: Called with the fraction of the work that is done.

    Returns:
        The performance under each condition, by a description of that.
    """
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
    noiseless = not np.any(perturbation.noise)
    longest = _WATCHED_LENGTHS * task.scored_steps
    outcomes = Scorer.of(task, controller, perturbation).run(cases.values, longest=longest, to_rest=noiseless)
    # A transfer function's outputs are linear in these errors of the states.
    errors = (outcomes.final[0] - task.operating_point.x) / task.scaling.x
    scale = task.scales[task.watched_signal]
    (row,) = task.scaling.model.rows([task.watched_signal])
    scaled_offsets = errors[:, row != 0] @ row[row != 0]
    offset = float(scale * max(scaled_offsets, key=abs))
    if abs(offset) < _NO_OFFSET * scale:
        offset = 0.0
    oscillates = bool(outcomes.oscillates.any())
    lowest = 0.0 if oscillates else float(satisfactions(task, cases, outcomes).min())
    return Performance(lowest, None if outcomes.exceeded.any() else offset, oscillates)


def _round(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(value))
    return min((step * decade for step in (1, 2, 5, 10)), key=lambda option: abs(math.log(option / value)))
