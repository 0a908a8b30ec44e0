"""The `plant` of a fitted spec, for each kind of model."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gym_lyapunov.identification.choice import Identified
from gym_lyapunov.identification.equations.structure import GreyBoxProblem
from gym_lyapunov.identification.experiment import Experiment, suffixes
from gym_lyapunov.identification.model import FittedModel
from gym_lyapunov.identification.network import NetworkShape
from gym_lyapunov.identification.spec.document import Document, rounded
from gym_lyapunov.identification.state_space import StateSpaceModel
from gym_lyapunov.identification.transfer_functions.model import OFFSET, TransferModel
from gym_lyapunov.plants import neural

PARAMETER_DIGITS = 5
_LEVEL_DIGITS = 4  # of a signal's range
_WEIGHT_DIGITS = 7
_DELAY_SAMPLES = 100  # the most that the longest dead time has at first, so that the plant can be built
_OUTPUT_ROOM = 0.5  # of an output's logged range, on each side
_HIDDEN_ROOM = 0.25  # of a hidden state's range, on each side
_LEAST_REACH = 0.25  # of an input's logged range, on each side of the value that holds an integrator still


class Draft(NamedTuple):
    """A spec with its plant, and what is needed to give it a job.

    Attributes:
        document: The spec so far.
        target: A set-point within the logs for each of the outputs that the inputs can hold.
        guess: Rough values of states and inputs there.
        loads: For each input, the name of the parameter that is added to it.
        step: The sampling time must be a multiple of this, in seconds. It is None if the user has chosen one.
    """

    document: Document
    target: dict[str, float]
    guess: dict[str, float]
    loads: dict[str, str]
    step: float | None


def transfer_draft(found: Identified, folder: Path) -> Draft:
    """Write transfer functions about the middle of the inputs' logged ranges.

    Args:
        found: The model, with an estimate for each output.
        folder: The spec's.

    Returns:
        The draft.
    """
    experiment = found.experiment
    document = Document(folder)
    inputs = [each.name for each in experiment.inputs]
    u = _steady_inputs(found)
    point = _levels(inputs, u, experiment.input_extent)
    limits = {}
    for estimate in found.estimates:
        model = _transfer_model(estimate)
        name = experiment.outputs[model.output].name
        for source, shape in model.elements():
            document.put("plant", "transfer", name, inputs[source], value=shape.text(model.suffix(source)))
        logged = experiment.output_extent[:, [model.output]]
        point |= _levels([name], [_steady_output(estimate, u)], logged)
        room = _OUTPUT_ROOM * np.ptp(logged)
        ends = min(logged.min(), point[name] - room) - room, max(logged.max(), point[name] + room) + room
        is_a_state = len(list(model.elements())) == 1 and not model.curved_output
        limits["states" if is_a_state else "limits", name] = [rounded(end, 2, room) for end in ends]
    document.comment(
        "plant", "transfer", text="They relate the deviations from the operating point. Times are in seconds."
    )
    for name, ranged in found.ranges.items():
        document.put("plant", "params", name, value=rounded(ranged.value, PARAMETER_DIGITS))
    document.put("plant", "operating_point", value=point)
    for estimate in found.estimates:
        _put_curves(document, estimate)
    reach = _LEAST_REACH * np.ptp(experiment.input_extent, axis=0)
    low, high = experiment.input_extent
    loads = _put_inputs(document, found, np.array([np.minimum(low, u - reach), np.maximum(high, u + reach)]))
    for (key, name), bounds in limits.items():
        document.put("plant", key, name, value=bounds)
    for key in {key for key, _ in limits}:
        document.comment(
            "plant", key, text="EDIT: the logged range with some room. Give the values that must never be passed."
        )
    outputs = [each.name for each in experiment.outputs[: len(inputs)]]
    guess = {name: point[name] for name in inputs} if len(inputs) > len(outputs) else {}
    return Draft(document, {name: point[name] for name in outputs}, guess, loads, experiment.log_dt)


def network_draft(found: Identified, folder: Path) -> Draft:
    """Write a network, with the logged ranges as its limits.

    Args:
        found: The model, whose one estimate is a network.
        folder: The spec's.

    Returns:
        The draft.
    """
    experiment = found.experiment
    (estimate,) = found.estimates
    assert isinstance(estimate.model, StateSpaceModel)
    shape = NetworkShape(experiment)
    document = Document(folder)
    document.put("plant", "dynamics", value=f"{neural.__name__}:{neural.dynamics.__name__}")
    document.put(
        "plant", "method", value="euler", comment="It was fitted with Euler steps of dt / substeps. Keep that ratio."
    )
    for name, ranged in found.ranges.items():
        document.put("plant", "params", name, value=rounded(ranged.value, PARAMETER_DIGITS))
    loads = _put_inputs(document, found, experiment.input_extent, shape.delays)
    for name, values in {"center": shape.center, "scale": shape.scale, **shape.matrices(estimate.values)}.items():
        digits = 2 * _WEIGHT_DIGITS if name == "center" else _WEIGHT_DIGITS
        document.put("plant", "params", name, value=np.vectorize(rounded)(values, digits))

    outputs = [each.name for each in experiment.outputs]
    states = estimate.model.states_of(estimate)
    hidden = states[:, len(outputs) :]
    hidden_extent = [hidden.min(axis=0), hidden.max(axis=0)] + _HIDDEN_ROOM * np.outer([-1, 1], np.ptp(hidden, axis=0))
    names = [*outputs, *(f"{name} hidden" for name in outputs)]
    for name, ends in zip(names, np.hstack([experiment.output_extent, hidden_extent]).T, strict=True):
        document.put("plant", "states", name, value=[rounded(end, _LEVEL_DIGITS, np.ptp(ends)) for end in ends])
    document.comment(
        "plant", "states", text="The network knows only what was logged, so do not widen these or the inputs' limits."
    )
    n_held = len(experiment.inputs)
    target = _levels(outputs, np.median(states[:, : len(outputs)], axis=0), experiment.output_extent, 2)
    return Draft(document, dict(list(target.items())[:n_held]), {}, loads, experiment.dt)


def equations_draft(found: Identified, structure: GreyBoxProblem, document: Document) -> Draft:
    """Put the fitted parameters, dead times and offsets into the user's own spec.

    Args:
        found: The model, whose one estimate is of the user's equations.
        structure: The plant and the experiment.
        document: The user's spec, which is changed.

    Returns:
        The draft.
    """
    experiment = found.experiment
    plant = structure.plant
    (estimate,) = found.estimates
    values = estimate.values
    first = {each.name: float(each.value(each.first)) for each in structure.shared}
    for name in structure.free:
        document.put("plant", "params", name, value=rounded(values[name], PARAMETER_DIGITS))
    for name, delay, load in zip(plant.inputs, structure.delays, structure.loads, strict=True):
        keys: dict[str, object] = {}
        if delay in found.ranges:
            keys["delay"] = delay
            document.put("plant", "params", delay, value=rounded(values[delay], PARAMETER_DIGITS))
        elif values[delay] != first[delay]:
            keys["delay"] = rounded(values[delay], 2 * PARAMETER_DIGITS)
        if values[load] != first[load] or not document.get("objectives"):
            keys["offset"] = load
            document.put("plant", "params", load, value=rounded(values[load], PARAMETER_DIGITS))
        given = document.get("plant", "inputs", name)
        if keys:
            document.put(
                "plant", "inputs", name, value={**(given if isinstance(given, Mapping) else {"limits": given}), **keys}
            )
    y, sources = structure.medians
    for signal, value in list(zip(experiment.inputs, sources, strict=True))[plant.n_inputs :]:
        document.put("plant", "params", signal.name, value=rounded(value, PARAMETER_DIGITS))

    outputs = [each.name for each in experiment.outputs]
    y = y - [values[name] for name in structure.sensor_offsets]
    target = dict(list(_levels(outputs, y, experiment.output_extent, 2).items())[: plant.n_inputs])
    rough = dict(zip(plant.signals, [*structure.state_at(y, sources, values), *sources], strict=False))
    guess = {name: rounded(value) for name, value in rough.items() if name not in target}
    return Draft(document, target, guess, dict(zip(plant.inputs, structure.loads, strict=True)), None)


def _transfer_model(estimate: FittedModel) -> TransferModel:
    assert isinstance(estimate.model, TransferModel)
    return estimate.model


def _levels(
    names: list[str], values: np.ndarray | list[float], extent: np.ndarray, digits: int = _LEVEL_DIGITS
) -> dict[str, float]:
    triples = zip(names, values, np.ptp(extent, axis=0), strict=True)
    return {name: rounded(value, digits, span) for name, value, span in triples}


def _steady_inputs(found: Identified) -> np.ndarray:
    """The middle of their ranges or, with integrators, the nearest point at which those stand still."""
    extent = found.experiment.input_extent
    spans = np.ptp(extent, axis=0)
    middle = extent.mean(axis=0)
    rows = np.zeros((len(found.estimates), len(middle)))
    needed = np.zeros(len(rows))
    for row, estimate in enumerate(found.estimates):
        model = _transfer_model(estimate)
        for source in (source for source, shape in model.elements() if shape.integrates):
            gain = estimate.values[f"gain{model.suffix(source)}"]
            rows[row, source] = gain * spans[source]
            needed[row] += gain * (estimate.mean_of_own(f"balance of {source}") - middle[source])
    return np.asarray(middle + spans * np.linalg.lstsq(rows, needed)[0])


def _steady_output(estimate: FittedModel, u: np.ndarray) -> float:
    """An integrator can rest anywhere, and does so in the middle of its logged range."""
    model = _transfer_model(estimate)
    experiment = model.experiment
    if model.integrates:
        return float(experiment.output_extent[:, model.output].mean())
    linear = estimate.mean_of_own(OFFSET)
    for source, _ in model.elements():
        curve = model.curve(estimate.coordinates, source)
        change = curve(u[source]) - curve(experiment.input_extent[:, source].mean())
        linear += float(estimate.values[f"gain{model.suffix(source)}"] * change)
    return float(model.curve(estimate.coordinates, None)(linear))


def _put_curves(document: Document, estimate: FittedModel) -> None:
    model = _transfer_model(estimate)
    for source in (*model.curved_inputs, *[None] * model.curved_output):
        experiment = model.experiment
        signal = experiment.outputs[model.output] if source is None else experiment.inputs[source]
        points = np.transpose(model.curve(estimate.coordinates, source))
        is_the_first = document.get("plant", "curves") is None
        document.put(
            "plant",
            "curves",
            signal.name,
            value=np.vectorize(rounded)(points, PARAMETER_DIGITS, np.ptp(points)).tolist(),
        )
        if is_the_first:
            document.comment(
                "plant", "curves", text="Points of [in, out]. An input's curve comes first, and an output's last."
            )


def _put_inputs(
    document: Document, found: Identified, limits: np.ndarray, delays: list[str] | None = None
) -> dict[str, str]:
    """With a sampling time for now. The result is the name of the load on each."""
    experiment: Experiment = found.experiment
    longest = max((each.high for each in found.ranges.values() if each.is_a_delay), default=0.0)
    dt = experiment.dt * max(math.ceil(longest / experiment.dt / _DELAY_SAMPLES), 1)
    document.put("plant", "dt", value=dt, comment="EDIT: the controller's sampling time, in seconds.")
    loads = {}
    for place, (signal, suffix) in enumerate(zip(experiment.inputs, suffixes(experiment.inputs), strict=True)):
        loads[signal.name] = f"load{suffix}"
        ends = [rounded(end, _LEVEL_DIGITS - 1, np.ptp(limits[:, place])) for end in limits[:, place]]
        delay = {} if delays is None else {"delay": delays[place]}
        document.put("plant", "params", loads[signal.name], value=0.0)
        document.put("plant", "inputs", signal.name, value={"limits": ends, **delay, "offset": loads[signal.name]})
    if delays is None:
        document.comment(
            "plant",
            "inputs",
            text="EDIT: the limits are those of the log. Give the actuator's own, and any safe value or slew.",
        )
    return loads
