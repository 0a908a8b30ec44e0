"""A plant: its physics, limits, integrator, rest point and linearisation."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, located, number, positive, require_known
from gym_lyapunov.files import digest
from gym_lyapunov.plants.rest import solve_rest
from gym_lyapunov.symbolic import HUGE, Traced, array, trace

MAX_STATES = 24
MAX_INPUTS = 8
METHODS = ("rk4", "euler", "discrete")


class Rest(NamedTuple):
    """A state, and the input that holds the plant there."""

    x: np.ndarray
    u: np.ndarray


@dataclass(frozen=True, eq=False)
class Plant:
    """A sampled plant whose input is held between samples.

    Args:
        dynamics: `f(x, u, **params)` in plain NumPy, giving dx/dt, or the next state if `method` is "discrete".
            A python-control `StateSpace` or `nlsys` serves too.
        dt: The sampling time in seconds.
        states: Each state's (low, high) limits by name, in the order of x. They may be infinite.
        inputs: Each input's finite (low, high) limits by name, in the order of u.
        params: Keyword arguments for `dynamics`.
        method: "rk4" or "euler", one step a sample, or "discrete".
    """

    dynamics: Any
    _: KW_ONLY
    dt: float
    states: Mapping[str, Sequence[float]]
    inputs: Mapping[str, Sequence[float]]
    params: Mapping[str, Any] = field(default_factory=dict)
    method: str = "rk4"

    def __post_init__(self) -> None:
        require_known("method", [self.method], METHODS)
        object.__setattr__(self, "dt", positive("dt", self.dt))
        object.__setattr__(self, "states", _limits("states", self.states, MAX_STATES))
        object.__setattr__(self, "inputs", _limits("inputs", self.inputs, MAX_INPUTS))
        object.__setattr__(self, "params", dict(self.params))
        for name, limits in self.inputs.items():
            if name in self.states:
                raise InputError(f"inputs.{name}: a state has this name too. Rename one of them.")
            if not np.isfinite(limits).all():
                raise InputError(f"inputs.{name}: the limits must be finite. Give the actuator's range.")
        for name, value in self.params.items():
            if isinstance(value, float):
                number(f"params.{name}", value)
        if hasattr(self.dynamics, "updfcn"):
            self._adopt_control_system()
        with located("params"):
            _check_keywords(self.dynamics, self.params)
        with located("dynamics"):
            self._check_trace()

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_inputs(self) -> int:
        return len(self.inputs)

    @cached_property
    def state_limits(self) -> np.ndarray:
        """The rows (low, high), of shape (2, n_states)."""
        return np.array(list(self.states.values())).T

    @cached_property
    def input_limits(self) -> np.ndarray:
        """The rows (low, high), of shape (2, n_inputs)."""
        return np.array(list(self.inputs.values())).T

    @cached_property
    def step(self) -> Traced:
        """`step(x, u)` is the next state, for single points or batches. It does not limit u."""
        return self.varying(())

    @cached_property
    def digest(self) -> str:
        """Identifies the sampled physics and the limits, whatever file or function they came from."""
        return digest([self.dt, self.step.tape.digest(), self.state_limits.tolist(), self.input_limits.tolist()])

    @cached_property
    def rates(self) -> dict[str, str]:
        """For each state whose time derivative is simply another state, that state."""
        physics, names = self._physics(()), list(self.states)
        points = np.random.default_rng(0).uniform(0.1, 1, (3, physics.n_in))
        same = (physics(points)[:, :, None] == points[:, None, : self.n_states]).all(axis=0)
        return {} if self.method == "discrete" else {names[i]: names[j] for i, j in np.argwhere(same) if i != j}

    def varying(self, names: Sequence[str]) -> Traced:
        """`(x, u, p) -> next state`, where p holds the named parameters."""

        def step(x: Any, u: Any, p: Any) -> Any:
            def f(point: Any) -> Any:
                return physics(point, u, p)

            if self.method == "discrete":
                return f(x)
            if self.method == "euler":
                return x + self.dt * f(x)
            k1 = f(x)
            k2 = f(x + self.dt / 2 * k1)
            k3 = f(x + self.dt / 2 * k2)
            return x + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + f(x + self.dt * k3))

        physics = self._physics(names)
        return trace(step, self.n_states, self.n_inputs, len(names))

    def with_params(self, **params: Any) -> "Plant":
        """The same plant with some parameters changed."""
        return replace(self, params={**self.params, **params})

    def inside(self, x: Any) -> Any:
        """Whether x (..., n_states) is within the limits. NaN and values past 1e15 are not."""
        low, high = np.clip(self.state_limits, -HUGE, HUGE)
        return np.logical_and.reduce((x >= low) & (x <= high), axis=-1)

    def rest(self, target: Mapping[str, float] | None = None) -> Rest:
        """The rest point at which the named states have these values. No target means the origin."""
        fixed = dict(target or dict.fromkeys(self.states, 0.0))
        require_known("state", fixed, self.states)
        physics = self._physics(())
        drift = trace(lambda x, u: physics(x, u) - (x if self.method == "discrete" else 0), *self._sizes)
        point = solve_rest(drift, {**self.states, **self.inputs}, fixed)
        return Rest(point[: self.n_states], point[self.n_states :])

    def linearise(self, rest: Rest | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(A, B) of the sampled plant about a rest point, by default the origin."""
        jacobian = self.step.jacobian(*(rest or self.rest()))
        if not np.isfinite(jacobian).all():
            raise InputError("the dynamics have no finite derivative at the rest point. Choose another target.")
        return jacobian[:, : self.n_states], jacobian[:, self.n_states :]

    @property
    def _sizes(self) -> tuple[int, int]:
        return self.n_states, self.n_inputs

    def _physics(self, names: Sequence[str]) -> Traced:
        def call(x: Any, u: Any, p: Any) -> Any:
            return self.dynamics(x, u, **{**self.params, **dict(zip(names, p, strict=True))})

        try:
            physics = trace(call, *self._sizes, len(names))
        except InputError:
            raise
        except Exception as error:
            if isinstance(cause := error.__cause__, InputError):  # NumPy rewords errors met while filling an array
                raise cause from None
            hint = "Check it against the numbers of states and inputs"
            if "solve" in str(error) or "'inv'" in str(error):
                hint = "Build the matrix with gym_lyapunov.symbolic.array in place of np.array"
            raise InputError(f"tracing failed with {type(error).__name__}: {error}. {hint}.") from error
        if physics.n_out != self.n_states:
            raise InputError(f"{physics.n_out} values came back for {self.n_states} states. Return one for each state.")
        return physics

    def _check_trace(self) -> None:
        """The trace must agree with direct calls, which it would not if the function kept state or drew noise."""
        physics = self._physics(())
        low, high = np.hstack([self.state_limits, self.input_limits])
        low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
        high = np.where(np.isfinite(high), high, np.maximum(low, -1) + 2)
        for point in [*np.random.default_rng(0).uniform(low, high, (5, len(low))), low, high]:
            x, u = point[: self.n_states], point[self.n_states :]
            with np.errstate(all="ignore"):
                direct = np.hstack(
                    [np.ravel(part) for part in _parts(self.dynamics(x.copy(), u.copy(), **self.params))]
                )
            finite = np.isfinite(direct)
            slack = 1e-9 * np.abs(direct[finite]).max(initial=0)
            if not np.allclose(physics(x, u)[finite], direct[finite], rtol=1e-6, atol=slack):
                raise InputError(
                    f"the traced function differs from a direct call at x = {x.tolist()}. "
                    "It must depend on x, u and its parameters alone, with no noise or memory. "
                    "NumPy adds two comparisons as `or`, so multiply each by 1.0 first."
                )

    def _adopt_control_system(self) -> None:
        system = self.dynamics
        if (system.nstates, system.ninputs) != self._sizes:
            raise InputError(f"the system has {system.nstates} states and {system.ninputs} inputs. Name each of them.")
        if system.isdtime(strict=True):
            if system.dt is not True and not math.isclose(system.dt, self.dt):
                raise InputError(f"dt is {self.dt}, but the system is sampled at {system.dt}. Make them equal.")
            object.__setattr__(self, "method", "discrete")
        elif self.method == "discrete" and system.isctime(strict=True):
            raise InputError("method is discrete, but the system is continuous. Use rk4 or euler.")
        object.__setattr__(self, "params", {**system.params, **self.params})
        object.__setattr__(self, "dynamics", lambda x, u, **params: array(system.updfcn(0.0, x, u, params)))


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _limits(what: str, limits: Mapping[str, Sequence[float]], most: int) -> dict[str, tuple[float, float]]:
    if not isinstance(limits, Mapping) or not 1 <= len(limits) <= most:
        raise InputError(f"{what}: give between 1 and {most} names, each with its [low, high] limits")
    checked = {}
    for name, pair in limits.items():
        try:
            low, high = map(float, pair)
        except (TypeError, ValueError):
            raise InputError(f"{what}.{name}: the limits must be [low, high], not {pair!r}") from None
        if not low < high:
            raise InputError(f"{what}.{name}: the limits [{low:g}, {high:g}] are reversed or equal. Write [low, high].")
        checked[str(name)] = (low, high)
    return checked


def _check_keywords(dynamics: Callable[..., Any], params: Mapping[str, Any]) -> None:
    if not callable(dynamics):
        raise InputError(f"the dynamics must be a function f(x, u, **params), not {dynamics!r}")
    signature = inspect.signature(dynamics)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        require_known("parameter", params, list(signature.parameters)[2:])
    try:
        signature.bind(None, None, **params)
    except TypeError as error:
        raise InputError(f"the dynamics are called as f(x, u, **params), which fails: {error}") from None


def symmetric(name: str, limit: float) -> tuple[float, float]:
    """The limits (-limit, limit) from a keyword called `name`."""
    return -positive(name, limit), limit


def integrator(method: str) -> str:
    """`method`, which must be one that integrates a differential equation."""
    require_known("method", [method], METHODS[:2])
    return method
