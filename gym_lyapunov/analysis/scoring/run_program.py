"""A task's closed loop and its scorekeeping, traced as one step of a flat vector."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.linear.stability import UNDEFINED_DERIVATIVE
from gym_lyapunov.loop import ClosedLoop, Perturbation, Process
from gym_lyapunov.loop.process import InitialCondition
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task

Laws = Callable[[Vector], Law]
"""Makes a law from a vector of parameters, which may be symbols."""

_KEPT_BEGINNINGS = 3  # earlier sets of cases whose initial conditions stay in the cache
ON_TARGET = 1e-9  # of its scale: a signal that starts this near its equilibrium starts on it
_QUADRATIC_REACH = 0.25  # the effort grows with the square of smaller scaled errors, and linearly with larger ones


class RunState(NamedTuple):
    """The parts of a run's vector.

    Attributes:
        loop: The closed loop's state.
        u: The last input.
        tally: The scorecard's memory.
        lowest: The least value of each state and limited output so far, between the samples too.
        highest: The greatest value of each, likewise.
        kept: The number of steps within the limits.
        effort: The sum over time of a cost on the scaled errors and inputs.
        parameters: The controller's parameters, which never change.
    """

    loop: Vector
    u: Vector
    tally: Vector
    lowest: Vector
    highest: Vector
    kept: Vector
    effort: Vector
    parameters: Vector


class RunProgram:
    """One step of a task's closed loop and its scorecard, traced once for a whole family of controllers.

    Args:
        task: The task, which gives the plant, the sensors and the objectives.
        family: Makes a control law from its parameters.
        n_parameters: The length of that vector.
        perturbation: The bias, noise and delay that the loop meets beyond its spec.
        further: The names of parameters of the plant that a case gives after its uncertain ones.
        mismatch: The errors to make room for. By default, only those in the inputs' gains.

    Attributes:
        task: The task.
        case_layout: The format of the cases, with any further parameters.
        layout: Splits a run's vector into a `RunState`.
    """

    def __init__(
        self,
        task: Task,
        family: Laws,
        n_parameters: int,
        perturbation: Perturbation,
        further: Sequence[str],
        mismatch: Mismatch | None = None,
    ) -> None:
        mismatch = mismatch or Mismatch(task.plant.n_inputs)
        self.task = task
        self._family = family
        self._process = Process(task.plant, task.loop_setup_with(further), perturbation, mismatch=mismatch)
        self.case_layout = self._process.case_layout
        self._n_errors = mismatch.layout.size
        self._prototype = ClosedLoop(
            self._process, family(symbols(n_parameters))
        )  # all of the family are laid out alike
        n = len(task.plant.limited_signals)
        self.layout = Layout(
            RunState,
            loop=self._prototype.layout.size,
            u=task.plant.n_inputs,
            tally=task.scorecard.n_memory,
            lowest=n,
            highest=n,
            kept=1,
            effort=1,
            parameters=n_parameters,
        )
        self._begin = trace(self._beginning, self._process.case_layout.size, self._n_errors)
        self._start = trace(self._started, self._process.beginning.size, n_parameters)
        self._step = trace(self._sample, self.layout.size)
        self._signals = trace(lambda flat: self._about_nominal_equilibrium(self.layout.split(flat)), self.layout.size)
        self._errors = trace(self._objective_errors, self.layout.size)
        self._beginnings: dict[bytes, np.ndarray] = {}

    @property
    def instructions(self) -> int:
        """The number of instructions in one step of one run."""
        return self._step.tape.usual_length

    @property
    def has_a_solver(self) -> bool:
        """Whether the controller iterates in a step."""
        return bool(self._step.tape.loops)

    @property
    def dynamic(self) -> np.ndarray:
        """The places in a run's vector of what feedback acts on. The plant's states come first."""
        return self._prototype.dynamic

    def start(self, cases: np.ndarray, parameters: np.ndarray, errors: Value = 0.0) -> np.ndarray:
        """Start a run for each controller from each case.

        Args:
            cases: Of shape (n_cases, case size).
            parameters: Of shape (n_candidates, n_parameters).
            errors: A row for each case, laid out by the mismatch. By default there are none.

        Returns:
            A row for each run, with the cases changing fastest.
        """
        cases = np.column_stack([cases, np.broadcast_to(errors, (len(cases), self._n_errors))])
        key = cases.tobytes()
        if key not in self._beginnings:  # finding the equilibria is slow, and a search repeats it
            latest = list(self._beginnings.items())[-_KEPT_BEGINNINGS:]
            self._beginnings = {**dict(latest), key: self._begin(cases)}
        beginnings = np.tile(self._beginnings[key], (len(parameters), 1))
        return self._start(beginnings, np.repeat(parameters, len(cases), axis=0))

    def quiet(self, runs: np.ndarray) -> np.ndarray:
        """Switch off the sensors' noise.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            A copy of the runs without it.
        """
        return _with_zeros(runs, self._process.noise_switch)

    def smooth(self, runs: np.ndarray) -> np.ndarray:
        """Switch off the sensors' noise, and the quantisation of the sensors and the inputs.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            A copy of the runs with those off.
        """
        return _with_zeros(runs, self._process.switches)

    def events(self, runs: np.ndarray) -> np.ndarray:
        """Read when each run's event comes.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            The number of its sample, of shape (n_runs,).
        """
        event = self._process.event(self._process_of(self.layout.split(runs)))
        return np.zeros(len(runs)) if event is None else np.asarray(event)

    def advance(self, runs: np.ndarray, steps: int) -> np.ndarray:
        """Simulate the runs further.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).
            steps: The number of samples.

        Returns:
            The runs after those.
        """
        return repeat(self._step, runs, steps)

    def states(self, runs: np.ndarray) -> np.ndarray:
        """Read the plant's true state.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            The states, of shape (n_runs, n_states).
        """
        return self._prototype.true_state(self.layout.split(runs).loop)

    def swings(self, runs: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Simulate the runs further, and measure how their states and inputs move.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).
            steps: The number of samples.

        Returns:
            The runs after those, the peak-to-peak range of each state and input meanwhile, and the net change of each.
            The last two are in each signal's scale, and of shape (n_runs, n_states + n_inputs).
        """
        scale = np.concatenate([self.task.scaling.x, self.task.scaling.u])
        unfilled = np.full((len(runs), len(scale)), np.inf)
        ends = repeat(self._step_with_range, np.hstack([unfilled, -unfilled, runs]), steps)
        low, high, later = np.split(ends, [len(scale), 2 * len(scale)], axis=1)
        peak_to_peak = (high - low) / scale
        net_change = (self._states_and_inputs(later) - self._states_and_inputs(runs)) / scale
        return later, peak_to_peak, net_change

    def _states_and_inputs(self, runs: Vector) -> Vector:
        return np.concatenate([self.states(runs), self.layout.split(runs).u], axis=-1)

    @cached_property
    def _step_with_range(self) -> Traced:
        def step(low: Vector, high: Vector, flat: Vector) -> tuple[Vector, ...]:
            signals = self._states_and_inputs(flat)
            return np.minimum(low, signals), np.maximum(high, signals), self._step(flat)

        size = self.task.plant.n_states + self.task.plant.n_inputs
        return trace(step, size, size, self.layout.size)

    def signals(self, runs: np.ndarray) -> np.ndarray:
        """Read the states, outputs and inputs, shifted so that each run's own equilibrium lies on the nominal one.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            The signals, of shape (n_runs, n_signals).
        """
        return self._signals(runs)

    def errors(self, runs: np.ndarray) -> np.ndarray:
        """Read the present error of each objective's signal.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            The errors, of shape (n_runs, n_objectives).
        """
        return self._errors(runs)

    def jacobians(self, runs: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Linearise one step of each run, without the sensors' noise and quantisation.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).
            places: The indices of the entries of a run's vector to include.

        Returns:
            The Jacobians, of shape (n_runs, len(places), len(places)).
        """
        return self._step.jacobian_among(places, self.smooth(runs))

    def linearised(self, runs: np.ndarray) -> np.ndarray:
        """Linearise each loop at the present state of its run, in the scaled states that feedback acts on.

        Args:
            runs: The vectors of the runs, of shape (n_runs, layout.size).

        Returns:
            A matrix for each run.
        """
        scale = np.ones(len(self.dynamic))
        scale[: self.task.plant.n_states] = self.task.scaling.x
        balanced = self.jacobians(runs, self.dynamic) * scale / scale[:, None]
        return np.asarray(np.nan_to_num(balanced, nan=UNDEFINED_DERIVATIVE))

    def _beginning(self, case: Vector, errors: Vector) -> InitialCondition:
        return self._process.begin(
            self._process.case_layout.resolve(case), self._prototype.controller.rest_input, errors
        )

    def _started(self, flat: Vector, parameters: Vector) -> RunState:
        task = self.task
        beginning = self._process.beginning.split(flat)
        loop = ClosedLoop(self._process, self._family(parameters))
        limited = self._process.limited_signals(beginning.state)
        signals, earlier_u = self._process.about_nominal_equilibrium(beginning.state, beginning.u)
        if self._process.shift(beginning.state) is not None or task.outputs:
            # Rounding must not pick an overshoot's side.
            nominal = task.nominal_signals[: len(signals)]
            scale = task.scaling.signals[: len(signals)]
            signals = np.where(np.abs(signals - nominal) < ON_TARGET * scale, nominal, signals)
        tally = task.scorecard.open(signals, earlier_u, self._process.context(beginning.state))
        return RunState(
            loop.start(beginning), task.operating_point.u, tally, limited, limited, np.zeros(1), np.zeros(1), parameters
        )

    def _sample(self, flat: Vector) -> tuple[Vector, ...]:
        task = self.task
        run = self.layout.split(flat)
        loop = ClosedLoop(self._process, self._family(run.parameters))
        state, sample = loop.step(run.loop)
        lowest = np.minimum(run.lowest, sample.lowest)
        highest = np.maximum(run.highest, sample.highest)
        least, most = task.plant.signal_limits
        defined = np.abs(np.sum(sample.x)) < np.inf  # the extremes pass over NaN
        inside = np.logical_and.reduce((lowest >= least) & (highest <= most)) & defined
        after = run._replace(loop=state, u=sample.u, lowest=lowest, highest=highest, kept=run.kept + inside)
        signals, u = self._process.about_nominal_equilibrium(self._process_of(after), after.u, self._process_of(run))
        context = self._process.context(self._process_of(after), self._process_of(run))
        tally = task.scorecard.update(run.tally, run.kept[0], u, signals, context)
        x_before = self._about_nominal_equilibrium(run)[0][: task.plant.n_states]
        effort = run.effort + self._effort(x_before, u)
        return after._replace(tally=tally, effort=array(effort))[:-1]  # without the parameters, which never change

    def _effort(self, x: Vector, u: Vector) -> Value:
        equilibrium = self.task.operating_point
        scaling = self.task.scaling
        errors = np.concatenate([x - equilibrium.x, u - equilibrium.u])
        weights = 1 / np.concatenate([scaling.x, scaling.u])  # a division takes as long as ten products
        square = np.sum((weights * errors) ** 2)
        return square / (_QUADRATIC_REACH + np.sqrt(square))

    def _about_nominal_equilibrium(self, run: RunState) -> tuple[Vector, Vector]:
        return self._process.about_nominal_equilibrium(self._process_of(run), run.u)

    def _objective_errors(self, flat: Vector) -> Vector:
        run = self.layout.split(flat)
        context = self._process.context(self._process_of(run))
        return array(self.task.scorecard.errors(*self._about_nominal_equilibrium(run), context))

    def _process_of(self, run: RunState) -> Vector:
        return self._prototype.layout.split(run.loop).process


def _with_zeros(runs: np.ndarray, places: np.ndarray) -> np.ndarray:
    runs = runs.copy()
    runs[:, places] = 0.0
    return runs
