"""Scoring a model's file on a task's env, as it was trained."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from gym_lyapunov.benchmark import PolicyScore, score_policy
from gym_lyapunov.controllers import ActionMap, Features
from gym_lyapunov.envs.batch import frame_size_of, wiring_of
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.suite import JOB_IDS
from gym_lyapunov.errors import InputError
from gym_lyapunov.files import PathLike
from sb3_ext.checkpoints.normaliser import WHOLE_OBSERVATION, install_normaliser
from sb3_ext.convert.loading import load_model
from sb3_ext.convert.origin import zoo_env
from sb3_ext.convert.statistics import find_statistics
from sb3_ext.envs.vec_env import make_vec_env


def score_file(env_id: str, file: Path, normaliser: PathLike | bool | None = None) -> PolicyScore:
    """Score a stored model, with the env's keywords and the VecNormalize of its training.

    Args:
        env_id: One of the suite's ids.
        file: The model's zip file. It can run code, so trust it first.
        normaliser: The file of its VecNormalize, or False for none. By default it is looked for as `to_controller`
            does.

    Returns:
        The result of `score_policy`.

    Raises:
        InputError: If the file is no model, does not fit the env, or its policy reads the true state.
    """
    model = load_model(file)
    trained_on, keywords = zoo_env(file) or (env_id, _keywords_in_the_wiring(model.observation_space))
    if JOB_IDS.get(trained_on) != JOB_IDS[env_id]:
        raise InputError(f"the model was trained on {trained_on}, and not on {env_id}")
    if keywords.get("true_state"):
        _require_blind(model, make_vec_env(env_id, **keywords).get_attr("model")[0])
    statistics = find_statistics(model, None, normaliser, file)
    if statistics is not None and WHOLE_OBSERVATION in statistics["statistics"]:
        model._vec_normalize_env = VecNormalize(make_vec_env(env_id, **keywords), training=False)
        install_normaliser(model._vec_normalize_env, statistics)
    return score_policy(env_id, model, **keywords)


def _require_blind(model: BaseAlgorithm, env: EnvModel) -> None:
    """Refuse a policy whose action depends on the true state, which the classical controllers beside it do not have."""
    assert model.observation_space.shape
    frames = np.zeros((2, model.observation_space.shape[0] // env.n_observations, env.n_observations), np.float32)
    frames[1, :, env.features.size :] = np.linspace(0.1, 0.2, env.n_observations - env.features.size)
    without, with_it = model.predict(frames.reshape(2, -1), deterministic=True)[0]
    if not np.array_equal(without, with_it):
        raise InputError(
            "the policy reads the true state, which no sensor gives. Use score_policy with true_state=True."
        )


def _keywords_in_the_wiring(space: gym.Space[np.ndarray]) -> dict[str, object]:
    """The keywords of the env from which an observation space came."""
    if (wiring := wiring_of(space)) is None:
        raise InputError(
            "the file does not say on which env it was trained, as after VecFrameStack outside a zoo run or a study. "
            "Load it, and call score_policy with that env's keywords."
        )
    features = Features.model_validate(wiring["observer"])
    action_map = ActionMap.model_validate(wiring["drive"])
    keywords: dict[str, object] = {
        "hold": wiring["hold"],
        "bound": features.bound,
        "memory": features.filters is not None,
        "true_state": frame_size_of(space) > features.size,
        "centred": action_map.center is not None,
    }
    if features.scorecard is not None:
        keywords |= {"reward": "satisfaction", "progress": True}
    if action_map.mode == "correct":
        gate = action_map.gate is not None
        keywords |= {"base": action_map.parts[0], "gate": gate, "trained_range": action_map.trained_range}
    return keywords
