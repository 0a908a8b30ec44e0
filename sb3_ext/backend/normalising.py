"""The state of a `VecNormalize` as the plain arrays that a kernel updates, and back again."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.compiled.normaliser import Moments, RunningNormaliser


def no_normaliser(n_envs: int) -> RunningNormaliser:
    """Make a normaliser that changes nothing.

    Args:
        n_envs: The number of envs.

    Returns:
        The arrays for a kernel.
    """
    idle = _moments(RunningMeanStd(), epsilon=0.0, clip=0.0, applies=False, learns=False)
    return RunningNormaliser(idle, idle, np.zeros((n_envs, 1)), 0.0, 0.0)


def gather(env: VecNormalize) -> RunningNormaliser:
    """Copy a wrapper's present state and settings, which a callback may have changed.

    Args:
        env: The wrapper, around an env with a flat observation.

    Returns:
        The arrays for a kernel.
    """
    epsilon = float(env.epsilon)
    observations = env.obs_rms if env.norm_obs else RunningMeanStd()
    assert isinstance(observations, RunningMeanStd)
    return RunningNormaliser(
        observations=_moments(observations, epsilon, env.clip_obs, env.norm_obs, env.training and env.norm_obs),
        rewards=_moments(env.ret_rms, epsilon, env.clip_reward, env.norm_reward, env.training),
        returns=np.array(env.returns, dtype=np.float64).reshape(-1, 1),
        gamma=float(env.gamma),
        epsilon=epsilon,
    )


def write_back(normaliser: RunningNormaliser, env: VecNormalize, observations: np.ndarray, rewards: np.ndarray) -> None:
    """Bring a wrapper to where its own steps would have left it.

    Args:
        normaliser: What the kernel has updated.
        env: The wrapper that it was gathered from.
        observations: The envs' last observations, before normalising.
        rewards: Their last rewards, likewise.
    """
    for moments, name in ((normaliser.observations, "obs_rms"), (normaliser.rewards, "ret_rms")):
        if moments.learns:
            running = getattr(env, name)
            running.mean = moments.mean.reshape(running.mean.shape)
            running.var = moments.variance.reshape(running.var.shape)
            running.count = float(moments.samples[0])
    env.returns = normaliser.returns[:, 0]
    env.old_obs = observations.copy()
    env.old_reward = rewards.astype(np.float32)


def _moments(running: RunningMeanStd, epsilon: float, clip: float, applies: bool, learns: bool) -> Moments:
    variance = np.array(running.var, dtype=np.float64).reshape(-1)
    return Moments(
        mean=np.array(running.mean, dtype=np.float64).reshape(-1),
        variance=variance,
        samples=np.array([running.count], dtype=np.float64),
        scale=1 / np.sqrt(variance + epsilon),
        batch=np.zeros((2, len(variance))),
        clip=float(clip),
        applies=bool(applies),
        learns=bool(learns),
    )
