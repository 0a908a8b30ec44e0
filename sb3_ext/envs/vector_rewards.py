"""Vector rewards inside SB3, whose envs and monitors carry only floats. The vector travels in `info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_lyapunov.errors import InputError, number

SHAPED = "vector_reward"
UNSHAPED = "satisfaction_change"
EnvLayer = gym.Env | VecEnv
"""An env, or a wrapper around one."""


class MinReturn(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Moves an array reward to `info["vector_reward"]`, and pays the change in the smallest cumulative return.

    An episode's return is then its smallest objective's. A float reward passes through unchanged.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.totals: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.totals = None
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if np.ndim(reward) == 0:  # type: ignore[arg-type]
            return observation, reward, terminated, truncated, info
        vector = np.array(reward, dtype=np.float64)
        before = np.zeros(len(vector)) if self.totals is None else self.totals
        self.totals = before + vectors_of([{SHAPED: vector}], SHAPED, len(before))[0]
        return observation, float(self.totals.min() - before.min()), terminated, truncated, {**info, SHAPED: vector}


def with_float_reward(env: GymEnv) -> GymEnv:
    """`env` with `MinReturn` beneath its Monitor, or on top if it has none. A DummyVecEnv is changed in place."""
    if isinstance(env, VecEnv):
        if isinstance(inner := env.unwrapped, DummyVecEnv):
            inner.envs = list(map(_with_min_return, inner.envs))
        return env
    return _with_min_return(env) if isinstance(env, gym.Env) else env


def _with_min_return(env: gym.Env) -> gym.Env:
    chain = layers(env)
    if any(isinstance(layer, MinReturn) for layer in chain):
        return env
    monitors = [layer for layer in chain if isinstance(layer, Monitor)]
    if not monitors:
        return MinReturn(env)
    monitors[-1].env = MinReturn(monitors[-1].env)
    return env


def as_vec_env(env: GymEnv) -> VecEnv:
    vec_env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    with_float_reward(vec_env)
    return vec_env


def layers(env: EnvLayer) -> list[EnvLayer]:
    """The wrappers of a Gymnasium env or a VecEnv from the outside in, and last the env itself."""
    inner = env.env if isinstance(env, gym.Wrapper) else vars(env).get("venv")
    return [env] if inner is None else [env, *layers(inner)]


def vectors_of(infos: Sequence[Mapping[str, Any]], preferred: str, size: int | None) -> np.ndarray:
    """The reward vector of each env, from `info[preferred]` or else `info["vector_reward"]`."""
    vectors = [info.get(preferred, info.get(SHAPED)) for info in infos]
    for index, vector in enumerate(vectors):
        if vector is None or np.ndim(vector) != 1:
            raise InputError(
                "this env gives only a scalar reward, but max-min learning needs one for each objective. Return a "
                '1-D array as the reward, put one in info["vector_reward"], or wrap the env in SatisfactionReward.'
            )
        if size is not None and len(vector) != size:
            raise InputError(
                f"the reward of env {index} changed its length from {size} to {len(vector)}. "
                "Give one value for each objective on every step, with 0 where an objective earns nothing."
            )
    return np.array(vectors, dtype=np.float64)


def objective_names(env: VecEnv) -> list[str]:
    """The env's own names for its objectives, or their numbers. An env that does not say is stepped once."""
    bare = env.unwrapped
    if bare.has_attr("reward_dim") and not bare.has_attr("objective_names"):
        return [str(index) for index in range(bare.get_attr("reward_dim", 0)[0])]
    size = vectors_of([_first_info(bare)], SHAPED, None).shape[1]
    names = bare.get_attr("objective_names", 0)[0] if bare.has_attr("objective_names") else []
    return list(names) if len(names) == size else [str(index) for index in range(size)]


def is_shaped(env: VecEnv) -> bool:
    """Whether its reward has a dense term beside the objectives' own. Only an env that names its objectives can."""
    return env.unwrapped.has_attr("objective_names") and UNSHAPED in _first_info(env.unwrapped)


def _first_info(bare: VecEnv) -> Mapping[str, object]:
    seeds = list(bare._seeds)
    options = list(bare._options)
    bare.reset()
    space = bare.action_space
    action = np.clip(0, space.low, space.high) if isinstance(space, gym.spaces.Box) else space.sample() * 0
    infos = bare.step(np.stack([action] * bare.num_envs))[3]
    bare._seeds = seeds
    bare._options = options
    return infos[0]


def record_objective(logger: Logger, key: str, value: float | np.ndarray) -> None:
    """Log under a user's name. SB3's table refuses long keys that start alike, so those stay out of it."""
    logger.record(key, float(value), exclude=("stdout", "log") if len(key.partition("/")[2]) > 30 else None)


def satisfaction_ends(satisfaction: Sequence[Mapping[str, float]] | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The (good, bad) returns of each objective. Without a `satisfaction` setting they are 1 and 0."""
    if satisfaction is None:
        return np.ones(size), np.zeros(size)
    if len(satisfaction) != size or not all(isinstance(s, Mapping) and set(s) == {"good", "bad"} for s in satisfaction):
        raise InputError(f'satisfaction needs {{"bad": ..., "good": ...}} for each of the {size} objectives')
    good, bad = (np.array([number(end, item[end]) for item in satisfaction]) for end in ("good", "bad"))
    if (good == bad).any():
        raise InputError("in satisfaction, good and bad must differ")
    return good, bad
