"""How far a policy's runs fall short of a level of satisfaction, and the exact gradient of that.

A level turns every objective into a bound: a deadline, a highest peak, a largest area. The shortfall is how far a run
breaks those bounds, so only the objectives and the runs that hold the score back have a gradient. That is max-min.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from gym_lyapunov.controllers import Layer
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.envs.model import EnvModel, Episode
from gym_lyapunov.objectives import ramp
from gym_lyapunov.symbolic import HUGE, Layout, Value, Vector, array, trace
from gym_lyapunov.symbolic.adjoint import Adjoint
from gym_lyapunov.synthesis.runs import Demand, Runs

# An optimum lies on the edge of its bounds, so the shortfall begins a little inside them.
_BAND_SHARE = 0.9
_LIMIT_SHARE = 0.96
_SPARE_SATISFACTION = 0.01

# The weights are relative to one sample that lies a band's width outside its band.
_SATISFACTION_UNIT = 0.05  # missing the level by this much costs the same
_LIMIT_WEIGHT = 3000.0  # so does 2% of the way to a limit
_END_WEIGHT = 10.0  # on the last scaled error, so that the run also comes to rest
_MOVE_WEIGHT = 0.02  # on the action's changes, which keeps chatter away

_USUAL_SHARE, _STEEPEST = 0.9, 3.0  # no run counts as steeper than this many times the steepest of the usual ones
_DEADLINES, _LEAST_STEPS = 2.5, 20  # how long a run lasts
_RESTED_BY = 0.7  # of a run: the latest deadline, and that of a run which need only come to rest


class Assessed(NamedTuple):
    """Each array has a row for each run."""

    shortfall: np.ndarray
    gradient: np.ndarray  # of the shortfall, by the flat weights
    degrees: np.ndarray  # of satisfaction by objective, not cut off at 0 and 1; infinite where it does not count
    exceeded: np.ndarray  # a limit
    specified: np.ndarray  # whether it is one of the spec's own cases
    broken: np.ndarray  # whether it exceeded a limit, or fell short of the level under errors

    @property
    def reached(self) -> float:
        """The level that all runs reach. It is minus infinity if one exceeds a limit, and NaN if none counts."""
        if (self.exceeded & self.specified).any():
            return -np.inf
        return float(self.degrees.min()) if np.isfinite(self.degrees).any() else np.nan

    @property
    @np.errstate(all="ignore")
    def direction(self) -> np.ndarray:
        """The gradient of the mean of log(1 + shortfall), of a length of at most 1.

        The logarithm, and a cap on the steepest runs, keep a run that fails or is chaotic from swamping the others.
        """
        each = self.gradient / (1 + self.shortfall[:, None])
        lengths = np.linalg.norm(each, axis=1)
        each = each[np.isfinite(lengths)]
        lengths = lengths[np.isfinite(lengths)]
        if not lengths.any():
            return np.zeros(self.gradient.shape[1])
        longest = _STEEPEST * np.sort(lengths)[int(_USUAL_SHARE * len(lengths))]
        mean = np.where(lengths > longest, longest / lengths, 1.0) @ each / len(self.gradient)
        return np.asarray(mean / max(1.0, float(np.linalg.norm(mean))))


class _Point(NamedTuple):
    """The first five are carried from step to step."""

    episode: Vector
    action: Vector
    exceeded: Vector
    running: Vector  # the part of the shortfall that adds up
    shortfall: Vector  # if the run ended now
    weights: Vector
    bounds: Vector  # for each objective: a deadline in samples, or else a measure


def steps_for(model: EnvModel, level: float) -> int:
    """How long a run must last to show whether it reaches this level."""
    card = model.card
    objectives = model.card.objectives.values()
    needs_the_horizon = model.process.case_layout.n_knots > 1 or any(
        each.definition.needs_the_horizon for each in objectives
    )
    if needs_the_horizon or not card.settles.any():
        return card.steps
    deadline = max(each.allowed(level) for each in objectives if each.settles) / card.dt
    return min(card.steps, max(round(_DEADLINES * deadline), _LEAST_STEPS))


class TrajectoryLoss:
    """For an env's loop under an MLP with these shapes, which reads the first entries of the observation.

    Runs under input or delay errors must reach `level_under_errors`. If that is 0, they need only come to rest.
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
    def __call__(self, runs: Runs, weights: np.ndarray, level: float) -> Assessed:
        model = self._model
        steps = steps_for(self._model, level)
        judged = model.layout.split(runs.memory).judged != 0
        judged = judged if judged.size else np.ones((len(judged), len(self._objectives)), dtype=bool)
        points = np.zeros((len(judged), self._layout.size))
        start = self._layout.split(points)
        start.episode[:], start.weights[:] = runs.memory, weights
        start.bounds[:] = np.where(judged, self._bounds(level, steps)[runs.demands.astype(int)], HUGE)
        final, gradient = map(self._layout.split, self._adjoint(points, steps, self._only_the_shortfall))
        degrees = self._degrees(model.layout.split(final.episode).tally.T).T
        counts = judged & (runs.demands == Demand.LEVEL)[:, None]
        short = (runs.demands == Demand.UNDER_ERRORS) & (judged & (degrees < self._level_under_errors)).any(axis=1)
        short &= self._level_under_errors > 0
        exceeded = final.exceeded[:, 0] != 0
        specified = runs.demands != Demand.REST
        return Assessed(
            final.shortfall[:, 0],
            gradient.weights,
            np.where(counts, degrees, np.inf),
            exceeded,
            specified,
            exceeded | short,
        )

    def _bounds(self, level: float, steps: int) -> np.ndarray:
        """For each `Demand` and objective."""
        card = self._model.card

        def at(level: float) -> np.ndarray:
            allowed = np.array([objective.allowed(level) for objective in self._objectives])
            return np.where(card.settles, np.minimum(np.floor(allowed / card.dt + 1e-9), _RESTED_BY * steps), allowed)

        to_rest = np.where(card.settles, _RESTED_BY * steps, HUGE)
        if self._level_under_errors:
            under_errors = at(self._level_under_errors + _SPARE_SATISFACTION)
        else:
            under_errors = np.where([each.offset in card.states for each in self._objectives], at(0.0), to_rest)
        return np.array([at(level), under_errors, to_rest])

    def _degrees(self, tally: Vector) -> Vector:
        pairs = zip(self._objectives, self._model.card.so_far(tally), strict=True)
        return array([ramp(measure, objective.good, objective.bad) for objective, measure in pairs])

    def _step(self, flat: Vector) -> tuple[Vector, ...]:
        model = self._model
        now = self._layout.split(flat)
        before = model.layout.split(now.episode)
        seen = model.observation(before)[: self._layers[0].weight.shape[1]]
        action = reduce(lambda values, layer: layer(values), with_weights(self._layers, now.weights), seen)
        if model.hold > 1:
            action = np.where(np.fmod(before.step[0], model.hold) == 0, action, now.action)
        sample = model.sample(now.episode, action)
        after = model.layout.split(cast(Vector, sample["memory"]))
        x = model.process.true_state(after.process)
        levels = model.states_and_outputs(after)

        change = np.where(before.step[0] > 0, action - now.action, 0.0)
        clipped = np.maximum(np.abs(action) - 1, 0.0)  # without a cost on this, such an action could never come back
        costs = _MOVE_WEIGHT * np.sum(change**2) + np.sum(clipped**2)
        running = now.running + self._late(after, levels, now.bounds) + _LIMIT_WEIGHT * self._near_a_limit(x) + costs
        away = np.sum(((levels[: len(x)] - model.operating_point.x) / model.scale) ** 2)
        shortfall = running + self._beyond_bounds(after, now.bounds) + _END_WEIGHT * away

        # A run that diverges would swamp the others, so it is held at the limits.
        held = model.process.with_state(after.process, np.clip(x, *model.plant.finite_limits))
        exceeded = np.maximum(now.exceeded, sample["violated"])
        return model.layout.join(after._replace(process=held)), action, exceeded, running, shortfall

    def _late(self, episode: Episode, levels: Vector, bounds: Vector) -> Value:
        """The squared errors outside the bands, from the deadlines on."""
        total: Value = 0.0
        for objective, error, deadline in zip(self._objectives, self._model.card.errors(levels), bounds, strict=True):
            if objective.band is not None:
                outside = np.maximum(np.abs(error) / objective.band - _BAND_SHARE, 0.0)
                total = total + np.where(episode.step[0] >= deadline, outside**2, 0.0)
        return total

    def _beyond_bounds(self, episode: Episode, bounds: Vector) -> Value:
        total: Value = 0.0
        measures = self._model.card.so_far(episode.tally)
        for objective, measure, bound in zip(self._objectives, measures, bounds, strict=True):
            if not objective.settles:
                missing = (measure - bound) / (objective.bad - objective.good) + _SPARE_SATISFACTION
                total = total + np.maximum(missing / _SATISFACTION_UNIT, 0.0) ** 2
        return total

    def _near_a_limit(self, x: Vector) -> Value:
        """The squared distances beyond most of the way from rest to each limit."""
        model = self._model
        total = 0.0
        for limits, outward in zip(model.plant.state_limits, (-1, 1), strict=True):
            for value, rest, limit, scale in zip(x, model.operating_point.x, limits, model.scale, strict=True):
                if np.isfinite(limit):
                    room = abs(limit - rest)
                    beyond = np.maximum(outward * (value - rest) - _LIMIT_SHARE * room, 0.0)
                    total = total + (beyond / max(room, scale)) ** 2
        return total
