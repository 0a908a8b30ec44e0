"""What keeps a learned correction from being worse than its base, where the spec's own cases do not look.

A spec steps a load to one or two values, and a network would learn those by heart. So it is also trained and checked
on other loads and set-points, as far as its base stands them, and it is switched off beyond those.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, PerturbedCases, faults
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.case_samples import Cases, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import NO_PARAMETERS, Outcomes, Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.arrays import stretched
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.trained_range import IndicatorBound, TrainedRange, disturbance_indicators
from gym_lyapunov.envs.features import START_SLACK, features_of, gate_of, specified_range, specified_starts
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.loop.cases import NO_SCENARIO, POWER_ON
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.signals import SPEED
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.tasks import Task

LOAD_FACTOR = 2.0  # loads are drawn up to this many times as far from nominal as the spec's, either way
_LEAST_SIZE = 0.25  # of its smallest value in the spec, for a parameter whose sign never changes there
_SPEEDS = (0.7, 1.6)  # of a table, relative to the spec's
_ON_AN_END = 0.3  # the fraction of each range's draws that land on one of its ends
_POWERED_ON = 0.5  # the fraction of displaced starts in which the inputs were off
_OTHER_TARGET = 0.5  # the fraction of cases whose set-points are drawn anew
_OTHER_START = 0.25  # the fraction of cases that start at the equilibrium of other set-points
_TRAINED = 512  # further cases that are drawn for training
_CASE_STREAM = 11  # keeps their random numbers apart from others of the same seed
_BISECTIONS = 6  # in the search for the load at which the base just keeps its limits
_LOAD_ROOM = 0.25  # of its width, beyond the range that a load indicator fills
_STEP_ROOM = 1.02  # a factor on the largest tracking error
_LEAST_TRACKING = 0.15  # of the tracking errors' width: the least room on either side, for an overshoot
_NEAR_A_LIMIT = 0.01  # of a state's scale: room for the cases between the checked ones
_SAME_END = 0.03  # of a signal's scale: a final error that exceeds the base's by no more than this is no worse
_WATCHED_LENGTHS = 4  # the longest that a run is followed, in multiples of the scored steps


def further_cases(task: Task, count: int, rng: np.random.Generator) -> Cases:
    """Draw cases between and beyond the spec's own.

    Loads take either sign, and up to `LOAD_FACTOR` times their size. Set-points and measured parameters stay within
    the spec's spans, since the base acts alone beyond those. So do the starts, but for a little slack. Some runs start
    at the equilibrium of another set-point, and some with the inputs off. A table is played faster or slower, so
    that the times of its points cannot be learned by heart.

    Args:
        task: The task.
        count: The number of cases.
        rng: The source of the draws.

    Returns:
        The cases, each with the box of the task from which it was derived.
    """
    case_layout = task.case_layout
    limits = task.plant.state_limits

    def drawn(low: np.ndarray | float, high: np.ndarray | float, *shape: int) -> np.ndarray:
        return np.asarray(low + (high - low) * stretched(rng.random((count, *shape)), _ON_AN_END))

    box = rng.integers(len(task.case_set.boxes), size=count)
    values = drawn(task.case_set.boxes[box, 0], task.case_set.boxes[box, 1], task.case_set.boxes.shape[2])
    case = case_layout.split(values)  # views, which change `values`
    case.noise[:] = rng.random(case.noise.shape)
    if any(scenario.start_parameters for scenario in case_layout.scenarios):
        case.x[:] = case_layout.resolve_all(values).x
    steps = {
        name: case_layout.holds_in(values, partial(_is_stepped, name))
        for name in (*case_layout.stepped, *case_layout.moved)
    }
    for place, name in enumerate(case_layout.stepped):
        case.params[:, place] = np.where(steps[name], drawn(*_span_of_load(task, name)), case.params[:, place])
    for place, draw in enumerate(case_layout.draws):
        if draw.key == SPEED:
            case.draws[:, place] *= drawn(*_SPEEDS)
    slack = START_SLACK * drawn(-task.scaling.x, task.scaling.x, task.plant.n_states)
    case.x[:] = np.clip(case.x + slack, *limits)
    # A controller's model may assume that the equilibrium input was on its way, where a real actuator was off.
    if task.operating_point.u.any():
        has_a_start = np.array([each.start is not None for each in case_layout.scenarios] + [True])
        displaced = has_a_start[case.scenario.astype(int)]  # NO_SCENARIO picks the last entry
        case.scenario[displaced & (rng.random((count, 1)) < _POWERED_ON)] = POWER_ON
    if not case_layout.moved:
        return Cases(values, box)
    low, high = np.transpose([task.span_of_target(name, 0.0) for name in case_layout.moved])
    other_target = rng.random(count) < _OTHER_TARGET
    other_start = rng.random(count) < _OTHER_START
    redrawn = other_target[:, None] & np.column_stack([steps[name] for name in case_layout.moved])
    case.targets[:] = np.where(redrawn, drawn(low, high, len(low)), case.targets)
    params = np.tile(case_layout.plant.parameter_values(case_layout.varied), (count, 1))
    params[:, : len(case_layout.uncertain)] = case.uncertain
    conditions = np.hstack([params, drawn(low, high, len(low))])
    case.x[other_start] = task.trim.at(conditions).x[other_start]
    case.scenario[other_start] = NO_SCENARIO
    return Cases(values, box)


def with_edge_cases(scorer: Scorer, base: np.ndarray, cases: Cases) -> Cases:
    """Add loads under which the base only just keeps its limits. A correction is likeliest to fail there.

    They are found by bisection between each case in which the base fails, and the same case without its load.

    Args:
        scorer: Simulates the loop.
        base: The parameters with which the scorer runs the base controller alone, as one row.
        cases: The cases to search from.

    Returns:
        Those cases, followed by one more for each that has a scenario of steps and in which the base exceeds a limit.
    """
    task = scorer.task
    if not task.case_layout.stepped:
        return cases

    def exceeded(values: np.ndarray) -> np.ndarray:
        return np.asarray(scorer.run(values, base, task.tuning_steps).exceeded[0])

    stepped = _has_a_scenario(task, cases) & task.case_layout.holds_in(cases.values, lambda each: each.only_steps)
    failing = cases.rows(np.flatnonzero(exceeded(cases.values) & stepped))
    if not len(failing.box):
        return cases
    safe = failing.values.copy()
    unsafe = failing.values
    task.case_layout.split(safe).params[:] = task.plant.parameter_values(task.case_layout.stepped)
    for _ in range(_BISECTIONS):
        middle = (safe + unsafe) / 2
        fails = exceeded(middle)[:, None]
        safe = np.where(fails, safe, middle)
        unsafe = np.where(fails, middle, unsafe)
    return cases.joined(Cases(safe, failing.box))


def _is_stepped(name: str, scenario: Scenario) -> bool:
    """Whether a parameter or a set-point is constant from a scenario's event on."""
    return name not in scenario.signals or scenario.signals[name].is_step


def _has_a_scenario(task: Task, cases: Cases) -> np.ndarray:
    return np.asarray((task.case_layout.split(cases.values).scenario > NO_SCENARIO).all(axis=1))


def _span_of_load(task: Task, name: str) -> tuple[float, float]:
    """The range from which a stepped parameter is drawn."""
    nominal = float(task.plant.params[name])
    values = [nominal, *task.values_in_scenarios(name)]
    low = min(values)
    high = max(values)
    if name in task.measured_parameters:
        return low, high
    reach = LOAD_FACTOR * max(high - nominal, nominal - low)
    least = _LEAST_SIZE * low if low > 0 else -np.inf
    most = _LEAST_SIZE * high if high < 0 else np.inf
    return max(nominal - reach, least), min(nominal + reach, most)


class RunEndings(NamedTuple):
    """How some runs end. Each array has the axes (candidate, case).

    Attributes:
        limit_excess: The furthest that a signal goes beyond a limit, in its own scale. It is negative within the
            limits.
        settles: Whether the run keeps the limits and does not go on oscillating.
        within_bands: Whether each objective's measure is finite, as a settling time is if the run ends in its band.
            It has a last axis for the objectives.
        error: The largest final error of the held signals, each in its own scale.
    """

    limit_excess: np.ndarray
    settles: np.ndarray
    within_bands: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, scorer: Scorer, cases: Cases, parameters: np.ndarray) -> "RunEndings":
        """Simulate runs until they come to rest, or for several times the scored length.

        Args:
            scorer: Simulates the loop.
            cases: The cases to run.
            parameters: The controller's parameters, of shape (n_candidates, n_parameters).

        Returns:
            How each candidate's run ends in each case.
        """
        task = scorer.task
        outcomes = scorer.run(cases.values, parameters, longest=_WATCHED_LENGTHS * task.scored_steps, to_rest=True)
        return cls(
            limit_excess=np.nan_to_num(excess(task, outcomes.lowest, outcomes.highest).max(axis=-1), nan=np.inf),
            settles=~(outcomes.exceeded | outcomes.oscillates),
            within_bands=np.isfinite(outcomes.measures) | ~_must_end(scorer, cases),
            error=_held_error(task, outcomes),
        )

    def worse_than(self, base: "RunEndings") -> np.ndarray:
        """Find the runs that come nearer to a limit than the base's, or end worse.

        Args:
            base: The base controller's runs in the same cases.

        Returns:
            A mask with the axes (candidate, case). It is False wherever the base itself exceeds a limit.
        """
        nearer = self.limit_excess > np.maximum(base.limit_excess, -_NEAR_A_LIMIT)
        off_band = (base.within_bands & ~self.within_bands).any(axis=-1)
        ends_worse = ~self.settles | off_band | (self.error > base.error + _SAME_END)
        return np.asarray((base.limit_excess <= 0) & (nearer | (base.settles & ends_worse)))


def _must_end(scorer: Scorer, cases: Cases) -> np.ndarray:
    """Whether each objective's measure should be finite in each case.

    A rise time need not be, nor a settling time in a run that never rests.
    """
    task = scorer.task
    rests = task.case_layout.holds_in(cases.values, lambda each: each.rests)
    is_a_rise = np.array([each.rise is not None for each in task.objectives.values()])
    return np.asarray(~is_a_rise & (rests[:, None] | ~task.scorecard.settles))


@np.errstate(all="ignore")
def _held_error(task: Task, outcomes: Outcomes) -> np.ndarray:
    errors = (outcomes.final - task.operating_point.x) / task.scaling.x @ task.scaling.model.rows(task.held).T
    return np.asarray(np.abs(errors).max(axis=-1, initial=0.0))


class Safeguards:
    """The further cases, the score and the trained range to which a correction is held.

    Args:
        task: The task.
        base: The controller that is corrected.
        seed: Seeds the cases and the model errors.
        trains: Whether the correction is trained. One that is not stays zero, and needs no safeguards.

    Attributes:
        controller: The base controller.
    """

    def __init__(self, task: Task, base: Controller, seed: int, trains: bool = True) -> None:
        self._task = task
        self.controller = base
        self._seed = seed
        self._trains = trains
        self._model_errors = ModelErrors(task, seed)

    @cached_property
    def cases(self) -> Cases:
        """The further cases to train on, in all of which the base keeps its limits and reaches its bands."""
        task = self._task
        count = _TRAINED if task.scenarios and self._trains else 0
        drawn = further_cases(task, count, np.random.default_rng([self._seed, _CASE_STREAM]))
        if not len(drawn.box):
            return drawn
        drawn = with_edge_cases(self._scorer, NO_PARAMETERS, drawn)
        ends = RunEndings.of(self._scorer, drawn, NO_PARAMETERS)
        forced = task.case_layout.holds_in(drawn.values, lambda each: not each.rests)  # the spec's own cases have those
        return drawn.rows(np.flatnonzero(ends.settles[0] & ends.within_bands[0].all(axis=-1) & ~forced))

    @cached_property
    def score_under_errors(self) -> float:
        """The base's score under the input and delay errors that the spec asks for. It is 0 if there are none."""
        if not self._trains:
            return 0.0
        perturbed = self._model_errors.thorough(tuning_cases(self._task, self._seed))
        if not len(perturbed.errors):
            return 0.0
        outcomes = self._scorer.run(perturbed.cases.values, errors=perturbed.errors)
        return float(satisfactions(self._task, perturbed.cases, outcomes).min())

    @cached_property
    def trained_range(self) -> TrainedRange | None:
        """Where the correction may act, or None for everywhere.

        A base that fails the spec's own cases shows nothing of their loads, so those are then left unbounded.
        """
        task = self._task
        specified = specified_range(self._task, self.controller)
        own = tuning_cases(task, self._seed)
        longest = _WATCHED_LENGTHS * task.scored_steps
        if not self._trains or faults(task, own, self._scorer.run(own.values, longest=longest)).any():
            return specified
        # A step from another set-point may be larger than any of the spec's, and the base then makes it alone.
        from_the_nominal = self.cases.rows(np.flatnonzero(_has_a_scenario(task, self.cases)))
        without_errors = self._model_errors.none(own.joined(from_the_nominal))
        with_errors = self._model_errors.thorough(own)
        bounds = self._bounds(without_errors.joined(with_errors))
        starts = specified_starts(task, self.controller, own.values, own.box) if task.scenarios else ()
        if not (bounds or starts):
            return specified
        values = task.case_layout.resolve_all(own.joined(self.cases).values).after
        unmeasured = [name for name in task.case_layout.stepped if name not in task.measured_parameters]
        met = {
            name: np.r_[column, task.values_in_scenarios(name)]
            for name, column in zip(task.varied, values.T, strict=True)
        }
        loads = {
            name: (float(own.min()), float(own.max()))
            for name, own in met.items()
            if name in unmeasured and np.ptp(own)
        }
        unbounded = specified or TrainedRange(wait=task.scored_steps)
        return TrainedRange(**{**dict(unbounded), "loads": loads, "bounds": bounds, "starts": starts})

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer.under(self._task, self.controller, self._model_errors.mismatch)

    def _bounds(self, runs: PerturbedCases) -> list[IndicatorBound]:
        """Bound the base's disturbance estimates, those of its errors that a load moves, and the tracking errors."""
        task = self._task
        base = self.controller
        memory = base.initial(base.rest_reading)
        first_error = len(base.disturbances(memory))
        bounded = np.ones(len(disturbance_indicators(base, base.rest_reading, memory)), dtype=bool)
        gate = np.ones(base.n_errors) if task.ideal else gate_of(task, base, features_of(task, base, None))
        bounded[first_error : first_error + base.n_errors] = np.equal(gate[: base.n_errors], 0)
        places = np.flatnonzero(bounded)
        if not len(places):
            return []
        low, high = self._indicator_ranges(runs, places)
        width = high - low
        # A step that is only a little larger than the spec's is already new to the network.
        step_limits = np.maximum(_STEP_ROOM * np.array([-low, high]), _LEAST_TRACKING * width)
        load_limits = np.array([-low, high]) + _LOAD_ROOM * width
        below, above = np.where(places < first_error + base.n_errors, load_limits, step_limits)
        limits = zip(places.tolist(), -below, above, strict=True)
        return [IndicatorBound(place=place, limits=(least, most)) for place, least, most in limits]

    def _indicator_ranges(self, runs: PerturbedCases, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest that these load indicators get in the base's runs, while it keeps the limits."""
        task = self._task
        base = self.controller
        process = Process(task.plant, task.loop_setup, peaks=False, mismatch=self._model_errors.mismatch)
        loop = ClosedLoop(process, base)

        def begin(case: Vector, errors: Vector) -> Vector:
            return loop.start(process.begin(process.case_layout.resolve(case), base.rest_input, errors))

        def step(low: Vector, high: Vector, state: Vector) -> tuple[Vector, ...]:
            now = loop.layout.split(state)
            values = disturbance_indicators(base, process.reading(now.process, base), now.memory)[places]
            values = np.where(task.plant.inside(loop.true_state(state)), values, 0.0)
            return np.minimum(low, values), np.maximum(high, values), loop.step(state)[0]

        traced_begin = trace(begin, runs.cases.values.shape[1], runs.errors.shape[1])
        states = traced_begin(runs.cases.values, runs.errors)
        size = len(places)
        traced_step = trace(step, size, size, loop.layout.size)
        starts = np.hstack([np.zeros((len(states), 2 * size)), states])  # the lows and the highs start at zero
        ends = repeat(traced_step, starts, task.scored_steps)
        return ends[:, :size].min(axis=0), ends[:, size : 2 * size].max(axis=0)
