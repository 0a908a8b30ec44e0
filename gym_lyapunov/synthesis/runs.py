"""The runs on which a policy gradient is taken: the hardest of the last update, and fresh ones."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs.model import EnvModel

_CORNERS = 0.5  # of the draws, since the score is a worst case
_STRESSED, _FURTHER, _KEPT = 0.25, 0.2, 0.25  # of the runs
_REPLAYED, _MOST_BREACHES = 0.2, 48  # of the runs; and how many are remembered for that
_AT_AN_END = 0.7  # of the delay errors; a predictor may fail between the ends too
_POOL, _UPDATES_PER_POOL = 256, 50  # finding where a run begins can cost more than the run, so each serves a few times


class Demand(IntEnum):
    """What is asked of a run."""

    LEVEL = 0  # the level of satisfaction that the learner aims at
    UNDER_ERRORS = 1  # with input or delay errors: that of the controller which it corrects
    REST = 2  # beyond the spec's cases: only to keep the limits and come to rest


class BaseRequirements(NamedTuple):
    """What a correction must keep of its base."""

    cases: np.ndarray  # beyond the spec's own, in which the base keeps its limits and comes to rest
    score_under_errors: float


class Runs(NamedTuple):
    """Where some episodes begin."""

    memory: np.ndarray
    demands: np.ndarray

    def rows(self, indices: np.ndarray) -> "Runs":
        return Runs(self.memory[indices], self.demands[indices])

    def joined(self, other: "Runs") -> "Runs":
        return Runs(np.vstack([self.memory, other.memory]), np.r_[self.demands, other.demands])

    def distinct(self, most: int) -> "Runs":
        """The first so many, each once."""
        firsts: dict[bytes, int] = {}
        for row, memory in enumerate(self.memory):
            firsts.setdefault(memory.tobytes(), row)
        return self.rows(np.array(list(firsts.values())[:most], dtype=int))

    def hardest(self, shortfalls: np.ndarray) -> "Runs":
        """Those to keep for the next update."""
        worst_first = np.argsort(-np.nan_to_num(shortfalls, nan=np.inf), kind="stable")
        return self.rows(worst_first).distinct(int(_KEPT * len(shortfalls)))

    def breaches(self, exceeded: np.ndarray, earlier: "Runs | None") -> "Runs":
        """The latest that have exceeded a limit. A rare one would otherwise be forgotten as soon as it is mended."""
        latest = self.rows(np.flatnonzero(exceeded))
        return (latest if earlier is None else latest.joined(earlier)).distinct(_MOST_BREACHES)


class Draws:
    """Each update's fresh runs depend only on the seed and its number, so a resumed training draws the same."""

    def __init__(self, model: EnvModel, seed: int, further: BaseRequirements | None = None) -> None:
        self._model = model
        self._seed = seed
        self._further = further
        self._pool: tuple[int, Runs] | None = None

    def __call__(self, update: int, count: int, kept: Runs | None, breaches: Runs | None = None) -> Runs:
        number = update // _UPDATES_PER_POOL
        if self._pool is None or self._pool[0] != number:
            self._pool = number, self._fresh(np.random.default_rng([self._seed, 0, number]), max(_POOL, count))
        _, pool = self._pool
        rng = np.random.default_rng([self._seed, 1, update])
        runs = pool.rows(rng.integers(len(pool.memory), size=count))
        if breaches is not None:
            runs = breaches.rows(rng.permutation(len(breaches.memory))[: int(_REPLAYED * count)]).joined(runs)
        return (runs if kept is None else kept.joined(runs)).rows(np.arange(count))

    def _fresh(self, rng: np.random.Generator, count: int) -> Runs:
        model = self._model
        perturbed = (rng.random(count) < _STRESSED) & bool(len(model.largest_errors))
        errors = self._errors(rng, count) * perturbed[:, None]
        uniforms = model.draws(rng, _CORNERS, errors)
        no_start = np.zeros((count, model.plant.n_states)), np.zeros((count, 1))
        memory = model.begin.named(uniforms, *no_start)["memory"]
        demands = np.where(perturbed, Demand.UNDER_ERRORS, Demand.LEVEL)
        if self._further is not None and len(self._further.cases):
            rows = np.flatnonzero(rng.random(count) < _FURTHER)
            no_errors = np.zeros((len(rows), len(model.largest_errors)))
            every_objective = np.ones((len(rows), len(model.card.objectives)))
            cases = rng.choice(self._further.cases, len(rows))
            memory[rows] = model.begin_at.named(cases, no_errors, every_objective)["memory"]
            demands[rows] = Demand.REST
        return Runs(memory, demands)

    def _errors(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """As fractions of the largest. Each row has input errors or delay errors, as in the check of the margins."""
        errors = rng.choice([-1.0, 1.0], (count, len(self._model.largest_errors)))
        gains, delays = np.split(errors, [self._model.plant.n_inputs], axis=1)
        if delays.size:
            delayed = rng.random(count) < (0.5 if self._model.input_error else 1.0)
            delays *= delayed[:, None] * np.minimum(rng.random(delays.shape) / (1 - _AT_AN_END), 1.0)
            gains *= ~delayed[:, None]
        return errors
