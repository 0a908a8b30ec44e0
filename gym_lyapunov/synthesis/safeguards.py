"""What keeps a learned correction from being worse than its base, where the spec's own cases do not look.

A spec steps a load to one or two values, and a network would learn those by heart. So it is also trained and checked
on other loads and set-points, as far as its base stands them, and it is switched off beyond those.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, PerturbedCases, faults
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.case_samples import Cases, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import NO_PARAMETERS, Outcomes, Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.arrays import stretched
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.trained_range import IndicatorBound, TrainedRange, load_indicators
from gym_lyapunov.envs.features import START_SLACK, features_of, gate_of, specified_range, specified_starts
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.loop.cases import NO_SCENARIO, POWER_ON
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.tasks import Task

LOAD_FACTOR = 2.0  # loads are drawn up to this many times as far from nominal as the spec's, either way
_LEAST_SIZE = 0.25  # of its smallest value in the spec, for a parameter whose sign never changes there
_ON_AN_END = 0.3  # of the draws of each range
_TRAINED = 512  # cases
_BISECTIONS = 6
_LOAD_ROOM = 0.25  # of its width, beyond the range that a load indicator fills
_STEP_ROOM, _LEAST_TRACKING = 1.02, 0.15  # a factor on the largest tracking error; and of their width, for an overshoot
_NEAR_A_LIMIT = 0.01  # of a state's scale: room for the cases between the checked ones
_SAME_END = 0.03  # of a signal's scale
_WATCHED_LENGTHS = 4


def further_cases(task: Task, count: int, rng: np.random.Generator) -> Cases:
    """Cases between and beyond the spec's own.

    Loads take either sign, and up to `LOAD_FACTOR` times their size. Set-points and measured parameters stay within
    the spec's spans, since the base acts alone beyond those. So do the starts, but for a little slack. Some runs start
    at rest on another set-point, and some with the inputs off.
    """
    case_layout = task.case_layout
    limits = task.plant.state_limits

    def drawn(low: np.ndarray | float, high: np.ndarray | float, *shape: int) -> np.ndarray:
        return np.asarray(low + (high - low) * stretched(rng.random((count, *shape)), _ON_AN_END))

    box = rng.integers(len(task.case_set.boxes), size=count)
    values = drawn(task.case_set.boxes[box, 0], task.case_set.boxes[box, 1], task.case_set.boxes.shape[2])
    case = case_layout.split(values)
    case.noise[:] = rng.random(case.noise.shape)
    for place, name in enumerate(case_layout.stepped):
        case.params[:, place] = drawn(*_span_of_load(task, name))
    case.x[:] = np.clip(case.x + START_SLACK * drawn(-task.scaling.x, task.scaling.x, task.plant.n_states), *limits)
    if (
        task.operating_point.u.any()
    ):  # a model may assume that the rest input was on its way, where a real actuator was off
        displaced = np.array([each.start is not None for each in case_layout.scenarios] + [True])[
            case.scenario.astype(int)
        ]
        case.scenario[displaced & (rng.random((count, 1)) < 0.5)] = POWER_ON
    if not case_layout.moved:
        return Cases(values, box)
    low, high = np.transpose([task.span_of_target(name, 0.0) for name in case_layout.moved])
    other_target = rng.random(count) < 0.5
    other_start = rng.random(count) < 0.25
    case.knots[other_target] = drawn(low, high, len(low)).repeat(case_layout.n_knots, axis=1)[other_target]
    params = np.tile(case_layout.plant.parameter_values(case_layout.varied), (count, 1))
    params[:, : len(case_layout.uncertain)] = case.uncertain
    case.x[other_start] = task.trim.at(np.hstack([params, drawn(low, high, len(low))])).x[other_start]
    case.scenario[other_start] = NO_SCENARIO
    return Cases(values, box)


def with_edge_cases(scorer: Scorer, base: np.ndarray, cases: Cases) -> Cases:
    """These, and loads under which the `base` only just keeps its limits. A correction is likeliest to fail there.

    They are found by bisection between each case in which it fails, and the same without its load.
    """
    task = scorer.task
    if not task.case_layout.stepped:
        return cases

    def exceeded(values: np.ndarray) -> np.ndarray:
        return np.asarray(scorer.run(values, base, task.tuning_steps).exceeded[0])

    failing = cases.rows(np.flatnonzero(exceeded(cases.values) & _has_a_scenario(task, cases)))
    if not len(failing.box):
        return cases
    kept = failing.values.copy()
    lost = failing.values
    task.case_layout.split(kept).params[:] = task.plant.parameter_values(task.case_layout.stepped)
    for _ in range(_BISECTIONS):
        middle = (kept + lost) / 2
        fails = exceeded(middle)[:, None]
        kept = np.where(fails, kept, middle)
        lost = np.where(fails, middle, lost)
    return cases.joined(Cases(kept, failing.box))


def _has_a_scenario(task: Task, cases: Cases) -> np.ndarray:
    return np.asarray((task.case_layout.split(cases.values).scenario > NO_SCENARIO).all(axis=1))


def _span_of_load(task: Task, name: str) -> tuple[float, float]:
    nominal = float(task.plant.params[name])
    values = [nominal, *(end for each in task.scenarios.values() for end in each.params.get(name, ()))]
    low = min(values)
    high = max(values)
    if name in task.measured_parameters:
        return low, high
    reach = LOAD_FACTOR * max(high - nominal, nominal - low)
    least = _LEAST_SIZE * low if low > 0 else -np.inf
    most = _LEAST_SIZE * high if high < 0 else np.inf
    return max(nominal - reach, least), min(nominal + reach, most)


class RunEndings(NamedTuple):
    """How runs end. Each array has the axes (candidate, case)."""

    nearness: np.ndarray  # to a limit, in the state's scale. It is positive beyond one
    rests: np.ndarray  # within the limits
    within_bands: np.ndarray  # with a last axis for the objectives
    error: np.ndarray  # the largest of the held signals', in its own scale

    @classmethod
    def of(cls, scorer: Scorer, cases: Cases, parameters: np.ndarray) -> "RunEndings":
        task = scorer.task
        outcomes = scorer.run(cases.values, parameters, longest=_WATCHED_LENGTHS * task.scored_steps, to_rest=True)
        return cls(
            nearness=np.nan_to_num(excess(task, outcomes.lowest, outcomes.highest).max(axis=-1), nan=np.inf),
            rests=~(outcomes.exceeded | outcomes.oscillates),
            within_bands=np.isfinite(outcomes.measures),
            error=_held_error(task, outcomes),
        )

    def worse_than(self, base: "RunEndings") -> np.ndarray:
        """In which runs, of those in which the base keeps its limits."""
        nearer = self.nearness > np.maximum(base.nearness, -_NEAR_A_LIMIT)
        off_band = (base.within_bands & ~self.within_bands).any(axis=-1)
        ends_worse = ~self.rests | off_band | (self.error > base.error + _SAME_END)
        return np.asarray((base.nearness <= 0) & (nearer | (base.rests & ends_worse)))


@np.errstate(all="ignore")
def _held_error(task: Task, outcomes: Outcomes) -> np.ndarray:
    errors = (outcomes.final - task.operating_point.x) / task.scaling.x @ task.scaling.model.rows(task.held).T
    return np.asarray(np.abs(errors).max(axis=-1, initial=0.0))


class Safeguards:
    """For a correction to a base, which is the `controller`. One that never `trains` stays zero, and needs none."""

    def __init__(self, task: Task, base: Controller, seed: int, trains: bool = True) -> None:
        self._task = task
        self.controller = base
        self._seed = seed
        self._trains = trains
        self._model_errors = ModelErrors(task, seed)

    @cached_property
    def cases(self) -> Cases:
        """Further cases to train on: those in which the base keeps its limits and reaches its bands."""
        task = self._task
        drawn = further_cases(
            task, _TRAINED * bool(task.scenarios and self._trains), np.random.default_rng([self._seed, 11])
        )
        if not len(drawn.box):
            return drawn
        drawn = with_edge_cases(self._scorer, NO_PARAMETERS, drawn)
        ends = RunEndings.of(self._scorer, drawn, NO_PARAMETERS)
        return drawn.rows(np.flatnonzero(ends.rests[0] & ends.within_bands[0].all(axis=-1)))

    @cached_property
    def score_under_errors(self) -> float:
        """The base's, under the input and delay errors that the spec asks for."""
        if not self._trains:
            return 0.0
        perturbed = self._model_errors.thorough(tuning_cases(self._task, self._seed))
        if not len(perturbed.errors):
            return 0.0
        outcomes = self._scorer.run(perturbed.cases.values, errors=perturbed.errors)
        return float(satisfactions(self._task, perturbed.cases, outcomes).min())

    @cached_property
    def trained_range(self) -> TrainedRange | None:
        """A base that fails the spec's own cases shows nothing of their loads, so those are then left unbounded."""
        task = self._task
        specified = specified_range(self._task, self.controller)
        own = tuning_cases(task, self._seed)
        longest = _WATCHED_LENGTHS * task.scored_steps
        if not self._trains or faults(task, own, self._scorer.run(own.values, longest=longest)).any():
            return specified
        # A step from another set-point may be larger than any of the spec's, and the base then makes it alone.
        from_the_nominal = self.cases.rows(np.flatnonzero(_has_a_scenario(task, self.cases)))
        bounds = self._bounds(
            self._model_errors.none(own.joined(from_the_nominal)).joined(self._model_errors.thorough(own))
        )
        starts = specified_starts(task, self.controller, own.values, own.box) if task.scenarios else ()
        if not (bounds or starts):
            return specified
        values = task.case_layout.resolve_all(own.joined(self.cases).values).after
        loads = {
            name: (float(column.min()), float(column.max()))
            for name, column in zip(task.varied, values.T, strict=True)
            if name in task.case_layout.stepped and name not in task.measured_parameters and np.ptp(column)
        }
        unbounded = specified or TrainedRange(wait=task.scored_steps)
        return TrainedRange(**{**dict(unbounded), "loads": loads, "bounds": bounds, "starts": starts})

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer.under(self._task, self.controller, self._model_errors.mismatch)

    def _bounds(self, runs: PerturbedCases) -> list[IndicatorBound]:
        """On the base's disturbances, those of its errors that a load leaves off zero, and the tracking errors."""
        task = self._task
        base = self.controller
        memory = base.initial(base.rest_reading)
        first_error = len(base.disturbances(memory))
        bounded = np.ones(len(load_indicators(base, base.rest_reading, memory)), dtype=bool)
        gate = np.ones(base.n_errors) if task.ideal else gate_of(task, base, features_of(task, base, None))
        bounded[first_error : first_error + base.n_errors] = np.equal(gate[: base.n_errors], 0)
        places = np.flatnonzero(bounded)
        if not len(places):
            return []
        low, high = self._filled(runs, places)
        width = high - low
        # A step that is only a little larger than the spec's is already new to the network.
        of_a_step = np.maximum(_STEP_ROOM * np.array([-low, high]), _LEAST_TRACKING * width)
        of_a_load = np.array([-low, high]) + _LOAD_ROOM * width
        below, above = np.where(places < first_error + base.n_errors, of_a_load, of_a_step)
        limits = zip(places.tolist(), -below, above, strict=True)
        return [IndicatorBound(place=place, limits=(least, most)) for place, least, most in limits]

    def _filled(self, runs: PerturbedCases, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest that these load indicators get in the base's runs, while it keeps the limits."""
        task = self._task
        base = self.controller
        process = Process(task.plant, task.loop_setup, peaks=False, mismatch=self._model_errors.mismatch)
        loop = ClosedLoop(process, base)

        def begin(case: Vector, errors: Vector) -> Vector:
            return loop.start(process.begin(process.case_layout.resolve(case), base.rest_input, errors))

        def step(low: Vector, high: Vector, state: Vector) -> tuple[Vector, ...]:
            now = loop.layout.split(state)
            values = load_indicators(base, process.reading(now.process, base), now.memory)[places]
            values = np.where(task.plant.inside(loop.true_state(state)), values, 0.0)
            return np.minimum(low, values), np.maximum(high, values), loop.step(state)[0]

        states = trace(begin, runs.cases.values.shape[1], runs.errors.shape[1])(runs.cases.values, runs.errors)
        size = len(places)
        ends = repeat(
            trace(step, size, size, loop.layout.size),
            np.hstack([np.zeros((len(states), 2 * size)), states]),
            task.scored_steps,
        )
        return ends[:, :size].min(axis=0), ends[:, size : 2 * size].max(axis=0)
