"""A task's closed loop and its scorekeeping, traced as one step of a flat vector."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop import ClosedLoop, Disturbance, Process
from gym_lyapunov.loop.equilibrium import NOT_A_SLOPE
from gym_lyapunov.symbolic import HUGE, Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task

Family = Callable[[Vector], Law]
"""Makes a controller from a vector of parameters, which may be symbols."""

_QUADRATIC_REACH = 0.25  # the effort grows with the square of smaller scaled errors, and in step with larger ones


class Run(NamedTuple):
    """The parts of a run's vector. The last two never change."""

    loop: Vector
    u: Vector  # the last input
    tally: Vector  # the scorecard's memory
    lowest: Vector  # of each state so far, between the samples too
    highest: Vector
    kept: Vector  # the number of steps within the limits
    effort: Vector  # the sum of a cost on the scaled errors and inputs
    shift: Vector  # of this case's rest point from the nominal one
    parameters: Vector  # the controller's


_FIXED_PARTS = 2


class RunProgram:
    """Traced once for a whole family of controllers. `varied` names the plant's parameters that end each case."""

    def __init__(self, task: Task, family: Family, n_parameters: int, disturbance: Disturbance, varied: Sequence[str]):
        self.task, self._family = task, family
        self._process, self._shift = Process(task.plant, varied, disturbance, scaled=True), task.rest_shift(varied)
        self._shape = ClosedLoop(self._process, family(symbols(n_parameters)))  # all of the family are laid out alike
        n = task.plant.n_states
        self.layout = Layout(
            Run,
            loop=self._shape.layout.size,
            u=task.plant.n_inputs,
            tally=task.scorecard.n_memory,
            lowest=n,
            highest=n,
            kept=1,
            effort=1,
            shift=0 if self._shift is None else self._shift.n_out,
            parameters=n_parameters,
        )
        self._open = trace(self._opening, self._process.case_size, 1, n_parameters)
        self._step = trace(self._sample, self.layout.size)

    @property
    def instructions(self) -> int:
        """The cost of one step of one run."""
        return len(self._step.tape.code)

    @property
    def dynamic(self) -> np.ndarray:
        """The places in a run's vector of what feedback acts on. The plant's states come first."""
        return self._shape.dynamic

    def start(self, cases: np.ndarray, parameters: np.ndarray, gains: Value = 1.0) -> np.ndarray:
        """A run for each row of `parameters` from each case, with the cases changing fastest.

        `gains` scales the inputs that reach the plant, in all cases or in each.
        """
        cases = np.column_stack([cases, np.broadcast_to(gains, len(cases))])
        return self._open(np.tile(cases, (len(parameters), 1)), np.repeat(parameters, len(cases), axis=0))

    def advance(self, runs: np.ndarray, steps: int) -> np.ndarray:
        return repeat(self._step, runs, steps)

    def states(self, runs: np.ndarray) -> np.ndarray:
        """The plant's x in each run."""
        return self._shape.true_state(self.layout.split(runs).loop)

    def swings(self, runs: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The runs after `steps`, and the widest range that any state or input filled meanwhile, in its own scale."""
        scale = np.concatenate([self.task.scaling.x, self.task.scaling.u])
        unfilled = np.full((len(runs), len(scale)), np.inf)
        ends = repeat(self._step_with_range, np.hstack([unfilled, -unfilled, runs]), steps)
        low, high, runs = np.split(ends, [len(scale), 2 * len(scale)], axis=1)
        return runs, ((high - low) / scale).max(axis=1)

    @cached_property
    def _step_with_range(self) -> Traced:
        def step(low: Vector, high: Vector, flat: Vector) -> tuple[Vector, ...]:
            signals = np.concatenate([self.states(flat), self.layout.split(flat).u])
            return np.minimum(low, signals), np.maximum(high, signals), self._step(flat)

        size = self.task.plant.n_states + self.task.plant.n_inputs
        return trace(step, size, size, self.layout.size)

    def errors(self, runs: np.ndarray) -> np.ndarray:
        """Each objective's present error in each run."""
        run = self.layout.split(runs)
        x, u = self._about_nominal_rest(self.states(runs), run.u, run.shift)
        return np.array(self.task.scorecard.errors(x.T, u.T)).T

    def jacobians(self, runs: np.ndarray, places: np.ndarray) -> np.ndarray:
        """One step, linearised in these entries of each run."""
        return self._step.jacobian_among(places, runs)

    def radii(self, runs: np.ndarray) -> np.ndarray:
        """The spectral radius of each loop, linearised where its run is. Below 1 is stable."""
        scale = np.ones(len(self.dynamic))
        scale[: self.task.plant.n_states] = self.task.scaling.x
        balanced = self.jacobians(runs, self.dynamic) * scale / scale[:, None]
        return np.asarray(np.abs(np.linalg.eigvals(np.nan_to_num(balanced, nan=NOT_A_SLOPE))).max(axis=-1))

    def _opening(self, case: Vector, gain: Vector, parameters: Vector) -> Run:
        task = self.task
        loop = ClosedLoop(self._process, self._family(parameters))
        state = loop.initial(case, gain[0])
        x = loop.true_state(state)
        shift = np.zeros(0) if self._shift is None else self._shift(case[len(x) :])
        tally = task.scorecard.open(self._about_nominal_rest(x, task.rest.u, shift)[0])
        return Run(state, task.rest.u, tally, x, x, np.zeros(1), np.zeros(1), shift, parameters)

    def _sample(self, flat: Vector) -> tuple[Vector, ...]:
        task, run = self.task, self.layout.split(flat)
        loop = ClosedLoop(self._process, self._family(run.parameters))
        state, sample = loop.step(run.loop)
        lowest, highest = np.minimum(run.lowest, sample.lowest), np.maximum(run.highest, sample.highest)
        least, most = np.clip(task.plant.state_limits, -HUGE, HUGE)
        defined = np.abs(np.sum(sample.x)) < np.inf  # the extremes pass over NaN
        inside = np.logical_and.reduce((lowest >= least) & (highest <= most)) & defined
        x, u = self._about_nominal_rest(sample.x, sample.u, run.shift)
        tally = task.scorecard.update(run.tally, run.kept[0], u, x)
        effort = run.effort + self._effort(loop.true_state(run.loop), sample.u)
        after = Run(
            state, sample.u, tally, lowest, highest, run.kept + inside, array(effort), run.shift, run.parameters
        )
        return after[:-_FIXED_PARTS]

    def _effort(self, x: Vector, u: Vector) -> Value:
        rest, scaling = self.task.rest, self.task.scaling
        square = np.sum(((x - rest.x) / scaling.x) ** 2) + np.sum(((u - rest.u) / scaling.u) ** 2)
        return square / (_QUADRATIC_REACH + np.sqrt(square))

    def _about_nominal_rest(self, x: Vector, u: Vector, shift: Vector) -> tuple[Vector, Vector]:
        """The signals, moved so that the case's own rest point lies on the nominal one."""
        if self._shift is None:
            return x, u
        n = self.task.plant.n_states
        return x - shift[..., :n], u - shift[..., n:]
