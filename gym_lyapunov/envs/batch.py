"""The batch of episodes under every env."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from gym_lyapunov.envs.draws import draw
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.options import ChosenCases, Start
from gym_lyapunov.envs.stored_wiring import Wiring
from gym_lyapunov.objectives import Scorecard

NO_LIMIT = 2**62  # a time limit that is never reached, and still fits int64
SCALED_BOUND = 1e30  # the bound of an observation space whose states are scaled
_FLAGS = ("terminated", "limit_violation", "lyapunov_falls", "upright")  # the results that are truth values
_WIRING = "gym_lyapunov_wiring"  # the attribute of an observation space that carries the wiring
_FRAME_SIZE = "gym_lyapunov_frame_size"  # and the one with the size of one observation, if frames are stacked
_LARGEST = float(np.finfo(np.float32).max)


class Batch:
    """The episodes of several copies of one env. Each copy is called a lane.

    Args:
        model: The env.
        lanes: The number of copies.

    Attributes:
        observation_space: The observation space of one lane.
        action_space: The action space of one lane, from -1 to 1.
        memory: Each lane's flat `Episode`, of shape (lanes, model.layout.size).
        obs: Each lane's latest observation, as float32.
        elapsed: The number of env steps in each lane's episode so far.
        streams: The state of each lane's random stream.
    """

    def __init__(self, model: EnvModel, lanes: int) -> None:
        self.model = model
        # A stock model's file keeps nothing of its env but the spaces, so the bound tells scaled states from raw ones.
        is_scaled = model.features.center.any() or (model.features.scale != 1).any()
        bound = model.features.bound or (SCALED_BOUND if is_scaled else _LARGEST)
        self.observation_space = spaces.Box(-bound, bound, (model.n_observations,), np.float32)
        mark_with_the_wiring(self.observation_space, model)
        self.action_space = spaces.Box(-1.0, 1.0, (model.n_actions,), np.float32)
        self.memory = np.zeros((lanes, model.advance.n_in - model.n_actions))
        self.obs = np.zeros((lanes, model.n_observations), dtype=np.float32)
        self.elapsed = np.zeros(lanes, dtype=np.int64)
        self.streams = np.random.default_rng().integers(2**64, size=lanes, dtype=np.uint64)

    @property
    def states(self) -> np.ndarray:
        """A copy of the true plant states, of shape (lanes, n_states)."""
        return self.memory[:, : self.model.plant.n_states].copy()

    def seed(self, lane: int, seed: int | np.random.Generator) -> None:
        """Restart one lane's random stream.

        Args:
            lane: The index of the lane.
            seed: A seed, or a generator from which one number is drawn.
        """
        generator = seed if isinstance(seed, np.random.Generator) else seeding.np_random(seed)[0]
        self.streams[lane] = generator.integers(2**64, dtype=np.uint64)

    def reset(self, lanes: Iterable[int], start: Start = None) -> None:
        """Begin new episodes in some lanes.

        Args:
            lanes: The indices of those lanes.
            start: The initial state, for all of them or with a row for each; or the cases to draw from.
        """
        lanes = list(lanes)
        uniforms = np.zeros((len(lanes), self.model.n_draws))
        with np.errstate(over="ignore"):
            for lane, row in zip(lanes, uniforms, strict=True):
                draw(self.streams, lane, row)
        if isinstance(start, ChosenCases):
            self.begin(lanes, self.model.begin_within(uniforms, *start))
            return
        state = np.zeros((len(lanes), self.model.plant.n_states)) + (0.0 if start is None else start)
        given = np.full((len(lanes), 1), float(start is not None))
        self.begin(lanes, self.model.begin.named(uniforms, state, given))

    def begin(self, lanes: list[int], first: Mapping[str, np.ndarray]) -> None:
        """Put episodes that have been set up into some lanes.

        Args:
            lanes: The indices of those lanes.
            first: The `memory` and the `obs` from one of the model's resets, with a row for each lane.
        """
        self.memory[lanes] = first["memory"]
        self.obs[lanes] = first["obs"]
        self.elapsed[lanes] = 0

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Advance every lane by one env step. The new observations are in `obs`.

        Args:
            actions: Of shape (lanes, n_actions). The caller must have checked that they are finite.

        Returns:
            `reward`, `terminated` and the entries of `info`, each with a first axis for the lanes. A `score` is
            there if any episode has ended, and is NaN for the others.
        """
        result = self.model.advance.named(self.memory, actions)
        self.memory[:] = result.pop("memory")
        self.obs[:] = result.pop("obs")
        self.elapsed += 1
        for name in _FLAGS:
            if name in result:
                result[name] = result[name] != 0
        if self.model.vector_valued:
            result["reward"] = result["reward"].astype(np.float32)
        result["state"] = self.states
        if self.model.case_set is not None:
            result["cost"] = result["limit_violation"].astype(np.float64)
            ended = result["terminated"] | (self.elapsed * self.model.hold >= self.model.card.steps)
            if ended.any():
                judged = self.model.layout.split(self.memory).judged != 0
                scores = episode_scores(self.model.card, result["measures"], judged, result["limit_violation"])
                if not np.isnan(scores[ended]).all():
                    result["score"] = np.where(ended, scores, np.nan)
        return result


def episode_scores(card: Scorecard, measures: np.ndarray, judged: np.ndarray, exceeded: np.ndarray) -> np.ndarray:
    """Score episodes that have ended.

    Args:
        card: The objectives.
        measures: Of shape (n_episodes, n_objectives).
        judged: Whether each of those counts. With no columns, all do.
        exceeded: Whether each episode exceeded a limit.

    Returns:
        Each episode's worst satisfaction. It is 0 past a limit, and otherwise NaN if no objective counts.
    """
    satisfactions = np.where(judged if judged.size else True, card.satisfaction(measures.T).T, np.nan)
    return np.where(exceeded, 0.0, np.fmin.reduce(satisfactions, axis=1))


def mark_with_the_wiring(space: spaces.Space[np.ndarray], model: EnvModel) -> None:
    """Let an observation space carry an env's wiring, since a stock model's file keeps nothing else of its env.

    Args:
        space: The env's observation space, or that of a stack of its frames. It is changed in place.
        model: The env.
    """
    setattr(space, _WIRING, json.dumps(model.wiring))
    setattr(space, _FRAME_SIZE, model.n_observations)


def frame_size_of(space: spaces.Space[np.ndarray]) -> int:
    """Read the size of one observation of the env that a space came from.

    Args:
        space: A flat observation space that carries a wiring.

    Returns:
        That size. It is less than the space's own if frames are stacked.
    """
    return int(getattr(space, _FRAME_SIZE, (space.shape or (0,))[0]))


def wiring_of(space: spaces.Space[np.ndarray]) -> Wiring | None:
    """Read the wiring that an observation space carries.

    Args:
        space: The observation space of an env, or of a stored model.

    Returns:
        `EnvModel.wiring` of the env that it came from, or None if that is not one of this package's.
    """
    return json.loads(getattr(space, _WIRING)) if hasattr(space, _WIRING) else None


def lane_of(result: Mapping[str, np.ndarray], lane: int) -> dict[str, Any]:
    """Take one lane out of a batched result.

    Args:
        result: Arrays with a first axis for the lanes, as from `Batch.step`.
        lane: The index of the lane.

    Returns:
        Copies of its entries, with single values as Python numbers.
    """
    own = {name: value.item(lane) if value.ndim == 1 else value[lane].copy() for name, value in result.items()}
    if math.isnan(own.get("score", 0.0)):
        del own["score"]
    return own
