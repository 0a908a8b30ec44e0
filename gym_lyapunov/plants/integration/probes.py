"""Single samples of the true plant, on which integrators and grids are judged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.plants.adapters.physics import Physics
from gym_lyapunov.plants.integration.reference import TIMES, Reference, StalledError, TrueSample

_ROUNDS = 10  # samples in the run from each case
_MOST_CALLS = 30_000  # of the user's function; every case still gets its first sample
_MOST_STALLS = 2  # of the reference solver, after which no more probes are taken
_SWITCH_CHANCE = 0.3  # an input is held for some samples, so that speeds build up


@dataclass(frozen=True, eq=False)
class Probes:
    """Single samples of a plant, as the reference solver gives them.

    Attributes:
        points: Where each sample starts, as rows of (x, u, the varied parameters).
        paths: The true state over the sample from each point, of shape (points, len(TIMES), n_states).
        extremes: The lowest and highest states in each sample, of shape (points, 2, n_states).
        peak_times: When each extreme is reached, as a fraction of the sample, of the same shape.
        stalled: Whether the solver failed to get through any sample.
    """

    points: np.ndarray
    paths: np.ndarray
    extremes: np.ndarray
    peak_times: np.ndarray
    stalled: bool


class Prober:
    """Takes probes of a plant with the reference solver. Samples that end beyond a limit are left out.

    Args:
        physics: The continuous dynamics.
        names: The parameters that vary.
        dt: The sampling time in seconds.
        limits: The state limits as the rows (low, high), of shape (2, n_states).
        states: Typical states, of shape (rows, n_states). Their spread sets the solver's tolerance.
    """

    def __init__(self, physics: Physics, names: Sequence[str], dt: float, limits: np.ndarray, states: np.ndarray):
        self._physics = physics
        self._names = names
        self._limits = limits
        self._reference = Reference(physics, names, dt, limits, rough_scale(states, limits))
        self._points: list[np.ndarray] = []
        self._motions: list[TrueSample] = []
        self._stalls = 0

    def at(self, points: np.ndarray) -> Probes:
        """Probe one sample from each of some points.

        Args:
            points: Rows of (x, u, the varied parameters).

        Returns:
            All probes taken so far.
        """
        n = len(self._physics.states)
        m = len(self._physics.inputs)
        for point in points:
            self._sample(*np.split(point, [n, n + m]))
        return self._taken()

    def around(self, cases: np.ndarray, input_limits: np.ndarray, equilibrium_input: np.ndarray) -> Probes:
        """Probe short runs from some cases, with the inputs switching at random between their limits.

        Args:
            cases: Rows of (initial state, the varied parameters).
            input_limits: The rows (low, high), of shape (2, n_inputs).
            equilibrium_input: A run that leaves the limits starts again, with its inputs half as far from this one.

        Returns:
            All probes taken so far.
        """
        rng = np.random.default_rng(0)
        n = len(self._physics.states)
        states = cases[:, :n].copy()
        efforts = np.ones(len(cases))
        extreme = np.zeros((len(cases), len(equilibrium_input)))
        for turn in range(_ROUNDS):
            for run, case in enumerate(cases):
                if turn == 0 or rng.random() < _SWITCH_CHANCE:
                    extreme[run] = np.choose(rng.integers(0, 2, len(equilibrium_input)), input_limits)
                u = equilibrium_input + efforts[run] * (extreme[run] - equilibrium_input)
                following = self._sample(states[run], u, case[n:])
                if following is None:  # begin again, more gently
                    following = case[:n]
                    efforts[run] = efforts[run] / 2
                states[run] = following
            if self._points and self._reference.calls > _MOST_CALLS:
                break
        return self._taken()

    def _sample(self, x: np.ndarray, u: np.ndarray, p: np.ndarray) -> np.ndarray | None:
        """The next state. A sample that ends beyond a limit is left out: the physics need not hold there."""
        if self._stalls >= _MOST_STALLS:
            return None
        try:
            motion = self._reference.solve(x, u, p)
        except StalledError:
            self._stalls += 1
            return None
        end = motion.path[-1]
        if not (np.isfinite(motion.path).all() and (end >= self._limits[0]).all() and (end <= self._limits[1]).all()):
            return None
        self._points.append(np.concatenate([x, u, p]))
        self._motions.append(motion)
        return np.asarray(end)

    def _taken(self) -> Probes:
        n = len(self._physics.states)
        points = np.reshape(self._points, (-1, n + len(self._physics.inputs) + len(self._names)))
        return Probes(
            points=points,
            paths=np.reshape([motion.path for motion in self._motions], (-1, len(TIMES), n)),
            extremes=np.reshape([motion.extremes for motion in self._motions], (-1, 2, n)),
            peak_times=np.reshape([motion.peak_times for motion in self._motions], (-1, 2, n)),
            stalled=self._stalls > 0,
        )


def rough_scale(states: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Estimate the size of each state, erring on the small side, to set the solver's tolerance.

    Args:
        states: Typical states, of shape (rows, n_states).
        limits: The state limits as the rows (low, high), of shape (2, n_states).

    Returns:
        The range of each state over the rows. One that does not vary gets the smallest of the other ranges, the widths
        of the limits, and 1.
    """
    spans = np.ptp(states, axis=0)
    widths = limits[1] - limits[0]
    smallest = min([*spans[spans > 0], *widths, 1.0])
    return np.where(spans > 0, spans, smallest)
