"""What a model records about how it was made. All of it is plain data."""

import json
import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.tasks import Task
from sb3_ext.snapshot import structure
from sb3_ext.vec_env import PlantVecEnv
from sb3_ext.vector_rewards import layers

_PACKAGES = ("gym-lyapunov", "stable-baselines3", "gymnasium", "torch", "numpy", "casadi", "numba")
_WIRED_METHODS = ("step", "reset", "_observe")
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


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def env_model(env: VecEnv) -> EnvModel | None:
    """The traced model under one of our envs."""
    return env.get_attr("model", 0)[0] if env.has_attr("objective_names") and env.has_attr("batch") else None


def altering_layers(env: VecEnv) -> list[str]:
    """The names of the layers of `env` that may change observations or actions, so that no controller could match."""
    *outer, bare = layers(env)
    if isinstance(bare, DummyVecEnv):
        *inner, core = layers(bare.envs[0])
        kinds = [type(layer) for layer in (*outer, *inner)]
        own_methods = all(getattr(type(core), name, None) is getattr(PlantEnv, name) for name in _WIRED_METHODS)
        names = [] if own_methods or not isinstance(core, PlantEnv) else [type(core).__name__]
    else:  # the envs are ours, or in other processes, from where only names reach us
        kinds = [type(layer) for layer in outer]
        names = altering_names(structure(bare)[1:], ends_with_the_env=bare.has_attr("layer_names"))
    known = [kind for kind in kinds if kind.__module__.partition(".")[0] in _TRUSTED and kind.__name__ in _HARMLESS]
    return [kind.__name__ for kind in kinds if kind not in known] + names


def altering_names(names: list[str], ends_with_the_env: bool) -> list[str]:
    """The same where only the names of the layers are known, outermost first."""
    return [name for name in (names[:-1] if ends_with_the_env else names) if name not in _HARMLESS]


def _plain(value: Any) -> Any:
    if isinstance(value, Task):
        return value.name
    if isinstance(value, Controller):
        return f"{value.kind} {value.digest[:12]}"
    return (
        value.tolist()
        if isinstance(value, np.ndarray | np.generic)
        else getattr(value, "__name__", None) or str(value).split(" at 0x")[0]
    )


def describe(env: VecEnv) -> dict[str, Any]:
    """The env's id and keywords. For our envs also digests of its physics and reward, and how a policy is wired."""
    bare = env.unwrapped
    spec = (
        bare.spec if isinstance(bare, PlantVecEnv) else bare.get_attr("spec", 0)[0] if bare.has_attr("spec") else None
    )
    record: dict[str, Any] = {"id": None, "kwargs": {}}
    if spec is not None:
        keywords = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
        record = {"id": spec.id, "kwargs": keywords, "max_episode_steps": spec.max_episode_steps}
    if (model := env_model(bare)) is not None:
        record |= {"plant": model.plant.digest, "model": model.digest, "wiring": model.wiring}
    described: dict[str, Any] = json.loads(json.dumps(record, default=_plain, skipkeys=True))
    return described


def difference(saved: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How the env that a model was trained on differs from this one, if it does."""
    keys = ("plant", "model") if "plant" in saved and "plant" in now else ("id", "kwargs")
    if all(saved.get(key) == now.get(key) for key in keys):
        return None
    if (saved["id"], saved["kwargs"]) == (now["id"], now["kwargs"]):
        return f"the physics or the reward of {saved['id']} has changed since the model was trained"
    return f"the model was trained on {saved['id']} {saved['kwargs']}, but this env is {now['id']} {now['kwargs']}"


def normaliser_record(env: VecNormalize) -> dict[str, Any]:
    """The statistics of a VecNormalize: (mean, var, count) of the returns and of each observation key."""
    observed = env.obs_rms if env.norm_obs else {}
    named = {**(observed if isinstance(observed, dict) else {"": observed}), "/return": env.ret_rms}
    statistics = {
        key: [np.asarray(rms.mean).tolist(), np.asarray(rms.var).tolist(), rms.count] for key, rms in named.items()
    }
    return {"statistics": statistics, "clip": env.clip_obs, "epsilon": env.epsilon}


def install_normaliser(env: VecNormalize, record: dict[str, Any]) -> None:
    """Give a VecNormalize the recorded statistics and limits."""
    env.clip_obs, env.epsilon = record["clip"], record["epsilon"]
    for key, (mean, var, count) in record["statistics"].items():
        if key == "/return" or env.norm_obs:
            rms = (
                env.ret_rms if key == "/return" else env.obs_rms[key] if isinstance(env.obs_rms, dict) else env.obs_rms
            )
            rms.mean, rms.var, rms.count = np.array(mean), np.array(var), count
