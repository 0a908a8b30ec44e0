"""From a trained SB3 model to the plain-data controller that is scored, proved and exported."""

import json
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from gym_lyapunov.controllers import Controller, Layer, Network, Observer, Supervisory
from gym_lyapunov.controllers.network import Normaliser
from gym_lyapunov.controllers.wiring import Drive, blend_weights
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import PathLike
from sb3_ext import provenance
from sb3_ext.aplr import APLRPPO
from sb3_ext.durable import Durable, zip_path
from sb3_ext.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.maxmin import MaxMinPPO
from sb3_ext.origin import find_wiring, zoo_settings_folder
from sb3_ext.policies import linear_layers


def load_model(path: PathLike) -> BaseAlgorithm:
    """Any of our models, or a stock PPO, SAC or TD3. The file can run code, so trust it first."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"not a readable SB3 model: {error}") from None
    marks = {
        "trials": MaxMinFuzzyAC,
        "rule": MaxMinPPO,
        "etas": APLRPPO,
        "n_epochs": PPO,
        "target_entropy": SAC,
        "policy_delay": TD3,
    }
    for key, algorithm in marks.items():
        if key in data:
            return algorithm.load(path, device="cpu", **({"buffer_size": 1} if algorithm in (SAC, TD3) else {}))  # type: ignore[attr-defined]
    raise InputError("only our models and PPO, SAC and TD3 can become controllers")


def to_controller(model: Any, env: Any = None, normaliser: VecNormalize | PathLike | bool | None = None) -> Controller:
    """The deterministic policy of a model, or of its zip file, with all scaling, normalisation and limits built in.

    Args:
        env: What the policy was trained on, if the model does not know: an env, an env id, a `Task`, or a `Plant`
            whose raw state it observed. A model of ours, or one that still has its env, needs none.
        normaliser: The VecNormalize of training, or its file. The default is the model's own or, in an rl-zoo run
            folder, the one saved beside it.
    """
    path = None
    if not isinstance(model, BaseAlgorithm):
        path = Path(model) if Path(model).is_file() else zip_path(model)
        model = load_model(path)
    wiring = find_wiring(model, env, path)
    with located(""):
        if isinstance(model, MaxMinFuzzyAC):
            return _supervisor(model, wiring)
        stack = _actor_layers(model, wiring)
        observer, size = Observer.model_validate(wiring["observer"]), stack[0].weight.shape[1]
        if size == len(observer.center):  # an actor that reads only the state
            observer = Observer(center=observer.center, scale=observer.scale)
        statistics = _normaliser(_statistics(model, env, normaliser, path), size)
        hold = getattr(model, "deployed_hold", wiring.get("hold", 1))  # `design` judges its policies on every sample
        return Network(**{**wiring, "observer": observer, "hold": hold}, normaliser=statistics, layers=stack)


def statistics_file(model_file: PathLike) -> Path:
    """Where the zoo launcher keeps the VecNormalize that belongs to a model file."""
    return zip_path(model_file).with_name(f"{zip_path(model_file).stem}_vecnormalize.pkl")


def _actor_layers(model: Any, wiring: dict[str, Any]) -> tuple[Layer, ...]:
    policy, space = model.policy, model.action_space
    actor: Any
    parts: list[Any]
    if isinstance(policy, ActorCriticPolicy):
        actor, parts, squashed = policy, [policy.mlp_extractor.policy_net, policy.action_net], policy.squash_output
    elif isinstance(policy, SACPolicy):
        actor, parts, squashed = policy.actor, [policy.actor.latent_pi, policy.actor.mu], True
    elif isinstance(policy, TD3Policy):
        actor, parts, squashed = policy.actor, [policy.actor.mu], False
    else:
        raise InputError(f"a {type(policy).__name__} cannot become a controller. Use PPO, SAC or TD3 with MlpPolicy.")
    head = parts[-1]
    clamp = head[-1] if isinstance(head, th.nn.Sequential) and isinstance(head[-1], th.nn.Hardtanh) else None
    found = linear_layers(*parts[:-1], head if clamp is None else head[0])
    if found is None or type(actor.features_extractor) is not FlattenExtractor or not isinstance(space, gym.spaces.Box):
        raise InputError("only an MLP with tanh or ReLU units and continuous actions can become a controller")
    stack = [
        Layer(weight=layer.weight.numpy(force=True), bias=layer.bias.numpy(force=True), activation=activation)  # type: ignore[arg-type]
        for layer, activation in zip(*found, strict=True)
    ]
    eye, zeros = np.eye(len(space.low)), np.zeros(len(space.low))
    if clamp is not None:  # gSDE's limit on the mean: clip(a, -c, c) = relu(a + c) - relu(a - c) - c
        limit = zeros + clamp.max_val
        stack += [Layer(weight=np.vstack([eye, eye]), bias=np.r_[limit, -limit], activation="relu")]
        stack += [Layer(weight=np.hstack([eye, -eye]), bias=-limit)]
    if squashed:
        stack[-1] = stack[-1].model_copy(update={"activation": "tanh"})
    unit = np.allclose(space.low, -1) and np.allclose(space.high, 1)
    if not unit and not np.allclose([space.low, space.high], wiring["input_limits"]):
        raise InputError(f"the policy's actions span {space}, which is neither [-1, 1] nor the plant's input limits")
    if not unit and stack[-1].activation == "none":  # it acts in physical units
        middle, half = (space.high + space.low) / 2, (space.high - space.low) / 2
        stack[-1] = Layer(weight=stack[-1].weight / half[:, None], bias=(stack[-1].bias - middle) / half)
    return tuple(stack)


def _statistics(model: Any, env: Any, given: Any, file: Path | None) -> dict[str, Any] | None:
    """The record of the VecNormalize under which the model was trained, if there was one."""
    if given is None and isinstance(env, VecEnv):
        given = unwrap_vec_normalize(env)
    if given is None:
        given = model.get_vec_normalize_env()
    if given is None and (isinstance(model, Durable) or model.get_env() is not None):  # the model itself knows
        return getattr(model, "normaliser", None)
    run = file and zoo_settings_folder(file)
    if given is None and file and run:
        given = next((path for path in (statistics_file(file), run / "vecnormalize.pkl") if path.is_file()), None)
    if given:
        return provenance.normaliser_record(
            given if isinstance(given, VecNormalize) else pickle.loads(Path(given).read_bytes())
        )
    if given is None and model._last_original_obs is not None:
        if isinstance(model.policy, ActorCriticPolicy):  # on-policy algorithms set it only under VecNormalize
            raise InputError("the model was trained under VecNormalize. Pass it, or its file, as `normaliser`.")
        if not run:
            warnings.warn(
                "a SAC or TD3 file does not say whether it was trained under VecNormalize, so none is assumed. "
                "Pass it as `normaliser`, or False if there was none.",
                stacklevel=3,
            )
    return None


def _normaliser(record: dict[str, Any] | None, size: int) -> Normaliser | None:
    if record is None or "" not in record["statistics"]:
        return None
    mean, variance, _ = (np.array(part) for part in record["statistics"][""])
    return Normaliser(mean=mean[:size], std=np.sqrt(variance[:size] + record["epsilon"]), clip=record["clip"])


def _supervisor(model: MaxMinFuzzyAC, wiring: dict[str, Any]) -> Supervisory:
    drive, observer = Drive.model_validate(wiring.get("drive", {})), Observer.model_validate(wiring["observer"])
    indices, states = model.policy.indices, wiring["states"]
    if (
        drive.mode != "blend"
        or wiring["hold"] > 1
        or max(indices) >= len(states)
        or model.normaliser
        or model.get_vec_normalize_env()
    ):
        raise InputError("only rules on the raw states of a supervisor env, with hold=1, can become a controller")
    shift = observer.center - wiring["rest_state"]
    spans = zip(indices, model.policy.partitions, strict=True)
    ranges = {states[i]: shift[i] + observer.scale[i] * np.array(partition.span) for i, partition in spans}
    return Supervisory.over(drive.parts, np.moveaxis(blend_weights(2 * model.weights - 1), 0, -1), ranges)
