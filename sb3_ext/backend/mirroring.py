"""Which stacks of wrappers a kernel can stand in for."""

import gymnasium as gym
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, VecNormalize

from gym_lyapunov import wrappers
from gym_lyapunov.envs import PlantEnv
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
# These are stepped in Python, while the networks still run compiled.
_STEPPED = (
    VecNormalize,
    SubprocVecEnv,
    wrappers.LyapunovReward,
    wrappers.FuzzyReward,
    wrappers.LyapunovFuzzyReward,
    wrappers.SatisfactionReward,
)


class Chain:
    """The layers around one single env or one batched env.

    Args:
        members: The wrappers from the outside in, and last the env itself.
    """

    def __init__(self, members: list[EnvLayer]) -> None:
        self.layers = members
        self.time_limits = [layer for layer in members if _is_time_limit(layer) and isinstance(layer, TimeLimit)]

    @property
    def core(self) -> PlantEnv | PlantVecEnv:
        """The env beneath the wrappers, which must be one of this package's."""
        assert isinstance(self.layers[-1], PlantEnv | PlantVecEnv)
        return self.layers[-1]

    @property
    def time_limit(self) -> int:
        """The smallest limit on an episode's steps, among the env's own and its wrappers'."""
        return int(min([self.core.time_limit, *(layer._max_episode_steps for layer in self.time_limits)]))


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


def compilable(env: VecEnv, key: str | None) -> bool:
    """Tell whether a kernel can take an env's steps.

    Args:
        env: The vector env, with its wrappers.
        key: The entry of `info` with the rewards to learn from. None means the env's reward.

    Returns:
        Whether all envs share one traced model that gives those rewards, under wrappers that `Lanes` reproduces.
    """
    found = chains(env)
    # The kernel normalises last, so a wrapper around a `VecNormalize` would be shown the wrong rewards.
    inner = [layer for chain in found for layer in chain.layers if not (layer is env and type(env) is VecNormalize)]
    if not all(_is_mirrored(layer) and not _needs_python(layer) for layer in inner):
        return False
    if not all(isinstance(chain.layers[-1], PlantEnv | PlantVecEnv) for chain in found):
        return False
    kinds = {(chain.core.batch.model.digest, chain.time_limit, len(chain.layers)) for chain in found}
    if len(kinds) > 1:
        return False
    model = found[0].core.batch.model
    if key is None and model.vector_valued:
        return False
    logged = [layer.key for layer in found[0].layers if isinstance(layer, EpisodeLog)]
    return all((name or "reward") in model.advance.layout for name in (key, *logged))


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
