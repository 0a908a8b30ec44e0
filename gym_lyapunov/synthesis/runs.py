"""The runs on which a policy gradient is taken: the hardest of the last update, and fresh ones.

Stored models pickle this module's records by name and by field order. So the module's path, the names of its classes,
the order of their fields and the values of `Demand` must stay as they are, or those models no longer load.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs.model import EnvModel

_CORNERS = 0.5  # the fraction of draws that land on an end of their range, since the score is a worst case
_PERTURBED = 0.25  # the fraction of fresh runs that have input or delay errors
_DELAYED = 0.5  # the fraction of those whose errors are in the delays, if both kinds are asked for
_AT_AN_END = 0.7  # the fraction of delay errors that have their full size; a predictor may fail between the ends too
_FURTHER = 0.2  # the fraction of fresh runs that start from a case beyond the spec's
_KEPT = 0.25  # the largest fraction of an update's runs that is kept for the next, hardest first
_REPLAYED = 0.2  # the largest fraction of an update's runs that replays earlier breaches
_MOST_BREACHES = 48  # runs that are remembered for that

# Finding where a run begins can cost more than the run, so starts are drawn into a pool and each serves a few times.
_POOL = 256  # the least number of starts in a pool
_UPDATES_PER_POOL = 50  # updates, after which a new pool is drawn


class Demand(IntEnum):
    """What is asked of a run.

    Attributes:
        LEVEL: To reach the level of satisfaction that the learner aims at.
        UNDER_ERRORS: With input or delay errors, to reach the level of the controller that the policy corrects.
        REST: In a case beyond the spec's, only to keep the limits and come to rest.
    """

    LEVEL = 0
    UNDER_ERRORS = 1
    REST = 2


class BaseRequirements(NamedTuple):
    """What a correction must preserve of the performance of its base controller.

    Attributes:
        cases: Cases beyond the spec's own, in which the base keeps its limits and comes to rest. Of shape
            (n_cases, the size of a case).
        score_under_errors: The base's score under the input and delay errors that the spec asks for.
    """

    cases: np.ndarray
    score_under_errors: float


class Runs(NamedTuple):
    """The starts of some episodes, and what is asked of each.

    Attributes:
        memory: Each episode's flat memory at its start, of shape (n_runs, the size of an `Episode`).
        demands: Each one's `Demand`, of shape (n_runs,).
    """

    memory: np.ndarray
    demands: np.ndarray

    def rows(self, indices: np.ndarray) -> "Runs":
        """Select some of the runs.

        Args:
            indices: Their rows, which may repeat.

        Returns:
            Those runs, in that order.
        """
        return Runs(self.memory[indices], self.demands[indices])

    def joined(self, other: "Runs") -> "Runs":
        """Append further runs.

        Args:
            other: Runs of the same env.

        Returns:
            These runs, followed by the others.
        """
        return Runs(np.vstack([self.memory, other.memory]), np.r_[self.demands, other.demands])

    def distinct(self, most: int) -> "Runs":
        """Drop each run that starts as an earlier one does.

        Args:
            most: The largest number of runs to keep.

        Returns:
            The first distinct runs, in their order.
        """
        firsts: dict[bytes, int] = {}
        for row, memory in enumerate(self.memory):
            firsts.setdefault(memory.tobytes(), row)
        return self.rows(np.array(list(firsts.values())[:most], dtype=int))

    def hardest(self, losses: np.ndarray) -> "Runs":
        """Choose the runs to keep for the next update.

        Args:
            losses: Each run's trajectory loss, of shape (n_runs,). NaN counts as the worst.

        Returns:
            Up to a quarter of the runs, each once, worst first.
        """
        worst_first = np.argsort(-np.nan_to_num(losses, nan=np.inf), kind="stable")
        return self.rows(worst_first).distinct(int(_KEPT * len(losses)))

    def breaches(self, exceeded: np.ndarray, earlier: "Runs | None") -> "Runs":
        """Update the list of runs that failed. A rare one would otherwise be forgotten as soon as it is mended.

        Args:
            exceeded: Whether each of these runs failed, as by exceeding a limit. Of shape (n_runs,).
            earlier: The list so far, if there is one.

        Returns:
            The latest distinct failures, newest first.
        """
        latest = self.rows(np.flatnonzero(exceeded))
        return (latest if earlier is None else latest.joined(earlier)).distinct(_MOST_BREACHES)


class Draws:
    """The source of each update's runs.

    The fresh ones depend only on the seed and the update's number, so a resumed training draws the same.

    Args:
        model: The env whose starts are drawn.
        seed: Seeds every draw.
        further: Gives cases beyond the spec's, from which some runs start. By default there are none.
    """

    def __init__(self, model: EnvModel, seed: int, further: BaseRequirements | None = None) -> None:
        self._model = model
        self._seed = seed
        self._further = further
        self._pool: tuple[int, Runs] | None = None

    def __call__(self, update: int, count: int, kept: Runs | None, breaches: Runs | None = None) -> Runs:
        """Choose the runs of one update.

        Args:
            update: The number of the update.
            count: The number of runs.
            kept: The hardest runs of the last update, if any.
            breaches: Runs that failed earlier, of which some are replayed.

        Returns:
            The kept runs, then the replayed ones, then fresh ones up to `count`.
        """
        pool_number = update // _UPDATES_PER_POOL
        if self._pool is None or self._pool[0] != pool_number:
            pool_rng = np.random.default_rng([self._seed, 0, pool_number])
            self._pool = pool_number, self._fresh(pool_rng, max(_POOL, count))
        _, pool = self._pool
        rng = np.random.default_rng([self._seed, 1, update])
        runs = pool.rows(rng.integers(len(pool.memory), size=count))
        if breaches is not None:
            replayed = rng.permutation(len(breaches.memory))[: int(_REPLAYED * count)]
            runs = breaches.rows(replayed).joined(runs)
        if kept is not None:
            runs = kept.joined(runs)
        return runs.rows(np.arange(count))

    def _fresh(self, rng: np.random.Generator, count: int) -> Runs:
        model = self._model
        perturbed = (rng.random(count) < _PERTURBED) & bool(len(model.largest_errors))
        errors = self._errors(rng, count) * perturbed[:, None]
        uniforms = model.draws(rng, _CORNERS, errors)
        unused_state = np.zeros((count, model.plant.n_states))
        not_given = np.zeros((count, 1))
        memory = model.begin.named(uniforms, unused_state, not_given)["memory"]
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
        """Draw model errors, as fractions of the largest. A row has input or delay errors, as in the margin check."""
        errors = rng.choice([-1.0, 1.0], (count, len(self._model.largest_errors)))
        gains, delays = np.split(errors, [self._model.plant.n_inputs], axis=1)  # views, which change `errors`
        if delays.size:
            delayed = rng.random(count) < (_DELAYED if self._model.input_error else 1.0)
            sizes = np.minimum(rng.random(delays.shape) / (1 - _AT_AN_END), 1.0)
            delays *= delayed[:, None] * sizes
            gains *= ~delayed[:, None]
        return errors
