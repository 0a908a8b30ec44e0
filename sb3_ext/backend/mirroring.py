"""Which stacks of wrappers a kernel can stand in for."""

from functools import cached_property
from typing import cast

import gymnasium as gym
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, VecNormalize

from gym_lyapunov import wrappers
from gym_lyapunov.envs import PlantEnv
from sb3_ext.backend.wrapped import TracedWrapper, constants_of
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.checkpoints.snapshot import Resumable
from sb3_ext.envs.vec_env import EpisodeLog, PlantVecEnv
from sb3_ext.envs.vector_rewards import EnvLayer, MinReturn, layers

# The kernel and `Lanes` together do all that these would.
_MIRRORED = (
    EpisodeLog,
    VecMonitor,
    Monitor,
    MinReturn,
    Resumable,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)
_REWARD_WRAPPERS = (
    wrappers.LyapunovReward,
    wrappers.FuzzyReward,
    wrappers.LyapunovFuzzyReward,
    wrappers.SatisfactionReward,
)
# Where a kernel cannot take the place of these, they are stepped in Python, while the networks still run compiled.
_STEPPED = (VecNormalize, SubprocVecEnv, *_REWARD_WRAPPERS)


class Chain:
    """The layers around one single env or one batched env.

    Args:
        members: The wrappers from the outside in, and last the env itself.

    Attributes:
        wrapper: The outermost reward wrapper, if there is one.
        beneath: The layers beneath that.
    """

    def __init__(self, members: list[EnvLayer]) -> None:
        self.layers = members
        self.time_limits = [layer for layer in members if _is_time_limit(layer) and isinstance(layer, TimeLimit)]
        rewarding = (layer for layer in members if type(layer) in _REWARD_WRAPPERS)
        self.wrapper = cast("wrappers.RewardWrapper | None", next(rewarding, None))
        self.beneath = [] if self.wrapper is None else layers(self.wrapper.env)

    @property
    def core(self) -> PlantEnv | PlantVecEnv:
        """The env beneath the wrappers, which must be one of this package's."""
        assert isinstance(self.layers[-1], PlantEnv | PlantVecEnv)
        return self.layers[-1]

    @property
    def time_limit(self) -> int:
        """The smallest limit on an episode's steps, among the env's own and its wrappers'."""
        return int(min([self.core.time_limit, *(layer._max_episode_steps for layer in self.time_limits)]))

    @property
    def inner_time_limit(self) -> int:
        """The same, for the layers beneath the reward wrapper."""
        return Chain(self.beneath).time_limit

    @cached_property
    def traced_wrapper(self) -> TracedWrapper | None:
        """The reward wrapper's functions. None if there is none, or if a kernel cannot take its place."""
        if self.wrapper is None:
            return None
        model = self.core.batch.model
        is_monitored = any(isinstance(layer, Monitor) for layer in self.beneath)
        if model.vector_valued or (is_monitored and isinstance(self.wrapper, wrappers.SatisfactionReward)):
            return None  # the layers beneath it would see other rewards or other ends than those above
        try:
            constants_of(self.wrapper.functions)
            return TracedWrapper(self.wrapper, model.n_observations)
        except Exception:  # the user's own function may fail on symbols in any way
            return None


def chains(env: VecEnv) -> list[Chain]:
    """List the layers around each env of a vector env.

    Args:
        env: The vector env, with its wrappers.

    Returns:
        A chain for each env of a `DummyVecEnv`, and otherwise one chain, which ends at the bare vector env.
    """
    outer = layers(env)
    bare = env.unwrapped
    if isinstance(bare, DummyVecEnv):
        return [Chain(outer + layers(single)) for single in bare.envs]
    return [Chain(outer)]


def unknown_wrapper(env: VecEnv) -> str | None:
    """Find a layer around one of this package's envs that the compiled backend does not know.

    Args:
        env: The vector env, with its wrappers.

    Returns:
        The name of its class. None if there is none, or if the env is not one of this package's.
    """
    if env_model(env.unwrapped) is None:
        return None
    for chain in chains(env):
        for layer in chain.layers:
            if not (_is_mirrored(layer) or type(layer) in _STEPPED):
                return type(layer).__name__
    return None


def compiled_chains(env: VecEnv, key: str | None) -> list[Chain] | None:
    """Find out whether a kernel can take an env's steps.

    Args:
        env: The vector env, with its wrappers.
        key: The entry of `info` with the rewards to learn from. None means the env's reward.

    Returns:
        Its `chains`, if all envs share one traced model that gives those rewards, under wrappers that `Lanes`
        reproduces. Otherwise None.
    """
    found = chains(env)
    # The kernel normalises last, so a wrapper around a `VecNormalize` would be shown the wrong rewards.
    normaliser = env if type(env) is VecNormalize else None
    others = [layer for chain in found for layer in chain.layers if layer not in (normaliser, chain.wrapper)]
    if not all(_is_mirrored(layer) and not _needs_python(layer) for layer in others):
        return None
    if not all(isinstance(chain.layers[-1], PlantEnv | PlantVecEnv) for chain in found):
        return None
    if not all(chain.wrapper is None or chain.traced_wrapper for chain in found) or len(set(map(_kind, found))) > 1:
        return None
    first = found[0]
    results = first.core.batch.model.advance.layout
    if first.traced_wrapper is not None:
        results = {**results, **first.traced_wrapper.transition.layout}
    if key is None and isinstance(results["reward"], slice):
        return None
    logged = [layer.key for layer in first.layers if isinstance(layer, EpisodeLog)]
    return found if all((name or "reward") in results for name in (key, *logged)) else None


def _kind(chain: Chain) -> tuple[object, ...]:
    """All that must be the same for two envs to share a kernel."""
    wrapper = chain.traced_wrapper and (chain.traced_wrapper.digest, chain.inner_time_limit, len(chain.beneath))
    return chain.core.batch.model.digest, chain.time_limit, len(chain.layers), wrapper


def _is_time_limit(layer: EnvLayer) -> bool:
    """Gymnasium's own, or the zoo's."""
    return isinstance(layer, TimeLimit) and type(layer).__name__ in ("TimeLimit", "PatchedTimeLimit")


def _is_mirrored(layer: EnvLayer) -> bool:
    if isinstance(layer, PlantEnv):
        return type(layer).step is PlantEnv.step and type(layer).reset is PlantEnv.reset
    return type(layer) in (*_MIRRORED, DummyVecEnv, PlantVecEnv) or _is_time_limit(layer)


def _needs_python(layer: EnvLayer) -> bool:
    """Whether its settings ask for a window, or for entries of `info` in its log."""
    if isinstance(layer, Monitor | VecMonitor) and (layer.info_keywords or vars(layer).get("reset_keywords")):
        return True
    return getattr(layer, "render_mode", None) == "human"
