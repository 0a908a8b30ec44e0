"""A task's closed loop and its scorekeeping, traced as one step of a flat vector."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.linear.stability import UNDEFINED_DERIVATIVE, spectral_radius
from gym_lyapunov.loop import ClosedLoop, Perturbation, Process
from gym_lyapunov.loop.process import InitialCondition
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task

Laws = Callable[[Vector], Law]
"""Makes a law from a vector of parameters, which may be symbols."""

_KEPT_BEGINNINGS = 3
ON_TARGET = 1e-9  # of its scale: a signal that starts this near its rest value starts on it
_QUADRATIC_REACH = 0.25  # the effort grows with the square of smaller scaled errors, and in step with larger ones


class RunState(NamedTuple):
    """The parts of a run's vector. The last never changes."""

    loop: Vector
    u: Vector  # the last input
    tally: Vector  # the scorecard's memory
    lowest: Vector  # of each state so far, between the samples too
    highest: Vector
    kept: Vector  # the number of steps within the limits
    effort: Vector  # the sum of a cost on the scaled errors and inputs
    parameters: Vector  # the controller's


class RunProgram:
    """Traced once for a whole family of controllers. A case has the `further` parameters after its uncertain ones."""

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
        self._n_errors = mismatch.layout.size
        self._shape = ClosedLoop(self._process, family(symbols(n_parameters)))  # all of the family are laid out alike
        n = task.plant.n_states
        self.layout = Layout(
            RunState,
            loop=self._shape.layout.size,
            u=task.plant.n_inputs,
            tally=task.scorecard.n_memory,
            lowest=n,
            highest=n,
            kept=1,
            effort=1,
            parameters=n_parameters,
        )
        self._begin = trace(self._beginning, self._process.case_layout.size, self._n_errors)
        self._open = trace(self._opening, self._process.beginning.size, n_parameters)
        self._step = trace(self._sample, self.layout.size)
        self._signals = trace(lambda flat: self._about_nominal_equilibrium(self.layout.split(flat)), self.layout.size)
        self._beginnings: dict[bytes, np.ndarray] = {}

    @property
    def instructions(self) -> int:
        """The cost of one step of one run."""
        return len(self._step.tape.code)

    @property
    def dynamic(self) -> np.ndarray:
        """The places in a run's vector of what feedback acts on. The plant's states come first."""
        return self._shape.dynamic

    def start(self, cases: np.ndarray, parameters: np.ndarray, errors: Value = 0.0) -> np.ndarray:
        """A run for each row of `parameters` from each case, with the cases changing fastest.

        `errors` has a row for each case, laid out by the mismatch.
        """
        cases = np.column_stack([cases, np.broadcast_to(errors, (len(cases), self._n_errors))])
        if (key := cases.tobytes()) not in self._beginnings:  # finding the equilibria is slow, and a search repeats it
            self._beginnings = {**dict(list(self._beginnings.items())[-_KEPT_BEGINNINGS:]), key: self._begin(cases)}
        beginnings = np.tile(self._beginnings[key], (len(parameters), 1))
        return self._open(beginnings, np.repeat(parameters, len(cases), axis=0))

    def without(self, runs: np.ndarray, *switches: str) -> np.ndarray:
        """The same runs with these switches of a `SensorState` off."""
        runs = runs.copy()
        runs[:, self._process.sensor_places(*switches)] = 0.0
        return runs

    def smooth(self, runs: np.ndarray) -> np.ndarray:
        return self.without(runs, "noise_on", "resolution_on")

    def advance(self, runs: np.ndarray, steps: int) -> np.ndarray:
        return repeat(self._step, runs, steps)

    def states(self, runs: np.ndarray) -> np.ndarray:
        """The plant's x in each run."""
        return self._shape.true_state(self.layout.split(runs).loop)

    def swings(self, runs: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The runs after `steps`; the range that each state and input filled meanwhile; and how far it got in all.

        Those two are in its own scale.
        """
        scale = np.concatenate([self.task.scaling.x, self.task.scaling.u])
        unfilled = np.full((len(runs), len(scale)), np.inf)
        ends = repeat(self._step_with_range, np.hstack([unfilled, -unfilled, runs]), steps)
        low, high, later = np.split(ends, [len(scale), 2 * len(scale)], axis=1)
        return later, (high - low) / scale, (self._states_and_inputs(later) - self._states_and_inputs(runs)) / scale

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
        """The states, outputs and inputs, moved so that each run's own equilibrium lies on the nominal one."""
        return self._signals(runs)

    def errors(self, runs: np.ndarray) -> np.ndarray:
        """Each objective's present error in each run."""
        return np.array(self.task.scorecard.errors(self.signals(runs).T)).T

    def jacobians(self, runs: np.ndarray, places: np.ndarray) -> np.ndarray:
        """One step, linearised in these entries of each run."""
        return self._step.jacobian_among(places, self.smooth(runs))

    def radii(self, runs: np.ndarray) -> np.ndarray:
        """The spectral radius of each loop, linearised where its run is. Below 1 is stable."""
        scale = np.ones(len(self.dynamic))
        scale[: self.task.plant.n_states] = self.task.scaling.x
        balanced = self.jacobians(runs, self.dynamic) * scale / scale[:, None]
        return np.asarray(spectral_radius(np.nan_to_num(balanced, nan=UNDEFINED_DERIVATIVE)))

    def _beginning(self, case: Vector, errors: Vector) -> InitialCondition:
        return self._process.begin(self._process.case_layout.resolve(case), self._shape.controller.rest_input, errors)

    def _opening(self, flat: Vector, parameters: Vector) -> RunState:
        task = self.task
        beginning = self._process.beginning.split(flat)
        loop = ClosedLoop(self._process, self._family(parameters))
        x = self._process.true_state(beginning.state)
        levels, earlier_u = self._process.about_nominal_equilibrium(beginning.state, beginning.u)
        if self._process.shift(beginning.state) is not None or task.outputs:
            # Rounding must not pick an overshoot's side.
            rest = task.nominal_signals[: len(levels)]
            scale = task.scaling.signals[: len(levels)]
            levels = np.where(np.abs(levels - rest) < ON_TARGET * scale, rest, levels)
        tally = task.scorecard.open(levels, earlier_u)
        return RunState(
            loop.start(beginning), task.operating_point.u, tally, x, x, np.zeros(1), np.zeros(1), parameters
        )

    def _sample(self, flat: Vector) -> tuple[Vector, ...]:
        task = self.task
        run = self.layout.split(flat)
        loop = ClosedLoop(self._process, self._family(run.parameters))
        state, sample = loop.step(run.loop)
        lowest = np.minimum(run.lowest, sample.lowest)
        highest = np.maximum(run.highest, sample.highest)
        least, most = task.plant.finite_limits
        defined = np.abs(np.sum(sample.x)) < np.inf  # the extremes pass over NaN
        inside = np.logical_and.reduce((lowest >= least) & (highest <= most)) & defined
        after = run._replace(loop=state, u=sample.u, lowest=lowest, highest=highest, kept=run.kept + inside)
        levels, u = self._about_nominal_equilibrium(after)
        drifts = self._process.drifts(*(loop.layout.split(each).process for each in (run.loop, state)))
        tally = task.scorecard.update(run.tally, run.kept[0], u, levels, drifts)
        effort = run.effort + self._effort(self._about_nominal_equilibrium(run)[0][: task.plant.n_states], u)
        return after._replace(tally=tally, effort=array(effort))[:-1]

    def _effort(self, x: Vector, u: Vector) -> Value:
        rest = self.task.operating_point
        scaling = self.task.scaling
        square = np.sum(((x - rest.x) / scaling.x) ** 2) + np.sum(((u - rest.u) / scaling.u) ** 2)
        return square / (_QUADRATIC_REACH + np.sqrt(square))

    def _about_nominal_equilibrium(self, run: RunState) -> tuple[Vector, Vector]:
        return self._process.about_nominal_equilibrium(self._shape.layout.split(run.loop).process, run.u)
