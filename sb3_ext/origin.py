"""Finding out how a model's policy was wired to its plant."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.controllers import Observer, frame
from gym_lyapunov.envs import make_env
from gym_lyapunov.envs.core import SCALED_BOUND
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from sb3_ext import provenance
from sb3_ext.evaluation import as_vec_env
from sb3_ext.vector_rewards import layers

_HARMLESS = {
    *("Monitor", "VecMonitor", "EpisodeLog", "MinReturn", "Resumable", "VecNormalize", "VecCheckNan", "ClipAction"),
    *("TimeLimit", "PatchedTimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordVideo"),
    *("LyapunovReward", "FuzzyReward", "LyapunovFuzzyReward", "TransformReward", "NormalizeReward", "ClipReward"),
    *("RecordEpisodeStatistics", "LinearReward", "MORecordEpisodeStatistics"),
}


def _require_plain(names: list[str]) -> None:
    """A wrapper that may change observations or actions would make the controller differ from the policy."""
    for name in names:
        if name not in _HARMLESS and not name.endswith("Env"):
            raise InputError(
                f"the policy was trained under {name}, which may change observations or actions and cannot be built "
                "into a controller. If it changes neither, pass the bare env: to_controller(model, env)."
            )


def find_wiring(model: Any, env: Any, file: Path | None) -> dict[str, Any]:
    """The fields of a `Network` that say how it meets the plant.

    An env that is passed decides. Otherwise what the model knows comes first, and a task or plant last.
    """
    if isinstance(env, str) and env not in BUILT_IN and not Path(env).is_file():
        require_known("env id or spec", [env], [*gym.registry, *BUILT_IN])
        env = gym.make(env)
    if isinstance(env, VecEnv | gym.Env):
        return _of_env(env)
    own, recorded = model.get_env(), getattr(model, "provenance", None)
    if own is not None and provenance.env_model(own.unwrapped) is not None:
        return _of_env(own)
    if recorded and "wiring" in recorded["env"]:
        _require_plain(recorded["structure"][1:])
        return dict(recorded["env"]["wiring"])
    if file is not None and (trained_on := _zoo_env(file)) is not None:
        return _of_env(trained_on)
    if env is None:
        raise _unknown()
    return _raw(model, env, None) if isinstance(env, Plant) else _of_task(model, load_task(env))


def _unknown() -> InputError:
    return InputError(
        "the model does not say which plant it controls, or how. Give the id of the env that it was trained on "
        "(--env) or its spec; from Python also the env itself, or a Plant whose raw state it observed."
    )


def _of_env(env: Any) -> dict[str, Any]:
    vec_env = as_vec_env(env)
    if (traced := provenance.env_model(vec_env.unwrapped)) is None:
        raise _unknown()
    inner = [layer for single in getattr(vec_env.unwrapped, "envs", [])[:1] for layer in layers(single)]
    _require_plain([type(layer).__name__ for layer in layers(vec_env) + inner])
    return dict(traced.wiring)


def _of_task(model: Any, task: Task) -> dict[str, Any]:
    env = make_env(task)
    return _of_env(env) if env.observation_space == model.observation_space else _raw(model, task.plant, task.rest)


def _raw(model: Any, plant: Plant, rest: Any) -> dict[str, Any]:
    space = model.observation_space
    if space.shape != (plant.n_states,) or (space.high == np.float32(SCALED_BOUND)).all():
        raise _unknown()
    return {**frame(plant, rest), "observer": Observer.raw(plant.n_states)}


def _zoo_env(file: Path) -> gym.Env[Any, Any] | None:
    """The env of an rl-zoo run, if the model lies in one and the env is ours. Like the model, its files can run code."""
    for config in file.parent.glob("*/config.yml"):
        settings, flags = (yaml.unsafe_load(config.with_name(name).read_text()) for name in ("config.yml", "args.yml"))
        if flags["env"] in gym.registry and str(gym.spec(flags["env"]).entry_point).startswith("gym_lyapunov."):
            entries = [
                entry for key in ("env_wrapper", "vec_env_wrapper") for entry in np.ravel(settings.get(key) or [])
            ]
            names = [str(next(iter(entry)) if isinstance(entry, dict) else entry) for entry in entries]
            _require_plain(
                [name.rpartition(".")[2] for name in names] + ["VecFrameStack"] * bool(settings.get("frame_stack"))
            )
            return gym.make(flags["env"], **(flags["env_kwargs"] or settings.get("env_kwargs") or {}))
    return None
