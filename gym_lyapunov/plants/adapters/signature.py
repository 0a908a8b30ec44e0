"""Which argument of the user's function is the state, which the input, and which the time.

Besides f(x, u, **params), people have f(y, t, u) for odeint, f(t, y, u) for solve_ivp, an argument for each input,
and python-control's f(t, x, u, params).
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants.adapters.source import definition
from gym_lyapunov.symbolic.scalars import Scalar

Parameters = Mapping[str, object]

_TIME_NAMES = ("t", "time", "_t", "t_", "_time", "_")


@dataclass(frozen=True)
class Signature:
    """The names of a function's arguments, by their role.

    Attributes:
        leading: The arguments to pass by position, in order.
        state: The argument that takes x.
        inputs: The one argument that takes u, or one for each of its entries.
        time: The argument that takes the time, if any.
        bundle: The argument that takes all parameters as a dict, if any. Otherwise they are keywords.
    """

    leading: tuple[str, ...]
    state: str
    inputs: tuple[str, ...]
    time: str | None = None
    bundle: str | None = None

    def call(
        self,
        function: Callable[..., object],
        t: float | Scalar,
        x: np.ndarray,
        u: np.ndarray | Scalar,
        params: Parameters,
    ) -> object:
        """Call a function of this signature, with each value in its place.

        Args:
            function: The user's dynamics.
            t: The time, which is passed only if the function takes it.
            x: The state, of shape (n_states,).
            u: The input, of shape (n_inputs,), or a single one as a number.
            params: The parameters by name.

        Returns:
            The function's result, unchanged.
        """
        values: dict[str, object] = dict(params) if self.bundle is None else {self.bundle: params}
        values[self.state] = x
        values.update(zip(self.inputs, [u] if len(self.inputs) == 1 else u, strict=True))
        if self.time is not None:
            values[self.time] = t
        positional = [values.pop(name) for name in self.leading]
        return function(*positional, **values)


def read_signature(dynamics: object, states: Sequence[str], inputs: Sequence[str], params: Parameters) -> Signature:
    """Work out the role of each argument of the user's dynamics.

    Args:
        dynamics: A function or a callable object.
        states: The names of the plant's states.
        inputs: The names of its inputs.
        params: The parameters that will be passed, by name.

    Returns:
        The roles.

    Raises:
        InputError: If a role is in doubt, or an argument would get no value. The message gives the place and the edit.
    """
    if not callable(dynamics):
        raise InputError(f"dynamics: must be a function f(x, u, **params), not {dynamics!r}")
    place = f"dynamics: {definition(dynamics)}"
    if inspect.isclass(dynamics):
        name = dynamics.__name__
        raise InputError(f"{place}: {name} is a class. Pass an instance, such as `model = {name}()`.")
    arguments = inspect.signature(dynamics).parameters.values()
    named = [item for item in arguments if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    positional = [item.name for item in named if item.kind is not item.KEYWORD_ONLY]
    time = _time_argument(positional, states, inputs)
    later_times = [item.name for item in named if item.name in ("t", "time") and item.name not in positional[:2]]
    if time is None:
        time = next((name for name in later_times if name not in (*params, *inputs)), None)
    if any(item.kind is item.VAR_POSITIONAL for item in arguments):  # such as a decorator's wrapper
        n_named = len([name for name in positional if name != time])
        positional += ["<state>", "<input>"][n_named:]
    others = [name for name in positional if name != time]
    if not others:
        raise InputError(f"{place}: it takes no state. Write it as f(x, u, **params).")
    state, *others = others
    unfilled = [item.name for item in named if item.default is item.empty and item.name not in (*params, state, time)]
    bundle = "params" if time and "params" in others and "params" not in params else None

    if bundle is None and not any(item.kind is item.VAR_KEYWORD for item in arguments):
        with located("params"):
            require_parameters(dynamics, params, [item.name for item in named if item.name not in (state, time)])
    free = [name for name in others if name not in (*params, bundle)]
    if not free:
        raise InputError(f"{place}: {_no_input(time, [name for name in others if name in params])}")
    second = others[0] if positional[:2] == [state, others[0]] else None
    chosen = _input_arguments(free, unfilled, inputs, second)
    if not chosen:
        raise InputError(f"{place}: any of {', '.join(free)} could be the input. Name that one u, or as in inputs.")
    if missing := [name for name in unfilled if name not in (*chosen, bundle)]:
        raise InputError(
            f"{place}: no value is given for {', '.join(missing)}, where {', '.join(chosen)} is taken for the input. "
            "Give parameters under params, and name any further input argument as in inputs."
        )
    given = {state, time, bundle, *chosen, *params}
    n_leading = next((i for i, name in enumerate(positional) if name not in given), len(positional))
    return Signature(tuple(positional[:n_leading]), state, tuple(chosen), time, bundle)


def _input_arguments(
    free: Sequence[str], required: Sequence[str], inputs: Sequence[str], second: str | None
) -> list[str]:
    """Those among the `free` arguments that take the input, or none if that is in doubt.

    `second` is the argument that directly follows a leading state, as in f(x, u).
    """
    if len(inputs) > 1 and set(inputs) <= set(free):
        return list(inputs)
    if second in free:
        return [str(second)]
    without_default = [name for name in free if name in required]
    candidates = [name for name in free if name in ("u", *inputs)] or without_default[:1] or free
    return list(candidates) if len(candidates) == 1 else []


def require_parameters(dynamics: object, names: Parameters, known: Sequence[str]) -> None:
    """Check that the dynamics take every parameter that is given.

    Args:
        dynamics: A function, a method or a callable object.
        names: The given parameters, by name.
        known: The arguments that can take a parameter.

    Raises:
        InputError: For any other name, with a remedy of its own for an attribute of the object.
    """
    owner = getattr(dynamics, "__self__", dynamics)
    for name in names:
        if name not in known and not inspect.isroutine(owner) and hasattr(owner, name):
            raise InputError(
                f"{name} is an attribute, which cannot be varied. At {definition(dynamics)}, take it as a keyword "
                f"argument, use that in place of self.{name}, and give its value under params."
            )
    require_known("parameter", names, known)


def _time_argument(positional: Sequence[str], states: Sequence[str], inputs: Sequence[str]) -> str | None:
    """The first or second argument, if it is named like the time. In f(t, u), t is a state such as a temperature."""
    signals = {name.casefold() for name in (*states, *inputs)}
    for place, name in enumerate(positional[:2]):
        input_follows = place == 0 and len(positional) > 1 and positional[1] in ("u", *inputs)
        named_by_the_spec = name in signals and len(positional) == 2
        if name in _TIME_NAMES and not input_follows and not named_by_the_spec:
            return name
    return None


def _no_input(time: str | None, fixed: Sequence[str]) -> str:
    """The message for a function in which no argument is left for the input."""
    cause = "no argument is left for the input"
    if time is not None:
        cause = f"`{time}` is taken for the time, as in odeint and solve_ivp, so {cause}"
    edits = ["Add an argument u"]
    if fixed:
        edits.append(f"take the input ({' or '.join(fixed)}) out of params")
    if time is not None:
        edits.append(f"rename `{time}` if it is not the time")
    return f"{cause}. {', or '.join(edits)}."
