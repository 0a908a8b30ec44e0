"""What a model records about how it was made. All of it is plain data."""

import json
from typing import NotRequired, TypedDict

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.stored_wiring import Wiring
from gym_lyapunov.tasks import Task
from sb3_ext.checkpoints.snapshot import structure
from sb3_ext.envs.vector_rewards import layers

_WIRED_METHODS = ("step", "reset")  # a subclass that overrides one may change observations or actions
# Wrappers of these names, from these packages, leave a policy's meaning as it is. VecNormalize is handled separately.
_TRUSTED = ("gymnasium", "stable_baselines3", "rl_zoo3", "mo_gymnasium", "gym_lyapunov", "sb3_ext")
_HARMLESS = {
    "Monitor",
    "VecMonitor",
    "EpisodeLog",
    "MinReturn",
    "Resumable",
    "VecNormalize",
    "VecCheckNan",
    "ClipAction",
    "TimeLimit",
    "PatchedTimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordVideo",
    "LyapunovReward",
    "FuzzyReward",
    "LyapunovFuzzyReward",
    "TransformReward",
    "NormalizeReward",
    "ClipReward",
    "RecordEpisodeStatistics",
    "LinearReward",
    "MORecordEpisodeStatistics",
}


class EnvRecord(TypedDict):
    """The env on which a model was trained. Only this package's envs have the last three entries.

    Attributes:
        id: Its Gymnasium id, or None if it has no spec.
        kwargs: The keywords with which it was made, without `render_mode`.
        max_episode_steps: The time limit in its spec.
        plant: The digest of its plant.
        model: The digest of its traced model, which includes the reward.
        wiring: How observations and actions map to the plant's signals.
    """

    id: str | None
    kwargs: dict[str, object]
    max_episode_steps: NotRequired[int | None]
    plant: NotRequired[str]
    model: NotRequired[str]
    wiring: NotRequired[Wiring]


class Provenance(TypedDict):
    """How a model was made.

    Attributes:
        algorithm: The name of its class.
        seed: Its seed, if it had one.
        versions: The versions of the packages, by name.
        env: The env of training.
        structure: The number of envs, and then the names of the layers from the outside in.
        altered_by: The layers that may change observations or actions. Older models lack it.
    """

    algorithm: str
    seed: int | None
    versions: dict[str, str]
    env: EnvRecord
    structure: list[str]
    altered_by: NotRequired[list[str]]


def env_model(env: VecEnv) -> EnvModel | None:
    """Find the traced model of one of this package's envs.

    Args:
        env: A vector env.

    Returns:
        The model of its first env, or None for any other kind of env.
    """
    return env.get_attr("model", 0)[0] if env.has_attr("objective_names") and env.has_attr("batch") else None


def altering_layers(env: VecEnv) -> list[str]:
    """Find the layers that may change observations or actions, so that no controller could match the policy.

    Args:
        env: The vector env, with its wrappers.

    Returns:
        The names of their classes, outermost first.
    """
    outer = layers(env)[:-1]
    bare = env.unwrapped
    if isinstance(bare, DummyVecEnv):
        *inner, core = layers(bare.envs[0])
        kinds = [type(layer) for layer in (*outer, *inner)]
        own_methods = all(getattr(type(core), name, None) is getattr(PlantEnv, name) for name in _WIRED_METHODS)
        names = [] if own_methods or not isinstance(core, PlantEnv) else [type(core).__name__]
    else:  # the envs are ours, or in other processes, from where only names reach us
        kinds = [type(layer) for layer in outer]
        names = altering_names(structure(bare)[1:], ends_with_the_env=bare.has_attr("layer_names"))
    return [kind.__name__ for kind in kinds if not _is_harmless(kind)] + names


def _is_harmless(kind: type) -> bool:
    if issubclass(kind, gym.RewardWrapper) and (kind.step, kind.reset) == (gym.RewardWrapper.step, gym.Wrapper.reset):
        return True
    return kind.__module__.partition(".")[0] in _TRUSTED and kind.__name__ in _HARMLESS


def altering_names(names: list[str], ends_with_the_env: bool) -> list[str]:
    """Find the layers that may change observations or actions, where only their names are known.

    Args:
        names: The names of the layers' classes, outermost first.
        ends_with_the_env: Whether the last name is that of the env itself, which is then left out.

    Returns:
        The names that are not known to be harmless.
    """
    return [name for name in (names[:-1] if ends_with_the_env else names) if name not in _HARMLESS]


def _as_json(value: object) -> object:
    if isinstance(value, Task):
        return value.name
    if isinstance(value, Controller):
        return f"{value.kind} {value.digest[:12]}"
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", None) or str(value).split(" at 0x")[0]


def describe(env: VecEnv) -> EnvRecord:
    """Record an env as plain data.

    Args:
        env: The vector env.

    Returns:
        Its id and keywords. For this package's envs, also the digests of its physics and reward, and its wiring.
    """
    bare = env.unwrapped
    spec = bare.get_attr("spec", 0)[0] if bare.has_attr("spec") else None
    record: dict[str, object] = {"id": None, "kwargs": {}}
    if spec is not None:
        keywords = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
        record = {"id": spec.id, "kwargs": keywords, "max_episode_steps": spec.max_episode_steps}
    if (model := env_model(bare)) is not None:
        record |= {"plant": model.plant.digest, "model": model.digest, "wiring": model.wiring}
    described: EnvRecord = json.loads(json.dumps(record, default=_as_json, skipkeys=True))
    return described


def difference(saved: EnvRecord, now: EnvRecord) -> str | None:
    """Compare the env of training with another.

    Args:
        saved: The record of the env on which the model was trained.
        now: That of the env that it has now.

    Returns:
        A message that says how they differ, or None if they do not.
    """
    keys = ("plant", "model") if "plant" in saved and "plant" in now else ("id", "kwargs")
    if all(saved.get(key) == now.get(key) for key in keys):
        return None
    if (saved["id"], saved["kwargs"]) == (now["id"], now["kwargs"]):
        return f"the physics or the reward of {saved['id']} has changed since the model was trained"
    return f"the model was trained on {saved['id']} {saved['kwargs']}, but this env is {now['id']} {now['kwargs']}"
