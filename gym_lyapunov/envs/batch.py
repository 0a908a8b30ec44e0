"""The batch of episodes under every env."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from numpy.typing import ArrayLike

from gym_lyapunov.envs.draws import draw
from gym_lyapunov.envs.model import EnvModel, Wiring
from gym_lyapunov.errors import finite_array, require_known

NO_LIMIT = 2**62  # a time limit that is never reached, and still fits int64
SCALED_BOUND = 1e30  # the bound of an observation space whose states are scaled
_FLAGS = ("terminated", "limit_violation", "lyapunov_falls", "upright")  # the results that are truth values
_WIRING = "gym_lyapunov_wiring"  # the attribute of an observation space that carries the wiring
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
        # A stock model's file keeps nothing of its env but the spaces. So the bound tells scaled states from raw ones,
        # and the space carries the wiring.
        is_scaled = model.features.center.any() or (model.features.scale != 1).any()
        bound = SCALED_BOUND if is_scaled else _LARGEST
        self.observation_space = spaces.Box(-bound, bound, (model.features.size,), np.float32)
        setattr(self.observation_space, _WIRING, json.dumps(model.wiring))
        self.action_space = spaces.Box(-1.0, 1.0, (model.n_actions,), np.float32)
        self.memory = np.zeros((lanes, model.advance.n_in - model.n_actions))
        self.obs = np.zeros((lanes, model.features.size), dtype=np.float32)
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

    def chosen_start(self, options: Mapping[str, ArrayLike] | None, lanes: int | None = None) -> np.ndarray | None:
        """Check the options of a reset.

        Args:
            options: None, or a mapping whose only key is `state`.
            lanes: If given, the state may have a row for each of this many lanes.

        Returns:
            The start, of shape (n_states,) or (lanes, n_states). None if the options give none.

        Raises:
            InputError: If an option is unknown, or the state is misshapen or not finite.
        """
        require_known("reset option", options or {}, ["state"])
        if not options:
            return None
        batch_shape = (lanes,) if lanes and np.ndim(np.array(options["state"], dtype=object)) == 2 else ()
        return finite_array("the start state", options["state"], (*batch_shape, self.model.plant.n_states))

    def reset(self, lanes: Iterable[int], start: np.ndarray | None = None) -> None:
        """Begin new episodes in some lanes.

        Args:
            lanes: The indices of those lanes.
            start: The initial state, for all of them or with a row for each. By default it is drawn.
        """
        lanes = list(lanes)
        uniforms = np.zeros((len(lanes), self.model.n_draws))
        with np.errstate(over="ignore"):
            for lane, row in zip(lanes, uniforms, strict=True):
                draw(self.streams, lane, row)
        state = np.zeros((len(lanes), self.model.plant.n_states)) + (0.0 if start is None else start)
        given = np.full((len(lanes), 1), float(start is not None))
        result = self.model.begin.named(uniforms, state, given)
        self.memory[lanes] = result["memory"]
        self.obs[lanes] = result["obs"]
        self.elapsed[lanes] = 0

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Advance every lane by one env step. The new observations are in `obs`.

        Args:
            actions: Of shape (lanes, n_actions). The caller must have checked that they are finite.

        Returns:
            `reward`, `terminated` and the entries of `info`, each with a first axis for the lanes.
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
        return result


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
    return {name: value.item(lane) if value.ndim == 1 else value[lane].copy() for name, value in result.items()}
