"""Opening a controller's file."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from gym_lyapunov.controllers.base import FORMAT, Controller
from gym_lyapunov.controllers.registry import classes_by_kind
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.files import PathLike, read_json


def load_controller(path: PathLike) -> Controller:
    """Read a controller from its file. That is plain JSON, and loading it runs no code.

    Args:
        path: A file that `Controller.save` or `design` wrote. For a kind of your own, define its class first.

    Returns:
        The controller, as after a reset.

    Raises:
        InputError: If the file cannot be read, or holds an unknown kind or fields that do not fit together.

    Example:
        >>> from gym_lyapunov import LQR, Plant, frame, load_controller
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> LQR(**frame(lag), gain=[[2.0]]).save("lqr.json")
        >>> load_controller("lqr.json")([0.25]).tolist()
        [-0.5]
    """
    data = read_json(path, "controller", FORMAT)
    with located(path):
        return _of_its_kind(data)


def _of_its_kind(data: Mapping[str, object]) -> Controller:
    data = {key: value for key, value in data.items() if value is not None}
    kinds = classes_by_kind(Controller, data)  # type: ignore[type-abstract]
    try:
        require_known("controller kind", [data.get("kind")], kinds)
    except InputError as error:
        raise InputError(f"{error} A kind of your own opens in Python, once its class is defined.") from None
    with located(""):
        return kinds[str(data["kind"])].model_validate(data)


def _as_part(data: object) -> object:
    return _of_its_kind(data) if isinstance(data, Mapping) else data


Part = Annotated[SerializeAsAny[Controller], BeforeValidator(_as_part)]
"""A controller inside another one."""
