"""How far a policy's runs fall short of a level of satisfaction, and the exact gradient of that.

A level turns every objective into a bound: a deadline, a highest peak, a largest area. The loss, or shortfall, is how
far a run breaks those bounds. So mainly the objectives and the runs that hold the score back have a gradient, which
makes the training max-min.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from gym_lyapunov.controllers import Layer
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.envs.model import EnvModel, Episode
from gym_lyapunov.objectives import ramp
from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.symbolic import HUGE, TINY, Layout, Value, Vector, array, trace
from gym_lyapunov.symbolic.adjoint import Adjoint
from gym_lyapunov.synthesis.runs import Demand, Runs

# An optimum lies on the edge of its bounds, so the shortfall begins a little inside them.
_BAND_FRACTION = 0.9  # of a settling band
_LIMIT_FRACTION = 0.96  # of the way from the equilibrium to a limit
_SPARE_SATISFACTION = 0.01  # above the level, for the other objectives

# The weights are relative to one sample that lies a band's width outside its band.
_SATISFACTION_UNIT = 0.05  # missing the level by this much costs the same
_LIMIT_WEIGHT = 3000.0  # so does 2% of the way to a limit
_END_WEIGHT = 10.0  # on the last scaled error, so that the run also comes to rest
_MOVE_WEIGHT = 0.02  # on the action's changes, which keeps chatter away

_CLIP_QUANTILE = 0.9  # of the norms of the runs' gradients
_CLIP_FACTOR = 3.0  # each run's gradient is clipped to this many times that quantile
_DEADLINES = 2.5  # a run lasts this many times its latest deadline
_LEAST_STEPS = 20  # in a run, unless the horizon is shorter
_SETTLED_BY = 0.7  # the latest deadline as a fraction of a run, and that of a run which need only come to rest
_ROUNDING = 1e-9  # samples: a deadline that falls on a sample must not be rounded down to the one before


class LossResult(NamedTuple):
    """The trajectory loss of some runs, with its gradient and their outcomes.

    Attributes:
        shortfall: Each run's loss, of shape (n_runs,).
        gradient: The gradient of that by the flat weights, of shape (n_runs, n_weights).
        degrees: The satisfactions, not clipped to 0 and 1, of shape (n_runs, n_objectives). They are infinite where
            they do not count towards the level.
        exceeded: Whether each run exceeded a limit.
        specified: Whether each is one of the spec's own cases.
        broken: Whether each exceeded a limit, or fell short of the level under errors.
    """

    shortfall: np.ndarray
    gradient: np.ndarray
    degrees: np.ndarray
    exceeded: np.ndarray
    specified: np.ndarray
    broken: np.ndarray

    @property
    def reached(self) -> float:
        """The level that all runs reach, or NaN if none counts.

        It is minus infinity if a run of the spec's own cases exceeds a limit.
        """
        if (self.exceeded & self.specified).any():
            return -np.inf
        return float(self.degrees.min()) if np.isfinite(self.degrees).any() else np.nan

    @property
    @np.errstate(all="ignore")
    def direction(self) -> np.ndarray:
        """The gradient of the mean of `log(1 + shortfall)`, clipped to a norm of at most 1.

        The logarithm, and clipping each run's gradient, keep a run that fails or is chaotic from swamping the others.
        """
        gradients = self.gradient / (1 + self.shortfall[:, None])
        norms = np.linalg.norm(gradients, axis=1)
        gradients = gradients[np.isfinite(norms)]
        norms = norms[np.isfinite(norms)]
        if not norms.any():
            return np.zeros(self.gradient.shape[1])
        largest_norm = _CLIP_FACTOR * np.sort(norms)[int(_CLIP_QUANTILE * len(norms))]
        clipping = np.where(norms > largest_norm, largest_norm / norms, 1.0)
        mean = clipping @ gradients / len(self.gradient)
        return np.asarray(mean / max(1.0, float(np.linalg.norm(mean))))


class _Point(NamedTuple):
    """The arguments of the traced step. The first five are carried from step to step.

    Attributes:
        episode: The env's flat memory.
        action: The last action.
        exceeded: 1 if a limit has been exceeded so far.
        running: The part of the loss that adds up over the steps.
        shortfall: The whole loss, if the run ended now.
        weights: The policy's flat weights.
        bounds: For each objective, a deadline in samples, or else the largest measure allowed.
    """

    episode: Vector
    action: Vector
    exceeded: Vector
    running: Vector
    shortfall: Vector
    weights: Vector
    bounds: Vector


def steps_for(model: EnvModel, level: float) -> int:
    """Find how long a run must last to show whether it reaches a level.

    Args:
        model: The env.
        level: The satisfaction to reach, where 0 is `bad` and 1 is `good`.

    Returns:
        The number of plant steps, which is at most the horizon.
    """
    card = model.card
    objectives = model.card.objectives.values()
    has_profiles = not all(scenario.only_steps for scenario in model.process.case_layout.scenarios)
    needs_the_horizon = has_profiles or any(each.definition.needs_the_horizon for each in objectives)
    if needs_the_horizon or not card.settles.any():
        return card.steps
    deadline = max(each.allowed(level) for each in objectives if each.settles) / card.dt
    return min(card.steps, _latest_event(model) + max(round(_DEADLINES * deadline), _LEAST_STEPS))


def _latest_event(model: EnvModel) -> int:
    return round(max((each.at[1] for each in model.process.case_layout.scenarios), default=0.0) / model.card.dt)


class TrajectoryLoss:
    """The loss of whole runs of an env under an MLP policy, differentiated through the plant's equations.

    Args:
        model: The env.
        layers: The MLP, whose weights each call replaces. It reads the first entries of the observation.
        level_under_errors: The satisfaction that runs under input or delay errors must reach. If it is 0, they need
            only come to rest, with no offset of a state beyond its `bad`.
    """

    def __init__(self, model: EnvModel, layers: Sequence[Layer], level_under_errors: float = 0.0) -> None:
        self._level_under_errors = level_under_errors
        self._model = model
        self._layers = layers
        self._objectives = list(model.card.objectives.values())
        self._layout = Layout(
            _Point,
            episode=model.layout.size,
            action=model.n_actions,
            exceeded=1,
            running=1,
            shortfall=1,
            weights=len(flat_weights(layers)),
            bounds=len(self._objectives),
        )
        step = trace(self._step, self._layout.size)
        self._adjoint = Adjoint(step, straight_through=True)
        self._only_the_shortfall = np.eye(step.n_out)[-1]

    @np.errstate(all="ignore")
    def __call__(self, runs: Runs, weights: np.ndarray, level: float) -> LossResult:
        """Simulate some runs, and differentiate the loss of each.

        Args:
            runs: Their starts, and what is asked of each.
            weights: The policy's weights, as `flat_weights` lays them out.
            level: The satisfaction to aim at, where 0 is `bad` and 1 is `good`.

        Returns:
            Each run's loss, gradient and outcome.
        """
        model = self._model
        steps = steps_for(self._model, level)
        judged = model.layout.split(runs.memory).judged != 0
        if not judged.size:  # under a reward for each step, an episode does not store this
            judged = np.ones((len(judged), len(self._objectives)), dtype=bool)
        points = np.zeros((len(judged), self._layout.size))
        start = self._layout.split(points)
        start.episode[:] = runs.memory
        start.weights[:] = weights
        start.bounds[:] = np.where(judged, self._bounds(level, steps)[runs.demands.astype(int)], HUGE)
        final, gradient = map(self._layout.split, self._adjoint(points, steps, self._only_the_shortfall))
        degrees = self._degrees(model.layout.split(final.episode).tally.T).T
        counts = judged & (runs.demands == Demand.LEVEL)[:, None]
        below_level = (judged & (degrees < self._level_under_errors)).any(axis=1)
        short_under_errors = (runs.demands == Demand.UNDER_ERRORS) & below_level & (self._level_under_errors > 0)
        exceeded = final.exceeded[:, 0] != 0
        specified = runs.demands != Demand.REST
        return LossResult(
            shortfall=final.shortfall[:, 0],
            gradient=gradient.weights,
            degrees=np.where(counts, degrees, np.inf),
            exceeded=exceeded,
            specified=specified,
            broken=exceeded | short_under_errors,
        )

    def _bounds(self, level: float, steps: int) -> np.ndarray:
        """The deadlines and largest measures, with a row for each `Demand` and a column for each objective."""
        card = self._model.card
        steps -= _latest_event(self._model)  # deadlines are counted from the event

        def at(level: float) -> np.ndarray:
            allowed = np.array([objective.allowed(level) for objective in self._objectives])
            deadlines = np.minimum(np.floor(allowed / card.dt + _ROUNDING), _SETTLED_BY * steps)
            return np.where(card.settles, deadlines, allowed)

        only_settle = np.where(card.settles, _SETTLED_BY * steps, HUGE)
        if self._level_under_errors:
            under_errors = at(self._level_under_errors + _SPARE_SATISFACTION)
        else:
            is_state_offset = [each.offset in card.states for each in self._objectives]
            under_errors = np.where(is_state_offset, at(0.0), only_settle)
        return np.array([at(level), under_errors, only_settle])

    def _degrees(self, tally: Vector) -> Vector:
        pairs = zip(self._objectives, self._model.card.so_far(tally), strict=True)
        return array([ramp(measure, objective.good, objective.bad) for objective, measure in pairs])

    def _step(self, flat: Vector) -> tuple[Vector, ...]:
        """One plant step under the policy, from a flat `_Point` to its carried parts."""
        model = self._model
        now = self._layout.split(flat)
        before = model.layout.split(now.episode)
        observation = model.observation(before)[: self._layers[0].weight.shape[1]]
        action = reduce(lambda values, layer: layer(values), with_weights(self._layers, now.weights), observation)
        if model.hold > 1:
            action = np.where(np.fmod(before.step[0], model.hold) == 0, action, now.action)
        sample = model.sample(now.episode, action)
        after = model.layout.split(cast(Vector, sample["memory"]))
        x = model.process.true_state(after.process)
        signals = model.states_and_outputs(after)

        change = np.where(before.step[0] > 0, action - now.action, 0.0)
        clipped = np.maximum(np.abs(action) - 1, 0.0)  # without a cost on this, such an action could never come back
        costs = _MOVE_WEIGHT * np.sum(change**2) + np.sum(clipped**2)
        running = (
            now.running + self._late(after, signals, now.bounds) + _LIMIT_WEIGHT * self._near_a_limit(after) + costs
        )
        scaled_error = (signals[: len(x)] - model.operating_point.x) / model.scale
        shortfall = running + self._beyond_bounds(after, now.bounds) + _END_WEIGHT * np.sum(scaled_error**2)

        # A run that diverges would swamp the others, so it is held at the limits.
        held = model.process.with_state(after.process, np.clip(x, *model.plant.finite_limits))
        exceeded = np.maximum(now.exceeded, sample["violated"])
        return model.layout.join(after._replace(process=held)), action, exceeded, running, shortfall

    def _late(self, episode: Episode, signals: Vector, bounds: Vector) -> Value:
        """The squared errors outside the bands, from the deadlines on."""
        total: Value = 0.0
        context = self._model.process.context(episode.process)
        errors = self._model.card.errors(signals, context=context)
        for objective, error, deadline in zip(self._objectives, errors, bounds, strict=True):
            if objective.settles:
                outside = np.maximum(np.abs(error) / objective.band - _BAND_FRACTION, 0.0)
                total = total + np.where(self._model.since_the_event(episode) >= deadline, outside**2, 0.0)
        return total

    def _beyond_bounds(self, episode: Episode, bounds: Vector) -> Value:
        """The squared satisfaction that is missing, summed over the objectives other than settling times."""
        total: Value = 0.0
        measures = self._model.card.so_far(episode.tally)
        for objective, measure, bound in zip(self._objectives, measures, bounds, strict=True):
            if not objective.settles:
                missing = (measure - bound) / (objective.bad - objective.good) + _SPARE_SATISFACTION
                total = total + np.maximum(missing / _SATISFACTION_UNIT, 0.0) ** 2
        return total

    def _near_a_limit(self, episode: Episode) -> Value:
        """The squared distances by which the signals are beyond most of the way from the equilibrium to each limit."""
        model = self._model
        plant = model.plant
        values = model.process.limited_signals(episode.process)
        nominal = model.card.rest[[model.card.signals.index(name) for name in plant.limited_signals]]
        scales = np.r_[model.scale, np.full(len(plant.limits), TINY)]
        counted = np.where(can_be_passed(plant), plant.signal_limits, HUGE)
        total = 0.0
        for limits, outward in zip(counted, (-1, 1), strict=True):
            for value, equilibrium, limit, scale in zip(values, nominal, limits, scales, strict=True):
                if abs(limit) < HUGE:
                    room = abs(limit - equilibrium)
                    beyond = np.maximum(outward * (value - equilibrium) - _LIMIT_FRACTION * room, 0.0)
                    total = total + (beyond / max(room, scale)) ** 2
        return total
