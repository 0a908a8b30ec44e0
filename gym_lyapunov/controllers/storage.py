"""Opening a controller's file."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from gym_lyapunov.controllers.base import FORMAT, Controller
from gym_lyapunov.controllers.registry import classes_by_kind
from gym_lyapunov.errors import located, require_known
from gym_lyapunov.files import PathLike, read_json


def load_controller(path: PathLike) -> Controller:
    """Read a controller file. It is plain JSON, and loading it runs no code."""
    data = read_json(path, "controller", FORMAT)
    with located(path):
        return _of_its_kind(data)


def _of_its_kind(data: Mapping[str, object]) -> Controller:
    keys = [key for key, value in data.items() if value is not None]
    kinds = classes_by_kind(Controller, keys)  # type: ignore[type-abstract]
    require_known("controller kind", [data.get("kind")], kinds)
    with located(""):
        return kinds[str(data["kind"])].model_validate(data)


def _as_part(data: object) -> object:
    return _of_its_kind(data) if isinstance(data, Mapping) else data


Part = Annotated[SerializeAsAny[Controller], BeforeValidator(_as_part)]
"""A controller inside another one."""
