"""Reading the user's spec and logs for a fit of their own equations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import MAX_YAML_BYTES, JsonObject, PathLike, read_bytes, read_yaml
from gym_lyapunov.identification.equations.structure import GreyBoxProblem, require_signals
from gym_lyapunov.identification.experiment import LoggedData, LoggedSignal, read_experiment
from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.spec.document import Document
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import slew_limited
from gym_lyapunov.tasks.loading import plant_of, spec_path


def read_given(spec: PathLike, free: Sequence[str], logged: LoggedData) -> tuple[GreyBoxProblem, Document]:
    """Read a spec's plant, and the logs of its signals.

    Args:
        spec: The file, or the name of a built-in one. It needs no key but `plant`.
        free: The parameters to fit.
        logged: Its inputs may include logged parameters, and its outputs states.

    Returns:
        The problem to fit, and the spec as it was typed.
    """
    path = spec_path(spec)
    data = read_yaml(path)
    with located(spec):
        if isinstance(data.get("plant"), str):
            raise InputError("plant: to take the fitted values, it must be written out with dynamics and params")
        plant = plant_of(data, path.parent)
        sensor_delay = _sensor_delay(data, plant, logged.outputs)
    require_signals(plant, [each.name for each in logged.inputs], [each.name for each in logged.outputs], free)
    order = [*plant.inputs, *plant.params]
    inputs = sorted(logged.inputs, key=lambda each: order.index(each.name))
    grid = None if plant.method == "rk4" and plant.substeps is None else plant.dt
    wrap = data.get("wrap") or ()
    experiment = read_experiment(logged._replace(inputs=inputs), grid, [wrap] if isinstance(wrap, str) else wrap)
    experiment = replace(
        experiment,
        records=[_slewed(record, plant) for record in experiment.records],
        tests=[_slewed(record, plant) for record in experiment.tests],
    )
    structure = GreyBoxProblem(plant, experiment, list(dict.fromkeys(free)), sensor_delay)
    return structure, Document(path.parent, read_bytes(path, MAX_YAML_BYTES))


def _sensor_delay(data: JsonObject, plant: Plant, outputs: Sequence[LoggedSignal]) -> float:
    """The one that all logged outputs share, which acts as a delay of the inputs does."""
    sensors = data.get("sensors")
    entries = [sensors.get(each.name) if isinstance(sensors, Mapping) else None for each in outputs]
    with located("sensors"):
        delays = {Sensor.model_validate(each or {}).with_nominal_delay(plant.params).delay for each in entries}
        if len(delays) > 1:
            raise InputError("the logged ones have different delays. Shift their columns by those, and leave them out.")
    return delays.pop()


def _slewed(record: Record, plant: Plant) -> Record:
    """A log holds the commands, which an actuator with a slew limit follows late."""
    u = record.u.copy()
    for place in np.flatnonzero(plant.largest_moves):
        move = plant.largest_moves[place] * record.dt / plant.dt
        last = record.input_before[place]
        for row, command in enumerate(record.u[:, place]):
            u[row, place] = last = slew_limited(command, last, move)
    return replace(record, u=u)
