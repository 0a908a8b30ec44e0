"""The user's equations, however they are written, as one function to call and to trace."""

from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.plants.adapters.outputs import parameters_of
from gym_lyapunov.plants.adapters.signature import Parameters, Signature, read_signature
from gym_lyapunov.plants.adapters.source import definition, explained
from gym_lyapunov.plants.adapters.systems import WatchedParameters, is_system, update_of
from gym_lyapunov.symbolic import Traced, array, trace
from gym_lyapunov.symbolic.scalars import Scalar

_CONTROL_SIGNATURE = Signature(("t", "x", "u", "params"), state="x", inputs=("u",), time="t", bundle="params")


class Physics:
    """The user's dynamics, which give dx/dt or a discrete plant's next state, in one form.

    Args:
        dynamics: A function, a callable object or a python-control system.
        states: The names of the states, in the order of x.
        inputs: The names of the inputs, in the order of u.
        params: The nominal parameters, by name.
        elsewhere: The parameters that the outputs take, and that the dynamics therefore need not.
        offsets: What is added to some inputs, by their names: a number, or the name of a parameter.

    Attributes:
        place: Where the function is defined, such as "plant.py, line 4", for messages.

    Raises:
        InputError: If the function cannot be called or traced, or depends on the time.
    """

    def __init__(
        self,
        dynamics: object,
        states: Sequence[str],
        inputs: Sequence[str],
        params: Parameters,
        elsewhere: Sequence[str] = (),
        offsets: Mapping[str, float | str] | None = None,
    ) -> None:
        dynamics = getattr(dynamics, "py_func", dynamics)  # numba keeps the function that it compiled
        self.states = tuple(states)
        self.inputs = tuple(inputs)
        self.params = params
        self._offsets = [offsets.get(name, 0.0) for name in inputs] if offsets else []
        self._untaken: set[str] = set()
        if is_system(dynamics):
            with located("dynamics"):
                self._function = update_of(dynamics, states, inputs)
                self._signature = _CONTROL_SIGNATURE
        else:
            if elsewhere and callable(dynamics) and (taken := parameters_of(dynamics)) is not None:
                self._untaken = set(elsewhere) - set(taken)
            self._signature = read_signature(dynamics, states, inputs, self._taken(params))
            self._function = dynamics  # type: ignore[assignment]  # read_signature found it callable
        self.place = definition(self._function)
        self._scalar_input = False
        self._traces: dict[tuple[str, ...], Traced] = {}
        watched = WatchedParameters(params)
        with located("dynamics"):
            self._find_form_of_input(watched)
            self._require_time_invariance()
        if self._signature.bundle is not None:
            with located("params"):
                watched.require_read(getattr(dynamics, "params", {}))

    def __call__(self, x: np.ndarray, u: np.ndarray, params: Parameters) -> np.ndarray:
        """Call the user's own function on numbers, with all its parameters given. Nothing here is traced."""
        try:
            result = self._call(0.0, x.copy(), u.copy(), params)
        except np.linalg.LinAlgError:  # a singular mass matrix, for which the trace gives NaN
            return np.full(len(x), np.nan)
        if isinstance(result, tuple | list):
            return np.concatenate(result, axis=None, dtype=np.float64)
        return np.array(result, dtype=np.float64).reshape(-1)

    def params_at(self, names: Sequence[str], values: np.ndarray) -> Parameters:
        """Override some of the nominal parameters.

        Args:
            names: The parameters to change.
            values: Their values, as numbers or symbols, of shape (len(names),).

        Returns:
            All parameters, by name.
        """
        return {**self.params, **dict(zip(names, values, strict=True))}

    def traced(self, names: Sequence[str] = ()) -> Traced:
        """Trace the dynamics. The result is cached.

        Args:
            names: The parameters that become the argument p. The others stay nominal.

        Returns:
            The function `(x, u, p) -> dx/dt`, or the next state.
        """
        if tuple(names) not in self._traces:
            traced = self.trace_afresh(names)
            self._require_time_invariance(names)  # a nominal value of zero may have hidden the time
            self._traces[tuple(names)] = traced
        return self._traces[tuple(names)]

    def is_linear(self, names: Sequence[str] = ()) -> bool:
        """Test whether the dynamics are linear in the state.

        Args:
            names: The parameters that vary.

        Returns:
            Whether they are `A x + g(u)`, where A may depend on those parameters.
        """
        n = len(self.states)
        m = len(self.inputs)
        return self.traced(names).tape.is_linear(range(n), apart_from=range(n, n + m))

    def trace_afresh(self, names: Sequence[str] = ()) -> Traced:
        """Trace the dynamics without the cache, so that two traces can be compared.

        Args:
            names: The parameters that become the argument p. The others stay nominal.

        Returns:
            The function `(x, u, p) -> dx/dt`, or the next state.

        Raises:
            InputError: If tracing fails, or does not give one value for each state.
        """

        def call(x: np.ndarray, u: np.ndarray, p: np.ndarray) -> object:
            return self._call(0.0, x, u, self.params_at(names, p))

        try:
            traced = trace(call, len(self.states), len(self.inputs), len(names))
        except Exception as error:
            raise explained(error) from error
        if traced.n_out != len(self.states):
            raise InputError(
                f"{self.place}: {traced.n_out} values came back for {len(self.states)} states. "
                "Return one for each state."
            )
        return traced

    def _call(self, t: float | Scalar, x: np.ndarray, u: np.ndarray, params: Parameters) -> object:
        if self._offsets:
            u = u + array([params[each] if isinstance(each, str) else each for each in self._offsets])
        result = self._signature.call(self._function, t, x, u[0] if self._scalar_input else u, self._taken(params))
        if result is None:
            raise InputError(f"nothing came back from {self.place}. Return one value for each state.")
        return result

    def _taken(self, params: Parameters) -> Parameters:
        return {name: value for name, value in params.items() if name not in self._untaken} if self._untaken else params

    def _find_form_of_input(self, params: Parameters) -> None:
        """Find out whether the function takes a single input as an array or as a number."""
        try:
            self._trace_and_call(params)
        except InputError as as_array:
            if len(self.inputs) > 1:
                raise
            self._scalar_input = True
            try:
                self._trace_and_call(params)
            except InputError as as_number:
                indexed = isinstance(as_number.__cause__, IndexError | TypeError)
                raise (as_array if indexed else as_number) from as_number.__cause__

    def _trace_and_call(self, params: Parameters) -> None:
        self._traces[()] = self.trace_afresh()
        try:
            with np.errstate(all="ignore"):
                self(np.ones(len(self.states)), np.ones(len(self.inputs)), params)
        except Exception as error:
            raise explained(error) from error

    def _require_time_invariance(self, names: Sequence[str] = ()) -> None:
        if self._signature.time is None:
            return
        sizes = 1, len(self.states), len(self.inputs), len(names)
        try:
            varies = trace(lambda t, x, u, p: self._call(t[0], x, u, self.params_at(names, p)), *sizes).tape.uses(0)
        except Exception:  # the same call with t = 0 went through, so it branched on t or converted it
            varies = True
        if varies:
            raise InputError(
                f"{self.place}: the result depends on the time `{self._signature.time}`, and a time-varying plant has "
                "no equilibrium to design for. Make what varies a parameter, and give its range under uncertain. "
                f"If `{self._signature.time}` is not the time, rename it."
            )
