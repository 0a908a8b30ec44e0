"""Runs of a task's closed loop, for one controller or a whole population."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.simulation import Disturbance, repeat
from gym_lyapunov.controllers.base import Law
from gym_lyapunov.symbolic import HUGE, Traced, trace
from gym_lyapunov.tasks import Task

_STILL = 1e-3  # a run is at rest if, at its present speed, it would need 1,000 times its length to reach a band's edge
_NEUTRAL = 1e-9  # a spectral radius this close to 1 is rounding, not growth
_LONGEST_WATCH = 200_000  # samples, or else _WATCHED_LENGTHS times the first run if that is more
_WATCHED_LENGTHS = 16
_WATCH_WORK = 1e9  # instructions for each doubling of the run; beyond that only the fastest-moving runs go on
_FEWEST_WATCHED = 8
_STEADY = 0.25
_FORETOLD_DOUBLINGS = 30  # a billion samples ahead


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What happened in each run. Every array starts with the axes (candidate, case)."""

    measures: np.ndarray  # by objective; infinite for a run that exceeded a limit
    tally: np.ndarray  # the scorecard's memory
    survived: np.ndarray  # the share of the steps within the limits
    effort: np.ndarray  # the mean over time of a cost on the scaled errors and inputs
    final: np.ndarray  # the last state
    lowest: np.ndarray  # of each state, between the samples too
    highest: np.ndarray

    def regrouped(self, groups: int) -> "Outcomes":
        """One candidate's runs, cut into equal groups that take the place of candidates."""
        return Outcomes(*(part.reshape(groups, -1, *part.shape[2:]) for part in vars(self).values()))

    def joined(self, other: "Outcomes") -> "Outcomes":
        """The same candidates' runs from both sets of cases."""
        return Outcomes(*map(np.hstack, zip(vars(self).values(), vars(other).values(), strict=True)))


class _Run(NamedTuple):
    """The parts of a run's vector. A step changes those up to `effort`."""

    x: np.ndarray
    memory: np.ndarray
    u: np.ndarray  # the last one
    tally: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    kept: np.ndarray  # the number of steps within the limits
    effort: np.ndarray
    constants: np.ndarray
    shift: np.ndarray  # of this case's rest point from the nominal one
    knobs: np.ndarray


class Trials:
    """A task's closed loop, traced once for a family of controllers `build(knobs)`.

    `varied` names the parameters whose values end each case; by default they are the uncertain ones.
    """

    def __init__(
        self,
        task: Task,
        build: Callable[[np.ndarray], Law],
        n_knobs: int = 0,
        disturbance: Disturbance = Disturbance(),  # noqa: B008
        varied: Sequence[str] | None = None,
    ) -> None:
        self.task, self._build, self._disturbance = task, build, disturbance
        names = list(task.uncertain if varied is None else varied)
        self._plant, self._shift = task.plant.sampled(names, peaks=True), task.rest_shift(names)
        self._open = trace(self._opening, task.plant.n_states, len(names), n_knobs)
        self._step = trace(self._sample, self._open.n_out)
        self._settles = np.array([item.kind == "settle" for item in task.objectives.values()])

    @property
    def instructions(self) -> int:
        """The cost of one step of one run."""
        return len(self._step.tape.code)

    def run(
        self, cases: np.ndarray, knobs: np.ndarray | None = None, steps: int | None = None, longest: float = np.inf
    ) -> Outcomes:
        """Run every candidate, a row of `knobs`, from every case.

        Without `steps`, each run goes on past the horizon until it is clear whether its settled signals stay so,
        or it has lasted `longest` samples.
        """
        task, card = self.task, self.task.scorecard
        knobs = np.zeros((1, 0)) if knobs is None else knobs
        points = self._open(np.tile(cases, (len(knobs), 1)), np.repeat(knobs, len(cases), axis=0))
        length = steps or task.scored_steps
        points = repeat(self._step, points, min(length, task.steps))[0]
        at_horizon = self._parts(points).tally.copy()
        points = repeat(self._step, points, max(length - task.steps, 0))[0]
        lengths, leaves = np.full(len(points), length), np.zeros((len(points), len(self._settles)), dtype=bool)
        if steps is None and self._settles.any():
            lengths, leaves = self._watch(points, length, longest)
        run = self._parts(points)
        tally = np.where(np.repeat(self._settles, 2), run.tally, at_horizon)
        survived = run.kept[:, 0] / lengths
        measures = np.where(leaves | (survived < 1)[:, None], np.inf, card.measures(tally.T, lengths).T)
        parts = measures, tally, survived, run.effort[:, 0] / lengths, run.x, run.lowest, run.highest
        return Outcomes(*(part.reshape(len(knobs), len(cases), *part.shape[1:]) for part in parts))

    def radii(self, knobs: np.ndarray) -> np.ndarray:
        """The spectral radius of each candidate's nominal loop, linearised at rest. Below 1 is stable."""
        return self._radii(self._open(np.tile(np.r_[self.task.rest.x, self.task.nominal], (len(knobs), 1)), knobs))

    def _opening(self, x: np.ndarray, params: np.ndarray, knobs: np.ndarray) -> dict[str, np.ndarray]:
        task = self.task
        shift = np.zeros(0) if self._shift is None else self._shift(params)
        return _Run(
            x=x,
            memory=self._disturbance.initial(self._build(knobs), x),
            u=task.rest.u,
            tally=task.scorecard.open(self._shifted(x, task.rest.u, shift)[0]),
            lowest=x,
            highest=x,
            kept=np.zeros(1),
            effort=np.zeros(1),
            constants=self._plant.constants(params),
            shift=shift,
            knobs=knobs,
        )._asdict()

    def _parts(self, points: np.ndarray) -> _Run:
        return _Run(**{name: points[..., place] for name, place in self._open.layout.items()})

    def _shifted(self, x: np.ndarray, u: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signals, moved so that the case's own rest point lies on the nominal one."""
        n = self.task.plant.n_states
        return (x, u) if self._shift is None else (x - shift[..., :n], u - shift[..., n:])

    def _sample(self, point: np.ndarray) -> tuple[np.ndarray, ...]:
        task, run = self.task, self._parts(point)
        u, arriving, memory = self._disturbance.loop(task.plant, self._build(run.knobs), run.x, run.memory)
        x, low, high = np.split(self._plant.advance(run.x, arriving, run.constants), 3)
        lowest, highest = np.minimum(run.lowest, low), np.maximum(run.highest, high)
        least, most = np.clip(task.plant.state_limits, -HUGE, HUGE)
        defined = np.abs(np.sum(x)) < np.inf  # the running extremes pass over NaN
        inside = np.logical_and.reduce((lowest >= least) & (highest <= most)) & defined
        size = np.sum(((run.x - task.rest.x) / task.scaling.x) ** 2) + np.sum(((u - task.rest.u) / task.scaling.u) ** 2)
        shifted_x, shifted_u = self._shifted(x, u, run.shift)
        tally = task.scorecard.update(run.tally, run.kept[0], shifted_u, shifted_x)
        return x, memory, u, tally, lowest, highest, run.kept + inside, run.effort + size / (0.25 + np.sqrt(size))

    @np.errstate(all="ignore")
    def _watch(self, points: np.ndarray, length: int, longest: float) -> tuple[np.ndarray, np.ndarray]:
        """Double each run in place until it is at rest, exceeds a limit, or has gone on for very long.

        Gives each run's length, and for each objective whether its signal cannot be said to stay in its band.
        """
        card, first = self.task.scorecard, length
        lengths, unstable = np.full(len(points), length), np.zeros(len(points), dtype=bool)
        moving, going, before = np.ones(len(points), dtype=bool), np.arange(len(points)), points.copy()
        while len(going):
            run, unrest = self._parts(points[going]), self._unrest(points[going], length)
            still = unrest < _STILL
            resting_exactly = unrest == 0
            unstable[going[resting_exactly]] = False  # otherwise a run stays so until it is found at a stable rest
            if len(checked := going[still & ~resting_exactly]):
                unstable[checked] = self._radii(points[checked]) > 1 + _NEUTRAL
            moving[going] = ~still
            on = (~still | unstable[going]) & (run.kept[:, 0] == length) & (length < longest)
            if length >= _WATCHED_LENGTHS * first:  # a run that has missed all its deadlines cannot get worse
                on &= card.reachable(run.tally.T)[self._settles].any(axis=0) & (length < _LONGEST_WATCH)
            affordable = max(_FEWEST_WATCHED, int(_WATCH_WORK / length / self.instructions))
            going = going[on][np.argsort(-unrest[on], kind="stable")[:affordable]]
            before[going] = points[going]
            points[going] = repeat(self._step, points[going], length)[0]
            lengths[going] = length = 2 * length
        left_lately = self._parts(points).tally[:, ::2] > lengths[:, None] / 2
        leaves = unstable[:, None] | (moving[:, None] & left_lately)
        if len(undecided := np.flatnonzero(moving & ~leaves[:, self._settles].all(axis=1))):
            leaves[undecided] |= self._drifts_out(points[undecided], before[undecided], lengths[undecided] / 2)
        return lengths, self._settles & leaves

    def _drifts_out(self, points: np.ndarray, before: np.ndarray, window: np.ndarray) -> np.ndarray:
        """For each run and objective, whether a steady drift leads out of the band, as the linearised loop foretells.

        A drift is steady if the run has got about as far from `before` as its speed allows, which chatter does not.
        """
        task, size, n = self.task, self._loop.n_out, self.task.plant.n_states
        move = (repeat(self._step, points, 1)[0] - points)[:, :size]
        speed, travel = (np.abs(part[:, :n] / task.scaling.x).max(axis=1) for part in (move, points - before))
        growth, move = np.nan_to_num(self._loop.jacobian(points, columns=size)), move[..., None]
        bands = np.array([item.band or np.inf for item in task.objectives.values()])
        leaves = np.zeros((len(points), len(bands)), dtype=bool)
        for _ in range(_FORETOLD_DOUBLINGS):
            move, growth = move + growth @ move, growth @ growth
            ahead = self._parts(np.hstack([points[:, :size] + move[..., 0], points[:, size:]]))
            x, u = self._shifted(ahead.x, ahead.u, ahead.shift)
            leaves |= np.abs(np.transpose(task.scorecard.errors(x.T, u.T))) > bands
        return leaves & (travel >= _STEADY * speed * window)[:, None]

    def _unrest(self, points: np.ndarray, length: int) -> np.ndarray:
        """How far each run would move in `length` samples at its present speed, against its room to a band's edge."""
        task = self.task
        now, then = self._parts(points), self._parts(repeat(self._step, points, 1)[0])
        scale = np.r_[task.scaling.x, task.scaling.u]
        speed = (np.abs(np.hstack([then.x - now.x, then.u - now.u])) / scale).max(axis=1)
        x, u = self._shifted(now.x, now.u, now.shift)
        signals, room = [*task.plant.states, *task.plant.inputs], np.ones(len(points))
        for item, error in zip(task.objectives.values(), task.scorecard.errors(x.T, u.T), strict=True):
            if item.band is not None:
                room = np.minimum(room, np.abs(item.band - np.abs(error)) / scale[signals.index(item.signal)])
        return np.asarray(np.nan_to_num(speed * length / room, nan=np.inf))

    @cached_property
    def _loop(self) -> Traced:
        return trace(lambda point: self._step(point)[: self._open.layout["u"].stop], self._open.n_out)  # type: ignore[union-attr]

    def _radii(self, points: np.ndarray) -> np.ndarray:
        size = self._loop.n_out - self.task.plant.n_inputs
        scale = np.r_[self.task.scaling.x, np.ones(size - self.task.plant.n_states)]
        jacobians = self._loop.jacobian(points, columns=size)[:, :size] * scale / scale[:, None]
        return np.asarray(np.abs(np.linalg.eigvals(np.nan_to_num(jacobians, nan=1e9))).max(axis=-1))
