"""The state of running envs as plain data, for an exact resume."""

import collections
import enum
import random
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers.utils import RunningMeanStd as GymStatistics
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from gym_lyapunov import wrappers
from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.envs.batch import Batch
from sb3_ext.envs.vec_env import PlantVecEnv
from sb3_ext.envs.vector_rewards import EnvLayer, layers

_ATOMS = (bool, int, float, complex, str, bytes, type(None), np.generic, enum.Enum)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_RECORDS = (Batch, RunningMeanStd, GymStatistics, StackedObservations)
_NOT_STATE = {"env", "venv", "render_mode", "metadata", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"}
# For these classes only the listed attributes are state. For any other, all are but those in `_NOT_STATE`.
_STATE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Monitor: ("rewards", "needs_reset", "total_steps"),
    VecMonitor: ("episode_returns", "episode_lengths", "episode_count"),
    PlantEnv: ("batch", "running"),
    PlantVecEnv: ("batch",),
    Batch: ("memory", "obs", "elapsed", "streams"),
    wrappers.PaperReward: ("_last_state",),
    wrappers.SatisfactionReward: ("_steps", "_tally", "_levels"),
}


class OpaqueError(Exception):
    """An env holds state that is not plain data, such as a physics engine."""


def _is_plain_data(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if isinstance(value, Mapping):
        return all(map(_is_plain_data, [*value, *value.values()]))
    if isinstance(value, Collection) and type(value) in (list, tuple, set, frozenset, collections.deque):
        return all(map(_is_plain_data, value))
    return isinstance(value, _ATOMS + _GENERATORS)


def _fields(holder: object) -> dict[str, Any]:
    """The state of one object: ("value", plain data) or ("record", its own fields) for each attribute."""
    only = next((names for kind, names in _STATE_ATTRIBUTES.items() if isinstance(holder, kind)), None)
    state: dict[str, Any] = {}
    for name in only or vars(holder).keys() - _NOT_STATE:
        value = getattr(holder, name)
        if _is_plain_data(value):
            state[name] = "value", value
        elif isinstance(value, _RECORDS):
            state[name] = "record", _fields(value)
        elif isinstance(value, dict) and all(isinstance(item, _RECORDS) for item in value.values()):
            state[name] = "records", {key: _fields(item) for key, item in value.items()}
        elif not (callable(value) or isinstance(value, gym.Space | EnvSpec) or name.endswith("attributes")):
            raise OpaqueError(f"{type(holder).__name__}.{name} is a {type(value).__name__}, not plain data")
    return state


def _fill(holder: object, state: Mapping[str, Any]) -> None:
    for name, (kind, value) in state.items():
        if isinstance(holder, Batch):
            getattr(holder, name)[...] = value
        elif kind == "value":
            vars(holder)[name] = value
        elif kind == "record":
            _fill(getattr(holder, name), value)
        else:
            for key, fields in value.items():
                _fill(getattr(holder, name)[key], fields)


class Resumable(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A wrapper that lets a checkpoint save and restore an env in another process.

    Put it outermost in each env of a `SubprocVecEnv`. A `DummyVecEnv` does not need it.

    Args:
        env: The env, with all its other wrappers.

    Example:
        >>> import gymnasium as gym
        >>> from sb3_ext import Resumable
        >>> def make_env():  # for SubprocVecEnv([make_env] * 4)
        ...     return Resumable(gym.make("Pendulum-v1"))
        >>> make_env().layer_names()
        ['TimeLimit', 'PendulumEnv']
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def capture_layers(self) -> list[dict[str, Any]] | OpaqueError:
        """Give the state of each layer that has one, outermost first, or the error if one is not plain data."""
        try:
            return [_fields(layer) for layer in _stateful(self)]
        except OpaqueError as error:  # raising would end the worker
            return error

    def restore_layers(self, states: list[dict[str, Any]]) -> None:
        """Put a captured state into each layer.

        Args:
            states: From `capture_layers` of an env with the same layers.
        """
        for layer, state in zip(_stateful(self), states, strict=True):
            _fill(layer, state)

    def layer_names(self) -> list[str]:
        """Give the class names of the layers that have a state, outermost first."""
        return [type(layer).__name__.removeprefix("Patched") for layer in _stateful(self)]  # the zoo's TimeLimit


def _stateful(env: EnvLayer) -> list[EnvLayer]:
    idle = (Resumable, gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing)
    return [layer for layer in layers(env) if not isinstance(layer, idle)]


def _call(env: VecEnv, method: str, lane: int, *arguments: Any) -> Any:
    if isinstance(env, DummyVecEnv):
        return getattr(Resumable, method)(env.envs[lane], *arguments)
    return env.env_method(method, *arguments, indices=lane)[0]


def structure(env: VecEnv) -> list[str]:
    """Describe the layers of a vector env. A captured state fits only an env with the same structure.

    Args:
        env: The vector env, with its wrappers.

    Returns:
        The number of envs as text, the names of the vector env's wrappers, and those of the first env's layers.
    """
    outer = layers(env)[:-1]
    bare = env.unwrapped
    if isinstance(bare, DummyVecEnv) or bare.has_attr("layer_names"):
        inner = _call(bare, "layer_names", 0)
    else:  # in other processes, only the spec lists them
        spec = bare.get_attr("spec", 0)[0] if bare.has_attr("spec") else None
        inner = [wrapper.name for wrapper in spec.additional_wrappers] if spec else []
    return [f"{env.num_envs} envs", *(type(layer).__name__ for layer in outer), *inner]


def capture(env: VecEnv) -> dict[str, Any]:
    """Capture the state of every wrapper and env.

    Args:
        env: The vector env, with its wrappers.

    Returns:
        The state as plain data. It shares arrays with the envs, so serialise it before they move on.

    Raises:
        OpaqueError: If some state is not plain data, or is out of reach in another process.
    """
    outer = layers(env)[:-1]
    bare = env.unwrapped
    if isinstance(bare, PlantVecEnv):
        return {"outer": [_fields(layer) for layer in (*outer, bare)], "lanes": []}
    if not isinstance(bare, DummyVecEnv) and not bare.has_attr("capture_layers"):
        raise OpaqueError(f"the envs of a {type(bare).__name__} are out of reach unless wrapped in sb3_ext.Resumable")
    lanes = [_call(bare, "capture_layers", lane) for lane in range(env.num_envs)]
    for lane in lanes:
        if isinstance(lane, OpaqueError):
            raise lane
    return {"outer": [_fields(layer) for layer in outer], "lanes": lanes}


def restore(env: VecEnv, state: Mapping[str, Any]) -> None:
    """Put a captured state into an env.

    Args:
        env: A vector env of the same structure, which has been reset.
        state: From `capture`.
    """
    for layer, fields in zip(layers(env), state["outer"], strict=False):
        _fill(layer, fields)
    for lane, fields in enumerate(state["lanes"]):
        _call(env.unwrapped, "restore_layers", lane, fields)
