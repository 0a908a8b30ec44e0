"""Settings checked by their type. In YAML 1.2, `no` is text, and Python takes any text for true."""

import inspect
import numbers
import types
import typing
from collections.abc import Callable, Mapping

import numpy as np

from gym_lyapunov.errors import InputError

Value = typing.TypeVar("Value")

_BOOLEAN_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_CHECKED_TYPES = {bool, int, float, type(None)}


def parameters_of(target: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """List the parameters of a function, or of a class's constructor.

    Args:
        target: The function or class. A constructor's `**kwargs` are followed up to its parents.

    Returns:
        The parameters by name.
    """
    if not inspect.isclass(target):
        return dict(inspect.signature(target).parameters)
    found: dict[str, inspect.Parameter] = {}
    for parent in target.__mro__:
        if inspect.isfunction(vars(parent).get("__init__")):
            _, *parameters = inspect.signature(vars(parent)["__init__"]).parameters.values()
            for parameter in parameters:
                if parameter.kind is not parameter.VAR_KEYWORD:
                    found.setdefault(parameter.name, parameter)
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
    return found


def typed(settings: Mapping[str, Value], target: Callable[..., object]) -> dict[str, Value | bool]:
    """Check keywords against the types that a function or class declares.

    Args:
        settings: The keywords. Only those declared as booleans or numbers are checked.
        target: The function or class that will receive them.

    Returns:
        The keywords, with the texts yes, no, on, off, true and false as booleans, unless another type is declared.

    Raises:
        InputError: If a value has the wrong type.
    """
    parameters = parameters_of(target)
    return {name: _checked(name, value, _types_of(parameters.get(name))) for name, value in settings.items()}


def _types_of(parameter: inspect.Parameter | None) -> set[object]:
    """The types that a parameter takes, from its annotation or else its default. Empty where neither tells."""
    if parameter is None:
        return set()
    annotation = parameter.annotation
    if annotation in (parameter.empty, typing.Any) or isinstance(annotation, str):
        return {type(parameter.default)} if type(parameter.default) in (bool, str) else set()
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return set(typing.get_args(annotation)) if is_union else {annotation}


def _checked(name: str, value: Value, kinds: set[object]) -> Value | bool:
    is_boolean = isinstance(value, bool | np.bool_)
    if isinstance(value, str) and value.lower() in _BOOLEAN_WORDS and (bool in kinds or not kinds):
        return _BOOLEAN_WORDS[value.lower()]
    if not kinds or not kinds <= _CHECKED_TYPES or (value is None and type(None) in kinds):
        return value
    if bool in kinds and (is_boolean or (isinstance(value, numbers.Integral) and value in (0, 1))):
        return bool(value)
    if kinds & {int, float} and isinstance(value, numbers.Real) and not is_boolean:
        return value
    raise InputError(f"{name} must be {'true or false' if bool in kinds else 'a number'}, not {value!r}")
