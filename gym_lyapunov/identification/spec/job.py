"""A first job for a fitted plant: a set-point step and a load that its inputs can manage, with objectives to suit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use
from pydantic import TypeAdapter

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.identification.choice import Identified
from gym_lyapunov.identification.experiment import suffixes
from gym_lyapunov.identification.spec.document import Document, rounded
from gym_lyapunov.identification.spec.plants import PARAMETER_DIGITS, Draft
from gym_lyapunov.linear import linearize
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Number
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.loading import plant_of, task_of
from gym_lyapunov.tasks.margins import Margins
from gym_lyapunov.tasks.spec import MAX_STEPS
from gym_lyapunov.tasks.units import DEGREES
from gym_lyapunov.trim import find_operating_point

_MOST_UNCERTAIN = 8  # each more doubles the corners
_LONGEST_UNIT = 30  # characters
# Fractions of the ranges and of the job, which are tried in turn until the inputs can hold every corner.
_ATTEMPTS = ((1, 1), (1, 0.5), (1, 0.25), (0.5, 0.5), (0.25, 0.5), (0.1, 0.25))

# Sizes. An input's room is the distance from its value at rest to the nearer limit.
_STEP_OF_THE_RANGE = 0.25  # of an output's logged range
_STEP_OF_THE_ROOM = 0.3
_LOAD_OF_THE_ROOM = 0.15
_ERROR_OF_THE_ROOM = 0.2  # what the margins' input error may take
_BAND = 0.05  # of the step
_BAND_NOISES = 3  # standard deviations
_BAND_LEVELS = 1.5  # steps of the resolution
_BAD_OVERSHOOT = 6  # bands

# Speeds.
_DELAY_PHASE = 0.8  # radians that the dead time may take at the bandwidth
_UNSTABLE_FACTOR = 2  # times an unstable pole, which the bandwidth must exceed
_TIME_CONSTANTS = 3  # of the closed loop, in which a step settles to 5%
_SLOWER_RECOVERY = 1.5  # since a load fades with the plant's own lag too
_BAD_FACTOR = 4  # times the good time
_HORIZON_FACTOR = 1.5  # times the last bad time
_SAMPLES_PER_SETTLING = 40


class JobSizes(NamedTuple):
    """The sizes of a job.

    Attributes:
        steps: That of each set-point.
        loads: That of the load on each input.
        settling: A good settling time, in seconds.
        input_error: The fraction by which the inputs may be off, and still have room.
    """

    steps: np.ndarray
    loads: np.ndarray
    settling: float
    input_error: float


class Completed(NamedTuple):
    """A finished spec.

    Attributes:
        task: Its task, or why it must be edited before it can be designed for.
        width: The fraction of each range that is under `uncertain`.
    """

    task: Task | InputError
    width: float


def completed(draft: Draft, found: Identified) -> Completed:
    """Give a draft its ranges, sensors and units, and a job unless the user has stated one.

    Parameters that can stand in for each other have wide ranges, whose far corners the logs rule out. Where the inputs
    could not hold those corners, the ranges are narrowed.

    Args:
        draft: Its document is changed.
        found: The model.

    Returns:
        The task.
    """
    document = draft.document
    _put_ranges(document, found, 1.0)
    _put_sensors(document, found)
    refusals = []
    try:
        with located(""):
            put_the_job = (lambda size: None) if document.get("objectives") else _with_a_target(draft, found)
    except InputError as error:
        return Completed(error, 1.0)
    for width, size in _ATTEMPTS:
        _put_ranges(document, found, width)
        put_the_job(size)
        try:
            with located(""):
                return Completed(task_of(document.data, document.folder), width)
        except InputError as error:
            refusals.append(error)
    _put_ranges(document, found, 1.0)
    put_the_job(1.0)
    return Completed(refusals[0], 1.0)


def _put_ranges(document: Document, found: Identified, width: float) -> None:
    is_new = not document.get("uncertain")
    by_effect = sorted(found.ranges, key=lambda name: -found.ranges[name].effect)
    for name, own in found.ranges.items():
        if own.low < own.high and (name in by_effect[:_MOST_UNCERTAIN] or document.get("uncertain", name)):
            fraction = 1.0 if own.is_a_delay else width
            ends = [own.value + fraction * (end - own.value) for end in (own.low, own.high)]
            document.put("uncertain", name, value=[rounded(end, PARAMETER_DIGITS - 1) for end in ends])
    if is_new and document.get("uncertain"):
        text = "EDIT: these are from the logs. Widen them for whatever else changes in service."
        if len(by_effect) > _MOST_UNCERTAIN:
            text += f"\nThey are the {_MOST_UNCERTAIN} that matter most, and fit.json has the others."
        document.comment("uncertain", text=text)


def _put_sensors(document: Document, found: Identified) -> None:
    """What the user has said of a sensor or a unit stays."""
    experiment = found.experiment
    given = document.get("sensors")
    if isinstance(given, str | list):
        document.put("sensors", value={name: {} for name in ([given] if isinstance(given, str) else given)})
    for signal, (noise, resolution) in zip(experiment.outputs, found.sensors, strict=True):
        seen = {name: rounded(value) for name, value in {"noise": noise, "resolution": resolution}.items() if value}
        own = document.get("sensors", signal.name)
        if not given or signal.name in document.keys("sensors"):
            document.put("sensors", signal.name, value={**seen, **(own if isinstance(own, Mapping) else {})})
    for signal in (*experiment.inputs, *experiment.outputs):
        if 0 < len(signal.unit) <= _LONGEST_UNIT and not document.get("units", signal.name):
            as_logged = {"name": signal.unit, "factor": 1} if DEGREES.match(signal.unit) else signal.unit
            document.put("units", signal.name, value=as_logged)


def _with_a_target(draft: Draft, found: Identified) -> Callable[[float], None]:
    """Put the target, the sampling time and any margins. The result puts the job, at a fraction of its size."""
    document = draft.document
    if not document.get("target"):
        document.put("target", value=draft.target, comment="EDIT: where the plant is to be held.")
        if draft.guess and not document.get("guess"):
            document.put("guess", value=draft.guess)
    spec = document.data
    plant = plant_of(spec, document.folder)
    target = _numbers(spec["target"])
    job = _job(plant, target, _numbers(spec.get("guess") or {}), found)
    dt = plant.dt
    if draft.step is not None:
        multiple = max(math.floor(rounded(job.settling / _SAMPLES_PER_SETTLING / draft.step, 1)), 1)
        dt = rounded(multiple * draft.step, 3)
        document.put("plant", "dt", value=dt)
        if plant.method == "euler":
            document.put("plant", "substeps", value=multiple)
    if job.input_error < Margins().input_error and not document.get("margins"):
        comment = "The usual 10% of the input would not fit within its limits. Take this out if you widen those."
        document.put("margins", value={"input_error": rounded(job.input_error, 2)}, comment=comment)
    return lambda size: _put_job(
        draft, found, plant, target, job._replace(steps=size * job.steps, loads=size * job.loads), dt
    )


def _numbers(entries: object) -> dict[str, float]:
    return TypeAdapter(dict[str, Number]).validate_python(entries)


def _job(plant: Plant, target: dict[str, float], guess: dict[str, float], found: Identified) -> JobSizes:
    """From the linearisation at the target."""
    point = find_operating_point(plant, target, guess)
    method = "discrete" if plant.method == "discrete" else "euler"  # an Euler step has the Jacobian itself
    model = linearize(replace(plant, method=method, substeps=None), point, list(target), dead_time=False)
    n = plant.n_states
    system = np.block([[(model.A - np.eye(n)) / plant.dt, model.B / plant.dt], [model.C, 0 * model.D]])
    room = np.abs(plant.input_limits - point.u).min(axis=0)

    experiment = found.experiment
    logged = dict(
        zip((each.name for each in experiment.outputs), np.ptp(experiment.output_extent, axis=0), strict=True)
    )
    spans = np.array([logged.get(name) or np.ptp(plant.states.get(name, (0, 1))) for name in target])
    input_per_step = room[:, None] * np.linalg.pinv(system * np.r_[np.ones(n), room], rcond=TINY)[n:, n:]
    affordable = _STEP_OF_THE_ROOM / np.abs(input_per_step / room[:, None]).max(axis=0).clip(TINY)
    steps = np.minimum(_STEP_OF_THE_RANGE * spans, affordable)

    def gains(frequency: float) -> np.ndarray:
        """From the inputs' room to the steps."""
        states = np.linalg.solve(1j * frequency * np.eye(n) - system[:n, :n], system[:n, n:] * room)
        return np.asarray(model.C @ states / steps[:, None])

    delays = [each.high for name, each in found.ranges.items() if each.is_a_delay and name in plant.params]
    delay = max([float(plant.dead_times.max()), *delays]) + plant.dt + _inverse_response(system, n)
    frequencies = np.geomspace(0.1 / experiment.longest, _DELAY_PHASE / delay, 60)
    reached = [each for each in frequencies if np.linalg.svd(gains(each), compute_uv=False).min() >= 1]
    growth = np.linalg.eigvals(system[:n, :n]).real.max()
    bandwidth = max(*reached, frequencies[0], _UNSTABLE_FACTOR * growth)
    loads = room * np.minimum(_LOAD_OF_THE_ROOM, 0.5 / np.abs(gains(bandwidth)).max(axis=0).clip(TINY))
    input_error = _ERROR_OF_THE_ROOM * (room / np.abs(point.u).clip(TINY)).min()
    return JobSizes(steps, loads, delay + _TIME_CONSTANTS / bandwidth, float(input_error))


def _inverse_response(system: np.ndarray, n_states: int) -> float:
    """The seconds that the zeros in the right half-plane cost, which is about as a dead time would."""
    if system.shape[0] != system.shape[1]:
        return 0.0
    zeros = scipy.linalg.eigvals(system, np.diag(np.arange(len(system)) < n_states).astype(float))
    return float(2 * (1 / zeros[np.isfinite(zeros) & (zeros.real > 0)]).real.sum())


def _put_job(draft: Draft, found: Identified, plant: Plant, target: dict[str, float], job: JobSizes, dt: float) -> None:
    document = draft.document
    experiment = found.experiment
    is_new = not document.get("objectives")
    good = rounded(job.settling, 2)
    recovery = rounded(_SLOWER_RECOVERY * job.settling, 2)
    if not document.get("horizon"):
        horizon = min(rounded(_HORIZON_FACTOR * _BAD_FACTOR * recovery, 2), rounded(MAX_STEPS * dt / 2, 2))
        document.put("horizon", value=horizon)
    ends = suffixes(list(target))
    steps = [f"step{end}" for end in ends]
    loads = list(draft.loads.values())
    for scenario, (name, value), step in zip(steps, target.items(), job.steps, strict=True):
        document.put("scenarios", scenario, value={"target": {name: rounded(value + step, 2, step)}})
    for name, load in zip(loads, job.loads, strict=True):
        document.put("scenarios", name, value={"params": {name: rounded(plant.params[name] - load, 2, load)}})
    sensors = dict(zip((each.name for each in experiment.outputs), found.sensors, strict=True))
    for name, end, scenario, step in zip(target, ends, steps, job.steps, strict=True):
        noise, resolution = sensors.get(name, (0.0, 0.0))
        band = rounded(max(_BAND * step, _BAND_NOISES * noise, _BAND_LEVELS * resolution), 2)
        objectives = {
            "fast": {"settle": name, "band": band, "good": good, "bad": rounded(_BAD_FACTOR * good), "in": steps},
            "calm": {"overshoot": name, "good": band, "bad": rounded(_BAD_OVERSHOOT * band), "in": scenario},
            "recover": {
                "settle": name,
                "band": band,
                "good": recovery,
                "bad": rounded(_BAD_FACTOR * recovery),
                "in": loads,
            },
        }
        for key, objective in objectives.items():
            document.put("objectives", key + end, value=objective)
    if is_new:
        document.comment("scenarios", text="EDIT: what happens in service. A load is added to an input.")
        text = "EDIT: each scores 1 up to good, and 0 from bad. These suit the plant's speed, and may not suit you."
        document.comment("objectives", text=text)
    if not document.get("pid"):
        document.put("pid", value="full", comment="For hardware that takes only gains, write PI or PID.")
