"""Spec files."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter

from gym_lyapunov.errors import InputError, located, require_known, unknown
from gym_lyapunov.files import PathLike, read_yaml
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.source import failing_frame
from gym_lyapunov.schema import Limits, Number, Positive, Seconds, Strict
from gym_lyapunov.tasks.task import Task

SPECS = Path(__file__).parent / "specs"
STARTER = Path(__file__).parent / "starter"
BUILT_IN = tuple(sorted(path.stem for path in SPECS.glob("*.yaml")))
_PLANT_FORMS = "Give its dynamics, dt, states and inputs, or name a function without arguments that returns a Plant."


def _parameter(value: object) -> np.ndarray | float:
    if isinstance(value, list):
        return np.array([_parameter(item) for item in value], dtype=np.float64)
    return value if isinstance(value, int) else TypeAdapter(Number).validate_python(value)


class _PlantSpec(Strict):
    dynamics: str
    params: dict[str, Annotated[Any, BeforeValidator(_parameter)]] = Field(default_factory=dict)
    dt: Seconds
    method: str = "rk4"
    substeps: Positive | None = None
    states: dict[str, Limits]
    inputs: dict[str, Limits]


def load_task(spec: PathLike | Task) -> Task:
    """The task in a spec file, or a built-in one by name. The plant's Python file is run, so trust it first."""
    if isinstance(spec, Task):
        return spec
    path = SPECS / f"{spec}.yaml" if spec in BUILT_IN and not Path(spec).is_file() else Path(spec)
    if not path.exists() and not path.suffix:
        raise unknown("spec", str(spec), BUILT_IN)
    data = read_yaml(path)
    with located(spec):
        require_known("key", data, Task.model_fields)
        with located("plant"):
            plant = _plant(data.get("plant"), path.parent)
        return Task.model_validate({"name": path.stem, **data, "plant": plant}, context={"folder": path.parent})


def _plant(given: object, folder: Path) -> Plant:
    """From its keys, or from a reference to a function that makes it."""
    if isinstance(given, str):
        make = _find(given, folder)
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
    fields = dict(_PlantSpec.model_validate(given))
    with located("dynamics"):
        dynamics = _find(fields.pop("dynamics"), folder)
    return Plant(dynamics, **fields)


def _find(reference: str, folder: Path) -> Callable[..., object]:
    """The function that `file.py:name`, `file.py:object.method` or `package.module:name` refers to."""
    source, _, name = (part.strip() for part in reference.rpartition(":"))
    if not source:
        raise InputError(f"write file.py:function, not {reference!r}")
    file = folder / source.replace("\\", "/")
    if source.endswith(".py") and not file.is_file():
        raise InputError(f"{file} does not exist. The path is relative to the spec.")
    try:
        namespace = _run(file.resolve()) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:
        frame = failing_frame(error)
        place = f" at {frame.filename}, line {frame.lineno}" if frame else ""
        raise InputError(f"{source} failed to load with {type(error).__name__}: {error}{place}") from error
    owner, _, method = name.partition(".")
    require_known("function", [owner], [key for key, value in namespace.items() if method or callable(value)])
    if method:
        require_known("method", [method], dir(namespace[owner]))
    function: Callable[..., object] = getattr(namespace[owner], method) if method else namespace[owner]
    return function


def _run(file: Path) -> dict[str, Any]:
    """Run a plant file afresh, with any modules that it imports from beside it, so that edits always count."""
    before, writing = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        return runpy.run_path(str(file))
    finally:
        sys.path.remove(str(file.parent))
        sys.dont_write_bytecode = writing
        for name in set(sys.modules) - before:
            top = file.parent / name.partition(".")[0]
            origin = Path(getattr(sys.modules[name], "__file__", None) or "/")
            if origin == top.with_suffix(".py") or origin.is_relative_to(top):
                del sys.modules[name]
