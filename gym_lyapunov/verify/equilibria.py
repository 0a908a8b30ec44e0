"""Where the runs of a part come to rest, and a metric in which they close in. Both only guide a proof."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gym_lyapunov.linear.stability import KINK_OFFSET, spectral_radius
from gym_lyapunov.loop import ClosedLoop
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.flowpipe import Metric
from gym_lyapunov.verify.program import FlowProgram
from gym_lyapunov.verify.terminal import lyapunov_factor
from gym_lyapunov.verify.zonotope import Zonotope

_NEWTON_STEPS = 12
_AT_REST = 1e-10
_DECAY_SHARE = 0.5  # a metric is made for a rate this far on the way from the loop's own to 1


def metric_for(linear: np.ndarray, scale: np.ndarray) -> Metric:
    """From a Lyapunov equation of a loop in these scales. For one that is not stable, just the scales."""
    radius = float(spectral_radius(linear))
    upper = np.eye(len(scale))
    if radius < 1:
        with suppress(np.linalg.LinAlgError):
            upper = lyapunov_factor(linear, radius, _DECAY_SHARE)
    return Metric(upper / scale, scale[:, None] * np.linalg.inv(upper), scale)


class LoopEquilibrium(NamedTuple):
    """Without the sensors' resolution, and as a line in the part's symbols."""

    centre: np.ndarray
    slopes: np.ndarray
    radius: float  # spectral, at the centre
    metric: Metric

    @property
    def slowest(self) -> float:
        """The time constant of the slowest mode, in samples."""
        return 1 / (1 - self.radius)

    def spread(self, states: Zonotope) -> np.ndarray:
        """Columns that span a set's differences from here, in the metric."""
        count = self.slopes.shape[1]
        own = [states.centre - self.centre, states.slopes[:, :count] - self.slopes, states.slopes[:, count:]]
        return np.asarray(self.metric.transform @ np.column_stack([*own, np.diag(states.slack)]))

    def distance(self, states: Zonotope) -> float:
        return float(np.linalg.norm(np.abs(self.spread(states)).sum(axis=1)))


class LoopEquilibria:
    def __init__(self, task: Task, loop: ClosedLoop, scale: np.ndarray) -> None:
        self._places = loop.dynamic
        self._scale = scale
        case_layout = loop.process.case_layout
        n = task.plant.n_states

        def at_equilibrium(case: Vector) -> Vector:
            resolved = case_layout.resolve(case)
            targets = case_layout.last_values(resolved.values)
            signals = (
                task.nominal_signals
                if case_layout.equilibria is None
                else case_layout.equilibria(resolved.after, targets)
            )
            return loop.at_equilibrium(signals[:n], signals[-task.plant.n_inputs :], resolved.after, targets)

        self._resting = trace(at_equilibrium, case_layout.size)
        self._step = trace(lambda state: loop.step(state)[0], loop.layout.size)

    @np.errstate(all="ignore")
    def __call__(self, program: FlowProgram, part: np.ndarray) -> LoopEquilibrium | None:
        """None if the loop has no stable rest there."""
        count = part.shape[1]
        places = self._places
        scale = self._scale
        moves = np.diag(np.ptp(part, axis=0) / 2 * program.lasting)
        states = self._resting(program.case(part.mean(axis=0) + np.vstack([np.zeros(count), moves, -moves])))
        try:
            for _ in range(_NEWTON_STEPS):
                aside = states.copy()
                aside[:, places] += KINK_OFFSET * scale
                linear = self._step.jacobian_among(places, aside) * scale / scale[:, None]
                drift = (self._step(states) - states)[:, places] / scale
                if np.abs(drift).max() < _AT_REST:
                    break
                states[:, places] += np.linalg.solve(np.eye(len(scale)) - linear, drift[..., None])[..., 0] * scale
            radius = float(spectral_radius(linear[0]))
        except np.linalg.LinAlgError:
            return None
        if not radius < 1:
            return None
        rests = states[:, places]
        slopes = np.ascontiguousarray((rests[1 : count + 1] - rests[count + 1 :]).T / 2)
        return LoopEquilibrium(rests[0].copy(), slopes, radius, metric_for(linear[0], scale))
