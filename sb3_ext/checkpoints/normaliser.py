"""A VecNormalize's statistics as plain data, which a model keeps."""

from typing import TypedDict

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

# Keys of the statistics. Any other is a key of a dict observation.
RETURNS = "/return"  # the discounted returns, by which rewards are scaled
WHOLE_OBSERVATION = ""  # an observation that is one array


class NormaliserRecord(TypedDict):
    """The state of a VecNormalize as plain data.

    Attributes:
        statistics: [mean, variance, count] under `RETURNS`, and under `WHOLE_OBSERVATION` or each key of a dict
            observation if observations are normalised.
        clip: The largest magnitude of a normalised observation.
        epsilon: It is added to the variance.
    """

    statistics: dict[str, list[list[float] | float]]
    clip: float
    epsilon: float


def normaliser_record(env: VecNormalize) -> NormaliserRecord:
    """Copy the statistics out of a VecNormalize.

    Args:
        env: The VecNormalize.

    Returns:
        Its statistics, clip and epsilon.
    """
    statistics = {
        key: [np.asarray(running.mean).tolist(), np.asarray(running.var).tolist(), running.count]
        for key, running in _statistics(env).items()
    }
    return {"statistics": statistics, "clip": env.clip_obs, "epsilon": env.epsilon}


def install_normaliser(env: VecNormalize, record: NormaliserRecord) -> None:
    """Give a VecNormalize the recorded statistics, clip and epsilon.

    Args:
        env: The VecNormalize, which is changed in place.
        record: From `normaliser_record`. Statistics that it lacks are left as they are.
    """
    env.clip_obs = record["clip"]
    env.epsilon = record["epsilon"]
    for key, running in _statistics(env).items():
        if key in record["statistics"]:
            mean, variance, count = map(np.array, record["statistics"][key])
            running.mean = mean
            running.var = variance
            running.count = float(count)


def _statistics(env: VecNormalize) -> dict[str, RunningMeanStd]:
    if not env.norm_obs:
        return {RETURNS: env.ret_rms}
    observed = env.obs_rms if isinstance(env.obs_rms, dict) else {WHOLE_OBSERVATION: env.obs_rms}
    return {**observed, RETURNS: env.ret_rms}
