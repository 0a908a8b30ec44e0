"""A plant: its physics, limits, actuators and integrator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gym_lyapunov.errors import InputError, count, located, number, positive, require_known
from gym_lyapunov.files import digest
from gym_lyapunov.plants.actuators import Actuator, require_dead_time
from gym_lyapunov.plants.adapters.fidelity import check_within, window
from gym_lyapunov.plants.adapters.outputs import OutputFunction, Outputs, parameters_of
from gym_lyapunov.plants.adapters.physics import Physics
from gym_lyapunov.plants.adapters.systems import SystemOutputs, is_system, method_of
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.plants.checks import METHODS, checked_limits
from gym_lyapunov.plants.integration.integrators import RK4, Discrete, Euler, Integrator, even_shares, halved
from gym_lyapunov.plants.integration.sampling import Grid, SampledPlant, Sampling
from gym_lyapunov.plants.integration.selection import GRIDS, MAX_SUBSTEPS, IntegratorSelection
from gym_lyapunov.plants.proof_scope import ProofScope
from gym_lyapunov.symbolic import HUGE, Traced, Vector, trace

MAX_STATES = 24
MAX_INPUTS = 8

_USUAL_RUN = 2000  # samples, where no horizon is known
_INNER_STARTS = 11  # from which a plant without a task is surveyed, besides the middle of its limits
_MOST_REFINEMENTS = 3
_MOST_COMPARED = 4096  # points of some runs, at which the integrator is compared with a finer one
_WORST_VISITS = 3  # of those, for each state and each of its peaks, go to the reference solver


@dataclass(frozen=True, eq=False)
class Plant:
    """A sampled plant whose input is held between samples.

    Args:
        dynamics: `f(x, u, **params)` in plain NumPy, giving dx/dt, or the next state if `method` is "discrete".
            A function written for odeint or solve_ivp, a callable object or a python-control system serves too.
        dt: The sampling time in seconds.
        states: Each state's (low, high) limits by name, in the order of x. They may be infinite.
        inputs: Each input's finite (low, high) limits by name, in the order of u. In place of the limits, a mapping
            may give `limits`, a dead time `delay` in seconds, `slew`, the largest change per second,
            and `safe`, the value that controllers give on a reading that is not finite.
        outputs: `h(x, **params)`, giving further signals by name. A python-control system brings its own.
        params: Keyword arguments for `dynamics`.
        method: "rk4" integrates accurately: with as many substeps as that takes, a stiff method, or exactly.
            "euler" takes one Euler step a sample.
        substeps: A fixed number of RK4 or Euler steps a sample, whether that is accurate or not.
        actuators: Set from `inputs`, for those that have more than limits.
        sampling, duty: Set by a `Task` on its own copy of the plant.
    """

    dynamics: Any
    _: KW_ONLY
    dt: float
    states: Mapping[str, Sequence[float]]
    inputs: Mapping[str, Sequence[float]]
    outputs: OutputFunction | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    method: str = "rk4"
    substeps: int | None = None
    actuators: Mapping[str, Actuator] = field(default_factory=dict, repr=False)
    sampling: Sampling | None = field(default=None, repr=False)
    proof_scope: ProofScope | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_known("method", [self.method], METHODS)
        object.__setattr__(self, "dt", positive("dt", self.dt))
        object.__setattr__(self, "states", checked_limits("states", self.states, MAX_STATES))
        self._read_inputs()
        object.__setattr__(self, "params", dict(self.params))
        for name, limits in self.inputs.items():
            if name in self.states:
                raise InputError(f"inputs.{name}: a state has this name too. Rename one of them.")
            if not np.isfinite(limits).all():
                raise InputError(f"inputs.{name}: the limits must be finite. Give the actuator's range.")
        for name, value in self.params.items():
            if isinstance(value, float):
                number(f"params.{name}", value)
        if is_system(self.dynamics):
            object.__setattr__(self, "method", method_of(self.dynamics, self.method, self.dt))
            object.__setattr__(self, "params", {**getattr(self.dynamics, "params", {}), **self.params})
        if self.substeps is not None:
            object.__setattr__(self, "substeps", count("substeps", self.substeps, 1, MAX_SUBSTEPS))
            if self.method == "discrete":
                raise InputError("substeps: a discrete plant is not integrated. Leave substeps out.")
        for name, actuator in self.actuators.items():
            with located(f"inputs.{name}.delay"):
                require_dead_time(actuator.delay, self.dt, self.method == "discrete")
        with located("transfer"):
            require_dead_time(self.dead_times.max(), self.dt, discrete=False)
        if self.sampling is None:  # otherwise it is a copy of a plant that has been checked
            physics = self.physics
            with located("dynamics"):
                check_within(physics, np.hstack([self.state_limits, self.input_limits]))
            if self.outputs is not None and (taken := set(self.signals).intersection(self.readout.names)):
                raise InputError(f"outputs: a state or input is called {min(taken)} too. Rename one of them.")

    def _read_inputs(self) -> None:
        inputs = self.inputs
        actuators = dict(self.actuators)
        if isinstance(inputs, Mapping):
            inputs = dict(inputs)
            for name, given in inputs.items():
                if isinstance(given, Mapping | Actuator):
                    with located(f"inputs.{name}"):
                        actuator = Actuator.model_validate(given)
                    inputs[name], actuators[str(name)] = actuator.limits, actuator
        object.__setattr__(self, "inputs", checked_limits("inputs", inputs, MAX_INPUTS))
        special = {name for name, each in actuators.items() if each.delay or each.slew or each.safe is not None}
        object.__setattr__(self, "actuators", {name: actuators[name] for name in self.inputs if name in special})

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_inputs(self) -> int:
        return len(self.inputs)

    @property
    def signals(self) -> list[str]:
        """The names of the states, and then of the inputs."""
        return [*self.states, *self.inputs]

    @cached_property
    def state_limits(self) -> np.ndarray:
        """The rows (low, high), of shape (2, n_states)."""
        return np.array(list(self.states.values())).T

    @property
    def finite_limits(self) -> np.ndarray:
        """The state limits, with `HUGE` for infinity."""
        return np.clip(self.state_limits, -HUGE, HUGE)

    @cached_property
    def input_limits(self) -> np.ndarray:
        """The rows (low, high), of shape (2, n_inputs)."""
        return np.array(list(self.inputs.values())).T

    @cached_property
    def physics(self) -> Physics:
        elsewhere = parameters_of(self.outputs) if callable(self.outputs) else None
        return Physics(self.dynamics, list(self.states), list(self.inputs), self.params, elsewhere or ())

    @cached_property
    def readout(self) -> Outputs:
        with located("outputs"):
            return Outputs(self.outputs or self._own_outputs, self.n_states, self.params)

    @property
    def direct_outputs(self) -> list[str]:
        """Those of a python-control system that an input reaches directly."""
        return self._own_outputs.direct if isinstance(self._own_outputs, SystemOutputs) else []

    @cached_property
    def _own_outputs(self) -> OutputFunction | None:
        if isinstance(self.dynamics, Transfer):
            return self.dynamics.outputs
        return SystemOutputs(self.dynamics, list(self.states), self.params) if is_system(self.dynamics) else None

    @property
    def measurable(self) -> list[str]:
        """What a controller reads unless a spec names sensors. A transfer function's inner states are not."""
        return list(self.dynamics.measured if isinstance(self.dynamics, Transfer) else self.states)

    def admits(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Whether each row of states, and that row of inputs, is within the limits."""
        low, high = self.input_limits
        return np.asarray(self.inside(x) & ((low <= u) & (u <= high)).all(axis=1))

    def has_signals(self, names: Iterable[str]) -> bool:
        """Whether a sensor could measure each of these."""
        others = set(names) - {*self.states, *self.params}
        return not others or others <= set(self.readout.names)

    def signals_for(self, names: Sequence[str]) -> list[str]:
        """What a controller that reads these is given. Another model's names for all the states go by position."""
        return list(self.states if len(names) == self.n_states and not self.has_signals(names) else names)

    @property
    def safe_input(self) -> tuple[float | None, ...] | None:
        """Each input's safe value, if any has one."""
        values = tuple(self.actuators[name].safe if name in self.actuators else None for name in self.inputs)
        return values if any(value is not None for value in values) else None

    @cached_property
    def dead_times(self) -> np.ndarray:
        """The seconds after which each input enters each state's equation, of shape (n_states, n_inputs)."""
        delays = [self.actuators[name].delay if name in self.actuators else 0.0 for name in self.inputs]
        lags = self.dynamics.lags if isinstance(self.dynamics, Transfer) else np.zeros((self.n_states, 1))
        return np.asarray(np.add(lags, delays))

    @cached_property
    def largest_moves(self) -> np.ndarray:
        """How far each input can change in one sample, or 0 if it is free."""
        slews = [self.actuators[name].slew if name in self.actuators else None for name in self.inputs]
        return self.dt * np.array([slew or 0.0 for slew in slews])

    @property
    def acts_at_once(self) -> bool:
        return not (self.dead_times.any() or self.largest_moves.any())

    @property
    def fixed_integrator(self) -> Integrator | None:
        """The integrator that the user chose, if the choice is not ours."""
        if self.method == "discrete":
            return Discrete()
        if self.method == "euler":
            return Euler(self.substeps or 1)
        return None if self.substeps is None else RK4(self.substeps)

    @property
    def integrator(self) -> Integrator:
        """A plant without a task gets one that is accurate all over its limits."""
        if self.sampling is not None:
            return self.sampling.integrator
        return self.fixed_integrator or self._survey_of_limits.integrator

    @property
    def grid(self) -> Grid:
        """Where within a sample the limits are checked."""
        return self._grid_from(self._survey_of_limits) if self.sampling is None else self.sampling.grid

    @cached_property
    def step(self) -> Traced:
        """`step(x, u)` is the next state, for single points or batches. It does not limit u."""
        return self.sampled().step

    def sampled(self, names: Sequence[str] = (), peaks: bool = False, fraction: float = 1.0) -> SampledPlant:
        """A `fraction` of a sample, as a function of the named parameters too. `peaks` adds the extremes on the way."""
        key = tuple(names), peaks, fraction
        if key not in self._sampled:
            grid = self.grid if peaks else None
            physics = self.physics.traced(names)
            self._sampled[key] = SampledPlant(physics, self.n_inputs, fraction * self.dt, self.integrator, grid)
        return self._sampled[key]

    @cached_property
    def digest(self) -> str:
        """Identifies the physics and the limits, whatever file or function they came from.

        An integrator of our choice is no part of the plant, so one RK4 step stands for all of them.
        """
        step = SampledPlant(self.physics.traced(), self.n_inputs, self.dt, self.fixed_integrator or RK4()).step
        parts = [self.dt, step.tape.digest(), self.state_limits.tolist(), self.input_limits.tolist()]
        if not self.acts_at_once:
            parts += [self.dead_times.tolist(), self.largest_moves.tolist()]
        return digest(parts)

    @cached_property
    def rates(self) -> dict[str, str]:
        """For each state whose time derivative is simply another state, that state."""
        physics = self.physics.traced()
        names = list(self.states)
        points = np.random.default_rng(0).uniform(0.1, 1, (3, physics.n_in))
        same = (physics(points)[:, :, None] == points[:, None, : self.n_states]).all(axis=0)
        return {} if self.method == "discrete" else {names[i]: names[j] for i, j in np.argwhere(same) if i != j}

    def parameter_values(self, names: Sequence[str]) -> np.ndarray:
        """The nominal values of the parameters called `names`, each of which is a single number."""
        return np.array([self.params[name] for name in names], dtype=np.float64)

    def with_params(self, **params: object) -> "Plant":
        """The same plant with some parameters changed."""
        return replace(self, params={**self.params, **params}, sampling=None, proof_scope=None)

    def sampled_for(
        self,
        cases: np.ndarray,
        names: Sequence[str] = (),
        rest_input: np.ndarray | None = None,
        steps: int = _USUAL_RUN,
    ) -> "Plant":
        """The plant with an integrator and a grid that suit runs from these rows of (x, the named parameters)."""
        survey = IntegratorSelection(self, names, cases, self._idle_input if rest_input is None else rest_input, steps)
        return replace(self, sampling=Sampling(self.fixed_integrator or survey.integrator, self._grid_from(survey)))

    def is_accurate_along(self, points: np.ndarray, names: Sequence[str] = ()) -> bool:
        """Whether the integrator and the grid hold on the rows (x, u, the named parameters) that runs went through."""
        return self.method != "rk4" or self._survey_along(points, names).accepts(Sampling(self.integrator, self.grid))

    def refined_along(self, points: np.ndarray, names: Sequence[str] = ()) -> "Plant":
        """The plant with a finer integrator and grid, which are accurate on those rows too."""
        refinements = 1 + (0 if self.sampling is None else self.sampling.refinements)
        if refinements > _MOST_REFINEMENTS:
            raise InputError(
                "finer integrators did not mend that, so no result can be trusted. The run is on the very edge of a "
                "band or limit, or too sensitive to repeat. Smooth any sharp switch, or shorten dt."
            )
        survey = self._survey_along(points, names)
        denser = next((grid for grid in GRIDS if {*grid} >= {*self.grid, self.grid[0] / 2}), self.grid)
        grid = tuple(sorted({*survey.grid, *denser}))
        integrator = self.fixed_integrator or survey.finer_than(self.integrator)
        return replace(self, sampling=Sampling(integrator, grid, refinements))

    def inside(self, x: np.ndarray) -> np.ndarray:
        """Whether x (..., n_states) is within the limits. NaN and values past 1e15 are not."""
        low, high = self.finite_limits
        return np.logical_and.reduce((x >= low) & (x <= high), axis=-1)

    def equilibrium_equations(self, names: Sequence[str] = (), outputs: Sequence[str] = ()) -> Traced:
        """`(x, these outputs, u, the named parameters) -> values` that vanish where the plant is at rest."""
        physics = self.physics.traced(names)

        def drift(x: Vector, w: Vector, u: Vector, p: Vector) -> tuple[Vector, ...]:
            moves = physics(x, u, p) - x if self.method == "discrete" else physics(x, u, p)
            return (moves, self.readout.traced(outputs, names)(x, p) - w) if outputs else (moves,)

        return trace(drift, self.n_states, len(outputs), self.n_inputs, len(names))

    def outputs_among(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are outputs. The outputs are only looked at if some name is nothing else."""
        others = [name for name in dict.fromkeys(names) if name not in self.signals]
        if direct := [name for name in others if self.outputs is None and name in self.direct_outputs]:
            raise InputError(f"an input reaches the output {direct[0]} directly. Add the sensor's lag to the system.")
        return [name for name in others if name in self.readout.names]

    @cached_property
    def _sampled(self) -> dict[tuple[tuple[str, ...], bool, float], SampledPlant]:
        return {}

    @property
    def _idle_input(self) -> np.ndarray:
        return np.clip(0.0, *self.input_limits)

    @cached_property
    def _survey_of_limits(self) -> IntegratorSelection:
        low, high = window(self.state_limits)
        fractions = np.random.default_rng(0).uniform(0.05, 0.95, (_INNER_STARTS, self.n_states))
        starts = low + np.vstack([np.full(self.n_states, 0.5), fractions]) * (high - low)
        return IntegratorSelection(self, (), starts, self._idle_input, _USUAL_RUN)

    def _survey_along(self, points: np.ndarray, names: Sequence[str]) -> IntegratorSelection:
        """Probes where the sampled plant differs most from a finer one, and at the edges of what the runs cover."""
        edges = np.r_[0, points.argmin(axis=0), points.argmax(axis=0)]
        spread = np.unique(np.r_[edges, np.linspace(0, len(points) - 1, min(len(points), _MOST_COMPARED)).astype(int)])
        halves = tuple(np.union1d(self.grid, (np.r_[0, self.grid[:-1]] + self.grid) / 2).tolist())
        finer = SampledPlant(self.physics.traced(names), self.n_inputs, self.dt, halved(self.integrator), halves)
        with np.errstate(all="ignore"):
            gaps = np.abs(finer.step(points[spread]) - self.sampled(names, peaks=True).step(points[spread]))
        worst = np.argsort(-np.nan_to_num(gaps, nan=np.inf), axis=0, kind="stable")[:_WORST_VISITS]
        chosen = points[np.union1d(edges, spread[worst])]
        first_case = np.delete(points[:1], slice(self.n_states, self.n_states + self.n_inputs), axis=1)
        return IntegratorSelection(self, names, first_case, self._idle_input, 1, chosen)

    def _grid_from(self, survey: IntegratorSelection) -> Grid:
        """Euler steps are straight lines, and a discrete plant has no state between samples."""
        if self.method == "rk4":
            return survey.grid
        return tuple(even_shares(self.substeps or 1))
