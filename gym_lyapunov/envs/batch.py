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

NO_LIMIT = 2**62
SCALED_BOUND = 1e30
_FLAGS = ("terminated", "limit_violation", "lyapunov_falls", "upright")
_WIRING = "gym_lyapunov_wiring"
_LARGEST = float(np.finfo(np.float32).max)


class Batch:
    """The episodes of `lanes` copies of one model."""

    def __init__(self, model: EnvModel, lanes: int) -> None:
        self.model = model
        # A stock model's file keeps nothing of its env but the spaces. So the bound tells scaled states from raw ones,
        # and the space carries the wiring.
        bound = SCALED_BOUND if model.features.center.any() or (model.features.scale != 1).any() else _LARGEST
        self.observation_space = spaces.Box(-bound, bound, (model.features.size,), np.float32)
        setattr(self.observation_space, _WIRING, json.dumps(model.wiring))
        self.action_space = spaces.Box(-1.0, 1.0, (model.n_actions,), np.float32)
        self.memory = np.zeros((lanes, model.advance.n_in - model.n_actions))
        self.obs = np.zeros((lanes, model.features.size), dtype=np.float32)
        self.elapsed = np.zeros(lanes, dtype=np.int64)
        self.streams = np.random.default_rng().integers(2**64, size=lanes, dtype=np.uint64)

    @property
    def states(self) -> np.ndarray:
        return self.memory[:, : self.model.plant.n_states].copy()

    def seed(self, lane: int, seed: int | np.random.Generator) -> None:
        generator = seed if isinstance(seed, np.random.Generator) else seeding.np_random(seed)[0]
        self.streams[lane] = generator.integers(2**64, dtype=np.uint64)

    def chosen_start(self, options: Mapping[str, ArrayLike] | None, lanes: int | None = None) -> np.ndarray | None:
        """The state that reset options ask for, checked. With `lanes`, it may be one for each."""
        require_known("reset option", options or {}, ["state"])
        if not options:
            return None
        each = (lanes,) if lanes and np.ndim(np.array(options["state"], dtype=object)) == 2 else ()
        return finite_array("the start state", options["state"], (*each, self.model.plant.n_states))

    def reset(self, lanes: Iterable[int], start: np.ndarray | None = None) -> None:
        """Begin new episodes in these lanes, at `start` or at random."""
        lanes = list(lanes)
        uniforms = np.zeros((len(lanes), self.model.n_draws))
        with np.errstate(over="ignore"):
            for lane, row in zip(lanes, uniforms, strict=True):
                draw(self.streams, lane, row)
        state = np.zeros((len(lanes), self.model.plant.n_states)) + (0.0 if start is None else start)
        result = self.model.begin.named(uniforms, state, np.full((len(lanes), 1), float(start is not None)))
        self.memory[lanes], self.obs[lanes], self.elapsed[lanes] = result["memory"], result["obs"], 0

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Advance every lane with checked actions. Gives `reward`, `terminated` and the entries of `info`."""
        result = self.model.advance.named(self.memory, actions)
        self.memory[:], self.obs[:] = result.pop("memory"), result.pop("obs")
        self.elapsed += 1
        for name in _FLAGS:
            if name in result:
                result[name] = result[name] != 0
        if self.model.vector_valued:
            result["reward"] = result["reward"].astype(np.float32)
        result["state"] = self.states
        return result


def wiring_of(space: spaces.Space[np.ndarray]) -> Wiring | None:
    """`EnvModel.wiring` of the env that this observation space came from, if that is one of ours."""
    return json.loads(getattr(space, _WIRING)) if hasattr(space, _WIRING) else None


def lane_of(result: Mapping[str, np.ndarray], lane: int) -> dict[str, Any]:
    """One lane of a batched result, with single values as Python numbers."""
    return {name: value.item(lane) if value.ndim == 1 else value[lane].copy() for name, value in result.items()}
