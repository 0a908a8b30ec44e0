"""A plant's outputs: named functions of its state, and perhaps of its input."""

import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.plants.adapters.signature import Parameters
from gym_lyapunov.plants.adapters.source import definition, explained
from gym_lyapunov.symbolic import Traced, Vector, array, trace

MAX_OUTPUTS = 24
OutputFunction = Callable[..., Mapping[str, object]]
"""`h(x, **params) -> {name: value}`, or `h(x, u, **params)`. It need take only the parameters that it uses."""


def parameters_of(function: OutputFunction) -> list[str] | None:
    """List the parameters that a function takes.

    Args:
        function: A function whose first argument is the state.

    Returns:
        The names of its further arguments, or None if it takes any keyword.
    """
    _, *arguments = inspect.signature(function).parameters.values()
    if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return None
    return [argument.name for argument in arguments]


def _no_outputs(x: Vector) -> dict[str, Vector]:
    return {}


class Outputs:
    """The user's output function, to call and to trace.

    Args:
        function: `h(x, **params) -> {name: value}` or `h(x, u, **params)`, or None for a plant without outputs.
        n_states: The length of x.
        n_inputs: The length of u.
        params: The plant's nominal parameters. The function gets those that it takes.

    Attributes:
        names: The names of the outputs, in the function's order.
        direct: The names of those that depend on the input, and so have direct feedthrough.

    Raises:
        InputError: If the function cannot be traced, or does not give one number for each name.
    """

    def __init__(self, function: OutputFunction | None, n_states: int, n_inputs: int, params: Parameters) -> None:
        self._function = function or _no_outputs
        self._n_states = n_states
        self._n_inputs = n_inputs
        self._params = params
        if not callable(self._function) or not inspect.signature(self._function).parameters:
            raise InputError(f"must be a function h(x, **params) that returns {{name: value}}, not {function!r}")
        self._taken = parameters_of(self._function)
        self._traces: dict[tuple[tuple[str, ...], tuple[str, ...]], Traced] = {}
        self._takes_the_input = "u" in inspect.signature(self._function).parameters and "u" not in params
        whole = self._trace(lambda x, u, _: self._named(x, u, params), 0)
        self.names = tuple(whole.layout)
        if whole.n_out != len(self.names) or len(self.names) > MAX_OUTPUTS:
            raise InputError(f"{definition(function)}: return one number for each name, and at most {MAX_OUTPUTS}")
        inputs = range(n_states, n_states + n_inputs)
        candidates = self.names if self._takes_the_input else ()
        self.direct = tuple(name for name in candidates if any(map(self.traced([name]).tape.uses, inputs)))

    def __call__(self, chosen: Sequence[str], x: Vector, u: Vector, params: Parameters) -> Vector:
        """Evaluate the chosen outputs, by the user's own function."""
        values = self._named(x.copy(), u.copy(), params) if chosen else {}
        return array([np.ravel(array([values[name]]))[0] for name in chosen])

    def traced(self, chosen: Sequence[str], names: Sequence[str] = ()) -> Traced:
        """Trace some of the outputs. The result is cached.

        Args:
            chosen: The names of those outputs.
            names: The parameters that become arguments. The others stay nominal.

        Returns:
            The function `(x, u, those parameters) -> the chosen outputs`.
        """
        key = tuple(chosen), tuple(names)
        if key not in self._traces:
            self._traces[key] = self._trace(
                lambda x, u, p: self(chosen, x, u, {**self._params, **dict(zip(names, p, strict=True))}), len(names)
            )
        return self._traces[key]

    def _named(self, x: Vector, u: Vector, params: Parameters) -> Mapping[str, object]:
        taken = {name: value for name, value in params.items() if self._taken is None or name in self._taken}
        if self._takes_the_input:
            taken["u"] = u
        values = self._function(x, **taken)
        if not isinstance(values, Mapping):
            raise InputError(f"{definition(self._function)} gave no mapping. Return {{name: value}}")
        return {str(name): value for name, value in values.items()}

    def _trace(self, function: Callable[[Vector, Vector, Vector], object], n_parameters: int) -> Traced:
        try:
            return trace(function, self._n_states, self._n_inputs, n_parameters)
        except Exception as error:
            raise explained(error) from error
