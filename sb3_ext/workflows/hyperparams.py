"""Reading and checking hyperparameters in rl-zoo's vocabulary. The zoo launcher, studies and designs share this."""

import importlib
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from gym_lyapunov.errors import InputError, located, require_known
from sb3_ext.algorithms.apg import MaxMinAPG
from sb3_ext.algorithms.aplr import APLRPPO
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.checkpoints.durable import keywords_of
from sb3_ext.settings import Value, typed

CONFIGS = Path(str(files("zoo_configs")))
ALGORITHMS: dict[str, Any] = {
    "aplr_ppo": APLRPPO,
    "maxmin_ppo": MaxMinPPO,
    "maxmin_apg": MaxMinAPG,
    "maxmin_fuzzy": MaxMinFuzzyAC,
}
# The settings that may be given as a schedule, such as lin_1e-3.
SCHEDULED = ("learning_rate", "value_learning_rate", "clip_range", "clip_range_vf", "delta_std")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_COUNTS = ("n_timesteps", "n_envs", "n_steps", "batch_size", "n_epochs", "buffer_size", "learning_starts")
_SET_BY_THE_RUN = ("env", "seed", "tensorboard_log", "verbose", "device", "_init_setup_model")


def numeric(value: Any) -> Any:
    """Turn text such as 1e-4, which YAML 1.1 leaves a string, into numbers.

    Args:
        value: A value from a YAML file. Mappings and lists are converted at any depth.

    Returns:
        A copy, in which whole numbers under keys such as `n_timesteps` are also integers.
    """
    if isinstance(value, Mapping):
        items = {key: numeric(item) for key, item in value.items()}
        return {
            key: int(item) if key in _COUNTS and isinstance(item, float) and item.is_integer() else item
            for key, item in items.items()
        }
    if isinstance(value, list):
        return list(map(numeric, value))
    return float(value) if isinstance(value, str) and re.fullmatch(_NUMBER, value) else value


def check_keys(settings: Iterable[str], algorithm: type, others: Iterable[str] = ()) -> None:
    """Refuse a key that neither the algorithm nor the runner knows.

    Args:
        settings: The keys.
        algorithm: The algorithm's class. Keywords that the runner sets itself, such as `seed`, are refused too.
        others: The runner's own keys.

    Raises:
        InputError: If a key is unknown.
    """
    own = [name for name in keywords_of(algorithm) if name not in _SET_BY_THE_RUN]
    require_known("setting", settings, [*own, *others])


def checked(settings: Mapping[str, object], algorithm: type) -> dict[str, object]:
    """Check each value against the type that the algorithm, its policy or VecNormalize expects.

    Args:
        settings: The hyperparameters.
        algorithm: The algorithm's class.

    Returns:
        A copy, with words such as yes and no as booleans.

    Raises:
        InputError: If a value has the wrong type.
    """
    own = {key: value for key, value in settings.items() if key in keywords_of(algorithm) and key not in SCHEDULED}
    result = {**settings, **typed(own, algorithm)}
    if isinstance(normalize := result.get("normalize"), str) and normalize.isalpha():  # other text is the zoo's code
        result |= typed({"normalize": normalize}, lambda normalize=False: None)
    policies = getattr(algorithm, "policy_aliases", {})
    targets = {"normalize": VecNormalize, "policy_kwargs": policies.get("MlpPolicy", dict)}
    for key, target in targets.items():
        if isinstance(keywords := result.get(key), Mapping):
            with located(key):
                result[key] = typed(keywords, target)
    return result


def env_keywords(env_id: str, keywords: Mapping[str, Value]) -> dict[str, Value | bool]:
    """Check the keywords for `gym.make` against the types that the env expects.

    Args:
        env_id: An id, or `module:Id`, whose module is then imported.
        keywords: The env's keywords.

    Returns:
        A copy, with words such as yes and no as booleans.

    Raises:
        InputError: If a value has the wrong type.
    """
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    creator = gym.registry[name].entry_point if name in gym.registry else None
    with located("env_kwargs"):
        return typed(keywords, load_env_creator(creator) if isinstance(creator, str) else creator or dict)


def _schedule(key: str, text: str) -> Any:
    match = re.fullmatch(rf"(lin|linear|const|constant)_({_NUMBER})", text)
    if match is None:
        raise InputError(f"{key}: write a number, or lin_0.001 for a linear fall to zero, not {text!r}")
    return LinearSchedule(float(match[2]), 0.0, 1.0) if match[1].startswith("lin") else float(match[2])


def _activation(key: str, name: str) -> Any:
    name = name.rpartition(".")[2]
    require_known(key, [name], nn.modules.activation.__all__)
    return getattr(nn, name)


def resolved(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the schedules, and the activations named in a `policy_kwargs` mapping, from text into objects.

    Args:
        settings: The hyperparameters.

    Returns:
        A copy that the algorithm's constructor takes.

    Raises:
        InputError: If a schedule is malformed, or an activation is unknown.
    """
    result = {
        key: _schedule(key, value) if key in SCHEDULED and isinstance(value, str) else value
        for key, value in settings.items()
    }
    if isinstance(policy := result.get("policy_kwargs"), Mapping):
        named = {
            key: _activation(key, value)
            for key, value in policy.items()
            if key.endswith("activation_fn") and isinstance(value, str)
        }
        result["policy_kwargs"] = {**policy, **named}
    return result
