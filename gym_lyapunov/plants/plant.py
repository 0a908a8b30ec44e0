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
from gym_lyapunov.plants.adapters.outputs import MAX_OUTPUTS, OutputFunction, Outputs, parameters_of
from gym_lyapunov.plants.adapters.physics import Physics
from gym_lyapunov.plants.adapters.systems import SystemOutputs, is_system, method_of
from gym_lyapunov.plants.adapters.transfer import Element, Transfer
from gym_lyapunov.plants.checks import METHODS, checked_limits
from gym_lyapunov.plants.integration.integrators import RK4, Discrete, Euler, Integrator, even_fractions, halved
from gym_lyapunov.plants.integration.sampling import Grid, SampledPlant, Sampling
from gym_lyapunov.plants.integration.selection import GRIDS, MAX_SUBSTEPS, IntegratorSelection
from gym_lyapunov.plants.proof_scope import ProofScope
from gym_lyapunov.symbolic import HUGE, Traced, Vector, trace
from gym_lyapunov.symbolic.angles import nearest_angle

MAX_STATES = 24
MAX_INPUTS = 8

_USUAL_RUN = 2000  # samples, where no horizon is known
_INNER_STARTS = 11  # random states from which a plant without a task is probed, besides the middle of its limits
_MOST_REFINEMENTS = 3
_MOST_COMPARED = 4096  # points of some runs, at which the integrator is compared with a finer one
_WORST_POINTS = 3  # of those, for each state and each of its peaks, go to the reference solver


@dataclass(frozen=True, eq=False)
class Plant:
    """A sampled plant whose input is held between samples.

    Args:
        dynamics: `f(x, u, **params)` in plain NumPy, giving dx/dt, or the next state if `method` is "discrete". A
            function written for odeint or solve_ivp, a callable object or a python-control system serves too.
        dt: The sampling time in seconds.
        states: Each state's (low, high) limits by name, in the order of x. They may be infinite.
        inputs: Each input's finite (low, high) limits by name, in the order of u. In place of the limits, a mapping may
            give `limits`, a dead time `delay` in seconds or as a parameter's name, `slew`, the largest change per
            second, `resolution`, the step between its levels, `offset`, a number or a parameter that is added to it,
            and `safe`, the value that controllers give on a reading that is not finite.
        outputs: `h(x, **params)`, giving further signals by name, or `h(x, u, **params)` for signals that no sensor
            reads. A python-control system brings its own.
        limits: The (low, high) limits of some outputs, by name. They count as a state's do.
        params: Keyword arguments for `dynamics` and `outputs`, at their nominal values.
        method: "rk4" integrates accurately: with as many substeps as that takes, a stiff method, or exactly. "euler"
            takes one Euler step a sample. "discrete" takes the next state from `dynamics`.
        substeps: A fixed number of RK4 or Euler steps a sample, whether that is accurate or not.
        sensor_params: The names of any `params` that only give a sensor's dead time.
        wrap: The names of the states and outputs that are angles. A `Task` sets it from its own `wrap`.
        actuators: Set from `inputs`, for those that have more than limits.
        sampling: The chosen integrator and grid. A `Task` sets it on its own copy of the plant.
        proof_scope: What a certificate must cover. A `Task` sets it on its own copy of the plant.

    Raises:
        InputError: If a keyword is invalid, or the dynamics cannot be traced or depend on time, noise or memory.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import Plant
        >>> def cart(x, u, mass):
        ...     position, speed = x
        ...     return np.array([speed, u[0] / mass])
        >>> states = {"position": (-2, 2), "speed": (-5, 5)}
        >>> plant = Plant(cart, dt=0.1, states=states, inputs={"force": (-10, 10)}, params={"mass": 2.0})
        >>> plant.step(np.zeros(2), np.array([4.0])).round(6)
        array([0.01, 0.2 ])
    """

    dynamics: Any
    _: KW_ONLY
    dt: float
    states: Mapping[str, Sequence[float]]
    inputs: Mapping[str, Sequence[float]]
    outputs: OutputFunction | None = None
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    method: str = "rk4"
    substeps: int | None = None
    sensor_params: Sequence[str] = field(default=(), repr=False)
    wrap: Sequence[str] = field(default=(), repr=False)
    actuators: Mapping[str, Actuator] = field(default_factory=dict, repr=False)
    sampling: Sampling | None = field(default=None, repr=False)
    proof_scope: ProofScope | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_known("method", [self.method], METHODS)
        object.__setattr__(self, "dt", positive("dt", self.dt))
        object.__setattr__(self, "states", checked_limits("states", self.states, MAX_STATES))
        object.__setattr__(self, "params", dict(self.params))
        self._read_inputs()
        if self.limits:
            object.__setattr__(self, "limits", checked_limits("limits", self.limits, MAX_OUTPUTS))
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
            with located("limits"):
                if own := [name for name in self.limits if name in self.signals]:
                    raise InputError(f"{own[0]} is no output. Give its limits under states or inputs.")
                require_known("output", self.limits, self.readout.names if self.limits else ())

    def _read_inputs(self) -> None:
        """Split `inputs` into plain limits, and the actuators of those that have more than limits."""
        inputs = self.inputs
        actuators = dict(self.actuators)
        if isinstance(inputs, Mapping):
            inputs = dict(inputs)
            for name, given in inputs.items():
                if isinstance(given, Mapping | Actuator):
                    with located(f"inputs.{name}"):
                        actuator = Actuator.model_validate(given)
                    inputs[name] = actuator.reachable_limits
                    actuators[str(name)] = actuator
        object.__setattr__(self, "inputs", checked_limits("inputs", inputs, MAX_INPUTS))
        special = {}
        for name in self.inputs:
            if name in actuators and not actuators[name].is_ideal:
                with located(f"inputs.{name}.delay"):
                    special[name] = actuators[name].with_nominal_delay(self.params)
        object.__setattr__(self, "actuators", special)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return len(self.inputs)

    @property
    def signals(self) -> list[str]:
        """The names of the states, and then of the inputs."""
        return [*self.states, *self.inputs]

    @cached_property
    def state_limits(self) -> np.ndarray:
        """The limits of the states as the rows (low, high), of shape (2, n_states)."""
        return np.array(list(self.states.values())).T

    @property
    def finite_limits(self) -> np.ndarray:
        """The state limits, with `HUGE` for infinity."""
        return np.clip(self.state_limits, -HUGE, HUGE)

    @property
    def limited_signals(self) -> list[str]:
        """The names of the signals whose extremes are watched: the states, and then the outputs that have `limits`."""
        return [*self.states, *self.limits]

    @cached_property
    def signal_limits(self) -> np.ndarray:
        """The limits of the `limited_signals` as the rows (low, high), with `HUGE` for infinity."""
        return np.clip(np.array([*self.states.values(), *self.limits.values()]).T, -HUGE, HUGE)

    @cached_property
    def feeds_a_limited_output(self) -> np.ndarray:
        """Whether each state appears in the formula of an output that has limits, of shape (n_states,)."""
        if not self.limits:
            return np.zeros(self.n_states, dtype=bool)
        return np.array(list(map(self.readout.traced(list(self.limits)).tape.uses, range(self.n_states))))

    @cached_property
    def input_limits(self) -> np.ndarray:
        """The limits of the inputs as the rows (low, high), of shape (2, n_inputs)."""
        return np.array(list(self.inputs.values())).T

    @cached_property
    def physics(self) -> Physics:
        """The dynamics as one function to call and to trace, whatever form they were given in."""
        of_outputs = parameters_of(self.outputs) if callable(self.outputs) else None
        of_actuators = filter(None, (each.delay_parameter for each in self.actuators.values()))
        offsets = {name: each.offset for name, each in self.actuators.items() if each.offset}
        of_offsets = [each for each in offsets.values() if isinstance(each, str)]
        with located("inputs: offset"):
            require_known("parameter", of_offsets, self.params)
        elsewhere = [*(of_outputs or ()), *of_actuators, *of_offsets, *self.sensor_params]
        return Physics(self.dynamics, list(self.states), list(self.inputs), self.params, elsewhere, offsets)

    @cached_property
    def readout(self) -> Outputs:
        """The outputs, from `outputs` or else from a transfer function or python-control system."""
        with located("outputs"):
            return Outputs(self.outputs or self._own_outputs, self.n_states, self.n_inputs, self.params)

    @property
    def direct_outputs(self) -> list[str]:
        """The names of a python-control system's outputs that have direct feedthrough from an input."""
        return self._own_outputs.direct if isinstance(self._own_outputs, SystemOutputs) else []

    @cached_property
    def _own_outputs(self) -> OutputFunction | None:
        if isinstance(self.dynamics, Transfer):
            return self.dynamics.outputs
        return SystemOutputs(self.dynamics, list(self.states), self.params) if is_system(self.dynamics) else None

    @property
    def measurable(self) -> list[str]:
        """The signals that a controller reads by default, which are the states or a transfer function's outputs."""
        return list(self.dynamics.measured if isinstance(self.dynamics, Transfer) else self.states)

    def admits(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Test whether states and inputs are within their limits.

        Args:
            x: States, of shape (rows, n_states).
            u: Inputs, of shape (rows, n_inputs).

        Returns:
            Booleans of shape (rows,).
        """
        low, high = self.input_limits
        return np.asarray(self.inside(x) & ((low <= u) & (u <= high)).all(axis=1))

    def has_signals(self, names: Iterable[str]) -> bool:
        """Test whether sensors could measure some signals.

        Args:
            names: The names of those signals.

        Returns:
            Whether each of them is a state, an output or a parameter.
        """
        others = set(names) - {*self.states, *self.params}
        return not others or others <= set(self.readout.names)

    def signals_for(self, names: Sequence[str]) -> list[str]:
        """Find the signals of this plant to feed to a controller, which may have been made for another model.

        Args:
            names: The signals that the controller reads.

        Returns:
            These names. If the plant lacks some, and there is one for each state, its own states by position.
        """
        return list(self.states if len(names) == self.n_states and not self.has_signals(names) else names)

    @property
    def safe_input(self) -> tuple[float | None, ...] | None:
        """Each input's safe value or None, or just None if no input has one."""
        values = tuple(self.actuators[name].safe if name in self.actuators else None for name in self.inputs)
        return values if any(value is not None for value in values) else None

    @cached_property
    def dead_times(self) -> np.ndarray:
        """The seconds after which each input enters each state's equation, of shape (n_states, n_inputs)."""
        delays = [self.actuators[name].delay if name in self.actuators else 0.0 for name in self.inputs]
        lags = self.dynamics.lags(self.params) if isinstance(self.dynamics, Transfer) else np.zeros((self.n_states, 1))
        return np.asarray(np.add(lags, delays))

    @property
    def delayed_loads(self) -> list[Element]:
        """The transfer functions through which a load acts after a dead time."""
        return self.dynamics.delayed_loads if isinstance(self.dynamics, Transfer) else []

    @cached_property
    def delay_parameters(self) -> list[str]:
        """The names of the parameters that give the dead time of an input or of a transfer function."""
        elements = self.dynamics.elements if isinstance(self.dynamics, Transfer) else []
        names = [each.delay_parameter for each in self.actuators.values()] + [each.delay_parameter for each in elements]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def resolution(self) -> tuple[float, ...] | None:
        """The step between each input's levels, with 0 for one that takes any value. None if no input has levels."""
        steps = tuple((name in self.actuators and self.actuators[name].resolution) or 0.0 for name in self.inputs)
        return steps if any(steps) else None

    @cached_property
    def largest_moves(self) -> np.ndarray:
        """How far each input can change in one sample, or 0 without a slew limit. Its shape is (n_inputs,)."""
        slews = [self.actuators[name].slew if name in self.actuators else None for name in self.inputs]
        return self.dt * np.array([slew or 0.0 for slew in slews])

    @property
    def acts_at_once(self) -> bool:
        """Whether the inputs have neither dead times nor slew limits."""
        return not (self.dead_times.any() or self.largest_moves.any() or self.delay_parameters)

    @property
    def fixed_integrator(self) -> Integrator | None:
        """The integrator that `method` and `substeps` prescribe, or None if it is chosen automatically."""
        if self.method == "discrete":
            return Discrete()
        if self.method == "euler":
            return Euler(self.substeps or 1)
        return None if self.substeps is None else RK4(self.substeps)

    @property
    def integrator(self) -> Integrator:
        """The integrator in use. Unless it is fixed or set by a task, it is chosen for the whole of the limits."""
        if self.sampling is not None:
            return self.sampling.integrator
        return self.fixed_integrator or self._selection_over_limits.integrator

    @property
    def grid(self) -> Grid:
        """The fractions of a sample at which the state limits are checked."""
        return self._grid_from(self._selection_over_limits) if self.sampling is None else self.sampling.grid

    @cached_property
    def step(self) -> Traced:
        """The function `(x, u) -> next x`, for single points or batches. No limit, slew or dead time acts on u."""
        return self.sampled().step

    def sampled(self, names: Sequence[str] = (), peaks: bool = False, fraction: float = 1.0) -> SampledPlant:
        """Trace the plant over a sample, or a part of one. The result is cached.

        Args:
            names: The parameters that become arguments of the step. The others stay nominal.
            peaks: Whether the step also gives the lowest and highest states on the `grid`.
            fraction: The length of the step, as a fraction of a sample.

        Returns:
            The traced step.
        """
        key = tuple(names), peaks, fraction
        if key not in self._sampled:
            grid = self.grid if peaks else None
            physics = self.physics.traced(names)
            self._sampled[key] = SampledPlant(physics, self.n_inputs, fraction * self.dt, self.integrator, grid)
        return self._sampled[key]

    @cached_property
    def digest(self) -> str:
        """A hash of the physics, limits and actuators, whatever file or function they came from.

        An automatically chosen integrator is no part of the plant, so one RK4 step stands for all of them.
        """
        step = SampledPlant(self.physics.traced(), self.n_inputs, self.dt, self.fixed_integrator or RK4()).step
        parts = [self.dt, step.tape.digest(), self.state_limits.tolist(), self.input_limits.tolist()]
        if not self.acts_at_once:
            parts += [self.dead_times.tolist(), self.largest_moves.tolist()]
        if self.delay_parameters or self.delayed_loads:
            named = {name: each.delay_parameter for name, each in self.actuators.items() if each.delay_parameter}
            typed = [each.read for each in self.dynamics.elements] if isinstance(self.dynamics, Transfer) else []
            parts += [named, typed, [each.dead_time(self.params) for each in self.delayed_loads]]
        if self.resolution is not None:
            parts.append({"resolution": self.resolution})
        if self.limits:
            parts += [self.signal_limits.tolist(), self.readout.traced(list(self.limits)).tape.digest()]
        return digest(parts)

    @cached_property
    def rates(self) -> dict[str, str]:
        """For each state whose time derivative is simply another state, that state."""
        physics = self.physics.traced()
        names = list(self.states)
        points = np.random.default_rng(0).uniform(0.1, 1, (3, physics.n_in))
        derivatives = physics(points)
        same = (derivatives[:, :, None] == points[:, None, : self.n_states]).all(axis=0)
        return {} if self.method == "discrete" else {names[i]: names[j] for i, j in np.argwhere(same) if i != j}

    def parameter_values(self, names: Sequence[str]) -> np.ndarray:
        """Look up the nominal values of some parameters.

        Args:
            names: Parameters that are single numbers.

        Returns:
            Their values, of shape (len(names),).
        """
        return np.array([self.params[name] for name in names], dtype=np.float64)

    def with_params(self, **params: object) -> "Plant":
        """Copy the plant with some parameters changed.

        Args:
            **params: The new values, by name.

        Returns:
            The new plant, without the integrator and the proof scope that a task may have set.
        """
        return replace(self, params={**self.params, **params}, sampling=None, proof_scope=None)

    def sampled_for(
        self,
        cases: np.ndarray,
        names: Sequence[str] = (),
        rest_input: np.ndarray | None = None,
        steps: int = _USUAL_RUN,
    ) -> "Plant":
        """Choose an integrator and a grid that are accurate for runs from some cases.

        Args:
            cases: Rows of (initial state, the named parameters).
            names: The parameters that vary between the cases.
            rest_input: The equilibrium input, about which the plant is probed. The default is the input nearest to zero
                within the limits.
            steps: The length of a run in samples, over which errors accumulate.

        Returns:
            A copy of the plant with its `sampling` set.

        Raises:
            InputError: If no affordable integrator is accurate.
        """
        equilibrium_input = self._idle_input if rest_input is None else rest_input
        selection = IntegratorSelection(self, names, cases, equilibrium_input, steps)
        integrator = self.fixed_integrator or selection.integrator
        return replace(self, sampling=Sampling(integrator, self._grid_from(selection)))

    def is_accurate_along(self, points: np.ndarray, names: Sequence[str] = ()) -> bool:
        """Check the integrator and the grid against the reference solver, where runs have been.

        Args:
            points: The rows (x, u, the named parameters) that the runs went through.
            names: The parameters that vary between the runs.

        Returns:
            Whether both are accurate there. The methods "euler" and "discrete" always count as accurate.
        """
        if self.method != "rk4":
            return True
        return self._selection_along(points, names).accepts(Sampling(self.integrator, self.grid))

    def refined_along(self, points: np.ndarray, names: Sequence[str] = ()) -> "Plant":
        """Choose a finer integrator and grid, which are accurate where runs have been.

        Args:
            points: The rows (x, u, the named parameters) that the runs went through.
            names: The parameters that vary between the runs.

        Returns:
            A copy of the plant with the new `sampling`. A fixed integrator stays.

        Raises:
            InputError: If it has been refined three times already, or no affordable integrator is accurate.
        """
        refinements = 1 + (0 if self.sampling is None else self.sampling.refinements)
        if refinements > _MOST_REFINEMENTS:
            raise InputError(
                "finer integrators did not mend that, so no result can be trusted. The run is on the very edge of a "
                "band or limit, or too sensitive to repeat. Smooth any sharp switch, or shorten dt."
            )
        selection = self._selection_along(points, names)
        denser = next((grid for grid in GRIDS if {*grid} >= {*self.grid, self.grid[0] / 2}), self.grid)
        grid = tuple(sorted({*selection.grid, *denser}))
        integrator = self.fixed_integrator or selection.finer_than(self.integrator)
        return replace(self, sampling=Sampling(integrator, grid, refinements))

    def inside(self, x: np.ndarray) -> np.ndarray:
        """Test whether states are within their limits.

        Args:
            x: States, of shape (..., n_states).

        Returns:
            Booleans of shape (...). NaN and magnitudes above 1e15 count as outside.
        """
        low, high = self.finite_limits
        return np.logical_and.reduce((x >= low) & (x <= high), axis=-1)

    def within_limits(self, extremes: np.ndarray) -> np.ndarray:
        """Test whether the states and the outputs are within their limits.

        Args:
            extremes: Values of the `limited_signals`, along the last axis.

        Returns:
            Booleans without that axis. NaN and magnitudes above 1e15 count as outside.
        """
        low, high = self.signal_limits
        return np.logical_and.reduce((extremes >= low) & (extremes <= high), axis=-1)

    def equilibrium_equations(self, names: Sequence[str] = (), outputs: Sequence[str] = ()) -> Traced:
        """Trace the equations that hold at an equilibrium.

        Args:
            names: The parameters that become arguments. The others stay nominal.
            outputs: The outputs that become unknowns too, each with an equation of its own.

        Returns:
            The function `(x, those outputs, u, those parameters) -> residuals`, which vanish at an equilibrium.
        """
        physics = self.physics.traced(names)

        def residuals(x: Vector, y: Vector, u: Vector, p: Vector) -> tuple[Vector, ...]:
            change = physics(x, u, p) - x if self.method == "discrete" else physics(x, u, p)
            if not outputs:
                return (change,)
            errors = self.readout.traced(outputs, names)(x, u, p) - y
            for place in np.flatnonzero([name in self.wrap for name in outputs]):
                errors[place] = nearest_angle(errors[place], 0.0)
            return change, errors

        return trace(residuals, self.n_states, len(outputs), self.n_inputs, len(names))

    def outputs_among(self, names: Iterable[str]) -> list[str]:
        """Pick out the outputs from some names. The outputs are traced only if a name is no state or input.

        Args:
            names: The names of signals of any kind.

        Returns:
            Those that are outputs, in order and without repeats.

        Raises:
            InputError: If one of them has direct feedthrough from an input.
        """
        others = [name for name in dict.fromkeys(names) if name not in self.signals]
        if direct := [name for name in others if self.outputs is None and name in self.direct_outputs]:
            raise InputError(f"an input reaches the output {direct[0]} directly. Add the sensor's lag to the system.")
        return [name for name in others if name in self.readout.names]

    @cached_property
    def _sampled(self) -> dict[tuple[tuple[str, ...], bool, float], SampledPlant]:
        return {}

    @property
    def _idle_input(self) -> np.ndarray:
        """The input nearest to zero within the limits."""
        return np.clip(0.0, *self.input_limits)

    @cached_property
    def _selection_over_limits(self) -> IntegratorSelection:
        low, high = window(self.state_limits)
        fractions = np.random.default_rng(0).uniform(0.05, 0.95, (_INNER_STARTS, self.n_states))
        starts = low + np.vstack([np.full(self.n_states, 0.5), fractions]) * (high - low)
        return IntegratorSelection(self, (), starts, self._idle_input, _USUAL_RUN)

    def _selection_along(self, points: np.ndarray, names: Sequence[str]) -> IntegratorSelection:
        """Probe where the sampled plant differs most from a finer one, and at the edges of what the runs cover."""
        edges = np.r_[0, points.argmin(axis=0), points.argmax(axis=0)]
        evenly_spaced = np.linspace(0, len(points) - 1, min(len(points), _MOST_COMPARED)).astype(int)
        compared = np.unique(np.r_[edges, evenly_spaced])
        midpoints = (np.r_[0, self.grid[:-1]] + self.grid) / 2
        finer_grid = tuple(np.union1d(self.grid, midpoints).tolist())
        finer = SampledPlant(self.physics.traced(names), self.n_inputs, self.dt, halved(self.integrator), finer_grid)
        with np.errstate(all="ignore"):
            gaps = np.abs(finer.step(points[compared]) - self.sampled(names, peaks=True).step(points[compared]))
        worst = np.argsort(-np.nan_to_num(gaps, nan=np.inf), axis=0, kind="stable")[:_WORST_POINTS]
        chosen = points[np.union1d(edges, compared[worst])]
        first_case = np.delete(points[:1], slice(self.n_states, self.n_states + self.n_inputs), axis=1)
        return IntegratorSelection(self, names, first_case, self._idle_input, 1, chosen)

    def _grid_from(self, selection: IntegratorSelection) -> Grid:
        """The selection's grid for "rk4". Euler steps are straight lines, so their ends are enough."""
        if self.method == "rk4":
            return selection.grid
        return tuple(even_fractions(self.substeps or 1))
