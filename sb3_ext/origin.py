"""Finding out how a model's policy was wired to its plant."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.controllers import Observer, frame
from gym_lyapunov.envs import is_ours, make_env
from gym_lyapunov.envs.core import SCALED_BOUND
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from sb3_ext import provenance
from sb3_ext.evaluation import as_vec_env
from sb3_ext.snapshot import structure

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
    _require_plain(structure(vec_env)[1:])
    return dict(traced.wiring)


def _of_task(model: Any, task: Task) -> dict[str, Any]:
    for env in (make_env(task, progress=progress) for progress in (True, False)):
        if env.observation_space == model.observation_space:
            return _of_env(env)
    return _raw(model, task.plant, task.rest)


def _raw(model: Any, plant: Plant, rest: Any) -> dict[str, Any]:
    space = model.observation_space
    if space.shape != (plant.n_states,) or (space.high == np.float32(SCALED_BOUND)).all():
        raise _unknown()
    return {**frame(plant, rest), "observer": Observer.raw(plant.n_states)}


def zoo_settings_folder(file: Path) -> Path | None:
    """If a model lies in an rl-zoo run, such as Env-v0_3/, that run's folder Env-v0/ of settings."""
    run = file.resolve().parent
    for folder in (arguments.parent for arguments in run.glob("*/args.yml")):
        if (folder / "config.yml").is_file() and run.name.startswith(f"{folder.name}_"):
            return folder
    return None


def _zoo_env(file: Path) -> gym.Env[Any, Any] | None:
    """The env of the model's rl-zoo run, if it is one of ours. Like the model, the run's files can run code."""
    if (folder := zoo_settings_folder(file)) is None:
        return None
    settings, flags = (yaml.unsafe_load((folder / name).read_text()) for name in ("config.yml", "args.yml"))
    if not is_ours(flags["env"]):
        return None
    entries = np.hstack([settings.get(key) or [] for key in ("env_wrapper", "vec_env_wrapper")])
    names = [str(next(iter(entry)) if isinstance(entry, dict) else entry).rpartition(".")[2] for entry in entries]
    _require_plain(names + ["VecFrameStack"] * bool(settings.get("frame_stack")))
    return gym.make(flags["env"], **(flags["env_kwargs"] or settings.get("env_kwargs") or {}))
