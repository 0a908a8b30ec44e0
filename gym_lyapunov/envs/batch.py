"""The batch of episodes under every env."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from gym_lyapunov.envs.draws import draw
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.options import ChosenCases, Start
from gym_lyapunov.envs.stepping import Stepper
from gym_lyapunov.envs.stored_wiring import Wiring

NO_LIMIT = 2**62  # a time limit that is never reached, and still fits int64
SCALED_BOUND = 1e30  # the bound of an observation space whose states are scaled
_WIRING = "gym_lyapunov_wiring"  # the attribute of an observation space that carries the wiring
_FRAME_SIZE = "gym_lyapunov_frame_size"  # and the one with the size of one observation, if frames are stacked
_LARGEST = float(np.finfo(np.float32).max)


class Batch:
    """The episodes of several copies of one env. Each copy is called a lane.

    Machine code holds the addresses of its arrays, so change those only in place.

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

    def reset_one(self, lane: int) -> None:
        """Begin a drawn episode in one lane. It is `reset`, without the cost of handling a batch.

        Args:
            lane: The index of the lane.
        """
        arguments = np.zeros(self.model.begin.n_in)
        with np.errstate(over="ignore"):
            draw(self.streams, lane, arguments[: self.model.n_draws])
        first = self.model.begin(arguments)
        self.memory[lane] = first[: self.memory.shape[1]]
        self.obs[lane] = first[self.memory.shape[1] :]
        self.elapsed[lane] = 0

    @cached_property
    def restart(self) -> Callable[[np.ndarray], None]:
        """`reset` with drawn starts as a kernel, which takes an array of the lanes' indices."""
        from gym_lyapunov.envs.restarts import restart  # numba is slow to load
        from gym_lyapunov.symbolic.programs import program_of

        begin = program_of(self.model.begin)
        arrays = (np.zeros(begin.n_registers), self.streams, self.memory, self.obs, self.elapsed)
        return partial(restart, begin.address, begin.n_in, self.model.n_draws, *arrays)

    @cached_property
    def stepper(self) -> Stepper:
        """What advances the lanes. It is compiled on first use."""
        return Stepper(self.model, self.memory, self.obs, self.elapsed)

    def __getstate__(self) -> dict[str, object]:
        """Machine code belongs to one process, and to these very arrays."""
        return {name: value for name, value in vars(self).items() if name not in ("restart", "stepper")}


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


def by_lane(result: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Split a batched result.

    Args:
        result: Arrays with a first axis for the lanes, as from `Stepper.step`.

    Returns:
        Each lane's entries, with single values as Python numbers.
    """
    columns = [value.tolist() if value.ndim == 1 else np.ascontiguousarray(value) for value in result.values()]
    names = list(result)
    lanes = [dict(zip(names, row, strict=False)) for row in zip(*columns, strict=False)]
    if "score" in result:
        for lane in np.flatnonzero(np.isnan(result["score"])):
            del lanes[lane]["score"]
    return lanes
