"""The runs on which a policy gradient is taken: the hardest of the last update, and fresh ones."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs.model import EnvModel

_CORNERS = 0.5  # of the draws, since the score is a worst case
_STRESSED, _KEPT = 0.25, 0.25  # of the runs
_POOL, _UPDATES_PER_POOL = 256, 50  # finding where a run begins can cost more than the run, so each serves a few times


class Runs(NamedTuple):
    """Where some episodes begin."""

    memory: np.ndarray
    stressed: np.ndarray  # whether each has an input error, and so need only keep the limits and come to rest

    def rows(self, indices: np.ndarray) -> "Runs":
        return Runs(self.memory[indices], self.stressed[indices])

    def joined(self, other: "Runs") -> "Runs":
        return Runs(np.vstack([self.memory, other.memory]), np.r_[self.stressed, other.stressed])

    def hardest(self, shortfalls: np.ndarray) -> "Runs":
        """Those to keep for the next update, each once."""
        worst_first = np.argsort(-np.nan_to_num(shortfalls, nan=np.inf), kind="stable")
        distinct = {self.memory[row].tobytes(): row for row in worst_first}
        return self.rows(np.array(list(distinct.values())[: int(_KEPT * len(shortfalls))], dtype=int))


class Draws:
    """Each update's fresh runs depend only on the seed and its number, so a resumed training draws the same."""

    def __init__(self, model: EnvModel, seed: int) -> None:
        self._model, self._seed = model, seed
        self._pool: tuple[int, Runs] | None = None

    def __call__(self, update: int, count: int, kept: Runs | None) -> Runs:
        number = update // _UPDATES_PER_POOL
        if self._pool is None or self._pool[0] != number:
            self._pool = number, self._fresh(np.random.default_rng([self._seed, 0, number]), max(_POOL, count))
        _, pool = self._pool
        runs = pool.rows(np.random.default_rng([self._seed, 1, update]).integers(len(pool.memory), size=count))
        return runs if kept is None else kept.joined(runs).rows(np.arange(count))

    def _fresh(self, rng: np.random.Generator, count: int) -> Runs:
        model = self._model
        stressed = (rng.random(count) < _STRESSED) & bool(model.input_error)
        uniforms = model.draws(rng, _CORNERS, gains=rng.choice([-1.0, 1.0], count) * stressed)
        no_start = np.zeros((count, model.plant.n_states)), np.zeros((count, 1))
        return Runs(model.begin.named(uniforms, *no_start)["memory"], stressed)
