"""Reading a spec file into a `Task`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter

from gym_lyapunov.errors import InputError, located, require_known, unknown
from gym_lyapunov.files import JsonObject, PathLike, read_yaml
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import Actuator
from gym_lyapunov.plants.adapters.curves import Curve
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.schema import Limits, Number, Positive, Seconds, Strict, is_name, seconds
from gym_lyapunov.tasks.references import find
from gym_lyapunov.tasks.task import Task
from gym_lyapunov.tasks.units import with_typed_degrees

SPECS = Path(__file__).parent / "specs"
STARTER = Path(__file__).parent / "starter"
BUILT_IN = tuple(sorted(path.stem for path in SPECS.glob("*.yaml")))
_GENERIC_NAMES = ("spec", "specs", "specification", "task", "config")
_FOR_TRANSFER = ("time_unit", "operating_point", "curves")
_PLANT_FORMS = "Give its dynamics, dt, states and inputs, or name a function without arguments that returns a Plant."


def _parameter(value: object) -> np.ndarray | float:
    if isinstance(value, list):
        if any(isinstance(item, bool) for item in value):
            raise InputError("expected numbers, not true or false")
        return np.array([_parameter(item) for item in value], dtype=np.float64)
    return value if isinstance(value, int) else TypeAdapter(Number).validate_python(value)


def _input(value: object) -> object:
    with located(""):
        return TypeAdapter(Actuator if isinstance(value, dict) else Limits).validate_python(value)


def _one_of_a_unit(value: object) -> object:
    """Read a bare unit, such as "min", as one of it."""
    return f"1 {value}" if isinstance(value, str) and value.isalpha() else value


class _PlantSpec(Strict):
    """The keys under `plant` in a spec file."""

    dynamics: str | None = None
    transfer: str | dict[str, str | dict[str, str]] | None = None
    time_unit: Annotated[Seconds, BeforeValidator(_one_of_a_unit)] | None = None
    operating_point: dict[str, Number] = Field(default_factory=dict)
    curves: dict[str, list[tuple[Number, Number]]] = Field(default_factory=dict)
    outputs: str | None = None
    limits: dict[str, Limits] = Field(default_factory=dict)
    params: dict[str, Annotated[Any, BeforeValidator(_parameter)]] = Field(default_factory=dict)
    dt: Seconds
    method: str = "rk4"
    substeps: Positive | None = None
    states: dict[str, Limits] = Field(default_factory=dict)
    inputs: dict[str, Annotated[Any, BeforeValidator(_input)]]


def load_task(spec: PathLike | Task) -> Task:
    """Read a task from a spec file. The plant's Python file is run, so load only a spec that you trust.

    Args:
        spec: The path of a YAML file, or the name of a built-in spec, such as "cartpole". A `Task` is returned as it
            is.

    Returns:
        The task, checked and with its equilibrium solved.

    Raises:
        InputError: If the file cannot be read, or the spec has a mistake. The message names the key and the remedy.

    Example:
        >>> from gym_lyapunov import load_task
        >>> task = load_task("heater")
        >>> task.horizon, list(task.scenarios), list(task.objectives)
        (900.0, ['warm', 'cool', 'draught', 'sun'], ['fast', 'calm', 'recover'])
    """
    if isinstance(spec, Task):
        return spec
    path = spec_path(spec)
    data = read_yaml(path)
    with located(spec):
        return task_of({"name": _name(path), **data}, path.parent)


def spec_path(spec: PathLike) -> Path:
    """Find the file of a spec, which may be given by the name of a built-in one."""
    path = SPECS / f"{spec}.yaml" if spec in BUILT_IN and not Path(spec).is_file() else Path(spec)
    if not path.exists() and not path.suffix:
        raise unknown("spec", str(spec), BUILT_IN)
    return path


def task_of(data: JsonObject, folder: Path) -> Task:
    """Build a task from the content of a spec file.

    Args:
        data: That content.
        folder: The one to which its paths are relative.

    Returns:
        The task.
    """
    plant = plant_of(data, folder)
    data = _with_dead_times_in_seconds(data)
    return Task.model_validate({**data, "plant": plant, "units": with_typed_degrees(data)}, context={"folder": folder})


def plant_of(data: JsonObject, folder: Path) -> Plant:
    """Build the plant alone from the content of a spec file, which then needs no other key.

    Args:
        data: That content.
        folder: The one to which its paths are relative.

    Returns:
        The plant.
    """
    require_known("key", data, Task.model_fields)
    _refuse_blanks(data)
    data = _with_dead_times_in_seconds(data)
    with located("plant"):
        return _plant(data.get("plant"), folder, _delay_parameters(data.get("sensors")))


def _refuse_blanks(value: object, path: tuple[str, ...] = ()) -> None:
    """Refuse a key without a value, as from wrong indentation. Only a section or a sensor may be left empty."""
    if path[:1] == ("learner",):  # its settings may be null
        return
    if value is None and len(path) > 1 and not (len(path) == 2 and path[0] in ("plant", "sensors")):
        raise InputError(f"{'.'.join(path)}: it has no value. Give one, check the indentation, or take the key out.")
    if isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) or entry is not None:
                _refuse_blanks(entry, (*path, str(key)))


def _delay_parameters(parts: object) -> list[str]:
    """The names that stand under `delay` in a spec's inputs or sensors."""
    entries = parts.values() if isinstance(parts, dict) else ()
    return [entry["delay"] for entry in entries if isinstance(entry, dict) and is_name(entry.get("delay"))]


def _with_dead_times_in_seconds(data: JsonObject) -> JsonObject:
    """Convert the parameters that give an input's or a sensor's dead time, which may be typed as "45 ms"."""
    plant = data.get("plant")
    if not isinstance(plant, dict):
        return data
    names = _delay_parameters(plant.get("inputs")) + _delay_parameters(data.get("sensors"))

    def converted(values: object) -> object:
        if not isinstance(values, dict):
            return values
        own = {name: value for name, value in values.items() if name in names}
        return values | {
            name: list(map(seconds, value)) if isinstance(value, list) else seconds(value)
            for name, value in own.items()
        }

    return {
        **data,
        "plant": {**plant, "params": converted(plant.get("params"))},
        "uncertain": converted(data.get("uncertain")),
    }


def _require_flags(params: Mapping[str, object], *functions: object) -> None:
    """Refuse true or false for a parameter that no function takes as a flag. It would otherwise pass for a number."""
    arguments = [
        each
        for function in functions
        if inspect.isfunction(function)
        for each in inspect.signature(function).parameters.values()
    ]
    flags = {each.name for each in arguments if isinstance(each.default, bool) or each.annotation in (bool, "bool")}
    for name, value in params.items():
        if isinstance(value, bool) and name not in flags:
            raise InputError(
                f"params.{name}: expected a number, not {value}. For a switch, write 1 or 0, or give the function's "
                "argument a default of True or False."
            )


def _name(path: Path) -> str:
    """The task's default name: the file's, or its folder's if the file has a generic name such as "spec"."""
    return (path.stem.casefold() in _GENERIC_NAMES and path.resolve().parent.name) or path.stem


def _plant(given: object, folder: Path, sensor_params: list[str]) -> Plant:
    """Build the plant from its keys, or from a reference to a function that returns it."""
    if isinstance(given, str):
        make = find(given, folder)
        try:
            plant = make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"calling {given} failed with {type(error).__name__}: {error}. {_PLANT_FORMS}") from error
        if not isinstance(plant, Plant):
            raise InputError(f"{given} does not return a Plant. {_PLANT_FORMS}")
        return plant
    if not isinstance(given, dict):
        raise InputError(f"missing. {_PLANT_FORMS}")
    spec = _PlantSpec.model_validate(given)
    fields = {name: value for name, value in spec if name not in ("dynamics", "transfer", *_FOR_TRANSFER)}
    fields["sensor_params"] = sensor_params
    if spec.outputs is not None:
        with located("outputs"):
            fields["outputs"] = find(spec.outputs, folder)
    if spec.one_of("dynamics", "transfer") == "dynamics":
        if misplaced := [name for name in _FOR_TRANSFER if getattr(spec, name)]:
            raise InputError(f"{misplaced[0]}: this is for transfer. A function gives dx/dt per second, in full.")
        with located("dynamics"):
            dynamics = find(str(spec.dynamics), folder)
        _require_flags(spec.params, dynamics, fields["outputs"])
        return Plant(dynamics, **fields)
    if spec.outputs is not None or spec.method == "discrete" or not spec.inputs:
        raise InputError("transfer: it needs inputs, is in continuous time, and names its own outputs")
    _require_flags(spec.params)
    curves = {}
    for name, points in spec.curves.items():
        with located(f"curves.{name}"):
            curves[name] = Curve.through(points)
    with located("transfer"):
        typed = spec.transfer or {}
        time_unit = spec.time_unit or 1.0
        transfer = Transfer(typed, list(spec.inputs), spec.params, spec.dt, time_unit, spec.operating_point, curves)
    with located("states"):
        require_known("state", spec.states, transfer.states)
    unlimited = dict.fromkeys(transfer.states, (-np.inf, np.inf))
    return Plant(transfer, **{**fields, "states": {**unlimited, **spec.states}})
