"""python-control systems as dynamics. The package is optional, so they are recognised by their attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeGuard

import numpy as np

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.plants.adapters.rational import realisation
from gym_lyapunov.plants.adapters.signature import Parameters
from gym_lyapunov.symbolic import Vector, array, trace

Update = Callable[[float, np.ndarray, np.ndarray, Parameters], object]
"""python-control's f(t, x, u, params)."""


class System(Protocol):
    """The attributes that are read of a python-control `StateSpace`, `nlsys` or `TransferFunction`.

    Attributes:
        dt: The time base: 0 if continuous, the sampling time or True if discrete, and None if it is not specified.
        ninputs: The number of inputs.
        noutputs: The number of outputs.
        nstates: The number of states.
        input_labels: The names of the inputs.
        state_labels: The names of the states.
        output_labels: The names of the outputs.
        params: The default parameters.
        updfcn: The state equation, which a transfer function lacks.
        num: A transfer function's numerators by output and input, in falling powers.
        den: Its denominators, in the same form.
    """

    dt: float | bool | None
    ninputs: int
    noutputs: int
    nstates: int
    input_labels: list[str]
    state_labels: list[str]
    output_labels: list[str]
    params: dict[str, object]
    updfcn: Update
    num: list[list[np.ndarray]]
    den: list[list[np.ndarray]]

    def isdtime(self, strict: bool) -> bool:
        """Test whether the system is discrete.

        Args:
            strict: Whether an unspecified time base gives False.

        Returns:
            Whether it is.
        """

    def isctime(self, strict: bool) -> bool:
        """Test whether the system is continuous.

        Args:
            strict: Whether an unspecified time base gives False.

        Returns:
            Whether it is.
        """


def is_system(dynamics: object) -> TypeGuard[System]:
    """Recognise a python-control system, without importing that package.

    Args:
        dynamics: Whatever the user gave as the dynamics.

    Returns:
        Whether it has such a system's attributes.
    """
    return hasattr(dynamics, "isdtime") and hasattr(dynamics, "input_labels")


def method_of(system: System, method: str, dt: float) -> str:
    """Choose the method that a system's own time base calls for.

    Args:
        system: The python-control system.
        method: The method that the plant was given.
        dt: The plant's sampling time in seconds.

    Returns:
        "discrete" for a discrete system, and otherwise `method`.

    Raises:
        InputError: If the time base contradicts `dt` or `method`.
    """
    if system.isdtime(strict=True):
        if system.dt is not True and not math.isclose(system.dt or 0.0, dt):
            raise InputError(f"dt is {dt}, but the system is sampled at {system.dt}. Make them equal.")
        return "discrete"
    if method == "discrete" and system.isctime(strict=True):
        raise InputError("method is discrete, but the system is continuous. Use rk4 or euler.")
    return method


def update_of(system: System, states: Sequence[str], inputs: Sequence[str]) -> Update:
    """Get the state equation of a system.

    Args:
        system: The python-control system. A transfer function is realised with its output as the first state.
        states: The names of the plant's states.
        inputs: The names of its inputs.

    Returns:
        The function `f(t, x, u, params)`.

    Raises:
        InputError: If this kind of system cannot be traced, or the names do not match its sizes or its labels' order.
    """
    if hasattr(system, "den"):
        return _transfer_function(system, states, inputs)
    if not hasattr(system, "updfcn") or (hasattr(system, "syslist") and not hasattr(system, "A")):
        raise InputError(
            f"a {type(system).__name__} cannot be traced. Write its state equations as one function or control.nlsys."
        )
    if (system.nstates, system.ninputs) != (len(states), len(inputs)):
        raise InputError(f"the system has {system.nstates} states and {system.ninputs} inputs. Name each of them.")
    for what, names, labels in (("states", states, system.state_labels), ("inputs", inputs, system.input_labels)):
        if any(name in labels and name != label for name, label in zip(names, labels, strict=True)):
            raise InputError(f"the system's {what} are {labels}, but the plant's are {list(names)}. Use that order.")
    return system.updfcn


class WatchedParameters(dict[str, object]):
    """Parameters that note which of them are read. An update function takes any dict, so only that shows a typo.

    Args:
        params: The parameters by name.

    Attributes:
        read: The names that have been looked up.
    """

    def __init__(self, params: Parameters) -> None:
        super().__init__(params)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> object:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: object = None) -> object:
        """Look up a parameter as `dict.get` does, and note that it was read."""
        self.read.add(name)
        return super().get(name, default)

    def require_read(self, declared: Parameters) -> None:
        """Check that every parameter was read or is declared.

        Args:
            declared: The system's own default parameters.

        Raises:
            InputError: For any other parameter, which is probably misspelt.
        """
        if self.read or declared:  # neither, if it unpacks them with **
            require_known("parameter", self, sorted({*self.read, *declared}))


def _transfer_function(system: System, states: Sequence[str], inputs: Sequence[str]) -> Update:
    """The realisation whose first state is the output."""
    if (system.ninputs, system.noutputs, len(inputs)) != (1, 1, 1):
        raise InputError("a transfer function serves only with one input and one output. Pass control.ss(system).")
    numerator, denominator = (np.asarray(part[0][0], dtype=np.float64) for part in (system.num, system.den))
    order = len(denominator) - 1
    if len(numerator) > order:
        raise InputError("the input reaches the output directly, so that is no state. Pass control.ss(system).")
    if order != len(states):
        raise InputError(f"the transfer function has order {order}. Name that many states, the output first.")
    a, b = realisation(list(numerator[::-1]), list(denominator[::-1]))
    return lambda t, x, u, params: a @ x + b * u[0]


class SystemOutputs:
    """A system's outputs by their labels, as `h(x, **params)`. One that is named like a state is that state.

    Args:
        system: The python-control system.
        states: The names of the plant's states.
        params: The nominal parameters.

    Attributes:
        direct: The outputs with direct feedthrough from an input. No sampled loop can read them, so they are left out.
    """

    def __init__(self, system: System, states: Sequence[str], params: Parameters) -> None:
        self._system = system
        self.direct = list[str]()
        sizes = len(states), system.ninputs
        for place, label in enumerate(system.output_labels):
            tape = trace(lambda x, u, place=place: self._values(x, u, params)[place], *sizes).tape
            if any(map(tape.uses, range(len(states), sum(sizes)))):
                self.direct.append(label)
        self._left_out = {*states, *self.direct}

    def __call__(self, x: Vector, **params: object) -> dict[str, object]:
        """The system's outputs by name, at the state `x` and these `params`."""
        values = self._values(x, np.zeros(self._system.ninputs), params)
        pairs = zip(self._system.output_labels, values, strict=False)
        return {label: value for label, value in pairs if label not in self._left_out}

    def _values(self, x: Vector, u: Vector, params: Parameters) -> Vector:
        function = getattr(self._system, "outfcn", None)  # without one, the outputs are the first states
        return x if function is None else np.ravel(array(function(0.0, x, u, params)))
