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

SHAPED = "vector_reward"  # the key in `info` of each objective's reward, with any shaping
UNSHAPED = "satisfaction_change"  # the key of the rewards without shaping, where the env gives both
_MAX_TABLE_NAME = 30  # characters of a logged name that SB3's table shows in full
EnvLayer = gym.Env | VecEnv
"""An env, or a wrapper around one."""


class MinReturn(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A wrapper that turns a vector reward into a scalar whose return is that of the worst objective.

    The reward is the change in the smallest cumulative return, and the vector moves to `info["vector_reward"]`. A
    scalar reward passes through unchanged.

    Args:
        env: The env to wrap.

    Attributes:
        totals: Each objective's return so far, or None before the episode's first vector reward.

    Example:
        >>> import gymnasium as gym
        >>> from sb3_ext import MinReturn
        >>> env = MinReturn(gym.make("OverheadCraneMO-v0"))
        >>> _ = env.reset(seed=0)
        >>> _, reward, _, _, info = env.step([0.0])
        >>> info["vector_reward"].shape, reward == float(info["vector_reward"].min())
        ((2,), True)
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.totals: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and clear the cumulative returns."""
        self.totals = None
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the env, and give the change in the smallest cumulative return as the reward."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        vector = np.array(reward, dtype=np.float64)
        if vector.ndim == 0:
            return observation, reward, terminated, truncated, info
        before = np.zeros(len(vector)) if self.totals is None else self.totals
        if vector.shape != before.shape:
            vectors_of([{SHAPED: vector}], SHAPED, len(before))  # raises the error that says how
        self.totals = before + vector
        change = float(np.minimum.reduce(self.totals) - np.minimum.reduce(before))
        return observation, change, terminated, truncated, {**info, SHAPED: vector}


def with_float_reward(env: GymEnv) -> GymEnv:
    """Make an env's reward a scalar, by putting `MinReturn` beneath its Monitor, or on top if it has none.

    Args:
        env: An env or a vector env. A Monitor or a `DummyVecEnv` is changed in place, and any other vector env is left
            as it is.

    Returns:
        The env to use.
    """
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
    """Make an env a vector env with scalar rewards.

    Args:
        env: A single env, which goes into a `DummyVecEnv`, or a vector env.

    Returns:
        The vector env, after `with_float_reward`.
    """
    vec_env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    with_float_reward(vec_env)
    return vec_env


def layers(env: EnvLayer) -> list[EnvLayer]:
    """List the layers of an env.

    Args:
        env: A Gymnasium env or a vector env. The single envs within a vector env are not entered.

    Returns:
        The wrappers from the outside in, and last the env itself.
    """
    inner = env.env if isinstance(env, gym.Wrapper) else vars(env).get("venv")
    return [env] if inner is None else [env, *layers(inner)]


def vectors_of(infos: Sequence[Mapping[str, Any]], preferred: str, size: int | None) -> np.ndarray:
    """Read the reward vector from each `info`.

    Args:
        infos: One for each env, or for each step.
        preferred: The key to read. Where it is missing, "vector_reward" is read.
        size: The number of objectives, or None to leave the length unchecked.

    Returns:
        The rewards, of shape (len(infos), objectives).

    Raises:
        InputError: If a vector is missing, or has another length.
    """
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
    """Find the names of an env's objectives.

    Args:
        env: The vector env. It is reset and stepped once, unless it has `reward_dim` and no names.

    Returns:
        The env's own names, or else "0", "1" and so on.

    Raises:
        InputError: If the env gives only a scalar reward.
    """
    bare = env.unwrapped
    if bare.has_attr("reward_dim") and not bare.has_attr("objective_names"):
        return [str(index) for index in range(bare.get_attr("reward_dim", 0)[0])]
    size = vectors_of([_first_info(bare)], SHAPED, None).shape[1]
    names = bare.get_attr("objective_names", 0)[0] if bare.has_attr("objective_names") else []
    return list(names) if len(names) == size else [str(index) for index in range(size)]


def is_shaped(env: VecEnv) -> bool:
    """Tell whether an env adds a dense shaping term to the objectives' own rewards.

    Args:
        env: The vector env. If it names its objectives, it is reset and stepped once.

    Returns:
        Whether it names its objectives, and gives the unshaped rewards in `info`.
    """
    return env.unwrapped.has_attr("objective_names") and UNSHAPED in _first_info(env.unwrapped)


def _first_info(bare: VecEnv) -> Mapping[str, object]:
    """The `info` of one step after a reset. Pending seeds and options are kept for the next reset."""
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
    """Log a value under a key that holds a user's name for an objective.

    Args:
        logger: SB3's logger.
        key: "group/name". SB3's printed table refuses long names that start alike, so long ones stay out of it.
        value: One number.
    """
    too_long = len(key.partition("/")[2]) > _MAX_TABLE_NAME
    logger.record(key, float(value), exclude=("stdout", "log") if too_long else None)


def satisfaction_ends(satisfaction: Sequence[Mapping[str, float]] | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Check and unpack an algorithm's `satisfaction` setting.

    Args:
        satisfaction: `{"bad": ..., "good": ...}` for each objective. None means 0 and 1.
        size: The number of objectives.

    Returns:
        The good returns and the bad returns, each of shape (objectives,).

    Raises:
        InputError: If an entry is missing or malformed, or its two returns are equal.
    """
    if satisfaction is None:
        return np.ones(size), np.zeros(size)
    if len(satisfaction) != size or not all(isinstance(s, Mapping) and set(s) == {"good", "bad"} for s in satisfaction):
        raise InputError(f'satisfaction needs {{"bad": ..., "good": ...}} for each of the {size} objectives')
    good, bad = (np.array([number(end, item[end]) for item in satisfaction]) for end in ("good", "bad"))
    if (good == bad).any():
        raise InputError("in satisfaction, good and bad must differ")
    return good, bad
