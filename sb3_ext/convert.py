"""From a trained SB3 model to the plain-data controller that is scored, proved and exported."""

import json
import pickle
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
from sb3_ext.durable import Durable, require_whole, zip_path
from sb3_ext.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.maxmin import MaxMinPPO
from sb3_ext.origin import find_wiring, zoo_normalises, zoo_settings_folder
from sb3_ext.policies import linear_layers

_CHECKED_POINTS = 64
_ACTION_TOLERANCE = 1e-3  # on [-1, 1]; torch computes in float32


def load_model(path: PathLike) -> BaseAlgorithm:
    """Any of our models, or a stock PPO, SAC or TD3. The file can run code, so trust it first."""
    require_whole(path)
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    if "Recurrent" in str(data.get("policy_class", {}).get("__init__")):
        raise _recurrent()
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
            folder, the one saved beside it. False says that there was none.
    """
    path = None
    if not isinstance(model, BaseAlgorithm):
        path = Path(model) if Path(model).is_file() else zip_path(model)
        model = load_model(path)
    if hasattr(model.policy, "lstm_actor"):
        raise _recurrent()
    wiring = find_wiring(model, env, path)
    with located(""):
        if isinstance(model, MaxMinFuzzyAC):
            supervisor = _supervisor(model, wiring)
            _require_same_weights(model, supervisor, Observer.model_validate(wiring["observer"]))
            return supervisor
        stack = _actor_layers(model, wiring)
        observer, size = Observer.model_validate(wiring["observer"]), stack[0].weight.shape[1]
        if size == len(observer.center):  # an actor that reads only the state
            observer = Observer(center=observer.center, scale=observer.scale)
        record = _statistics(model, env, normaliser, path)
        hold = getattr(model, "deployed_hold", wiring.get("hold", 1))  # `design` judges its policies on every sample
        fields = {**wiring, "observer": observer, "hold": hold}
        network = Network(**fields, normaliser=_normaliser(record, size), layers=stack)
        _require_same_actions(model, network)
        return network


def _recurrent() -> InputError:
    return InputError(
        "a recurrent policy's LSTM cannot be built into a controller. Train PPO, SAC or TD3 with MlpPolicy."
    )


def _require_same_actions(model: BaseAlgorithm, network: Network) -> None:
    """The layers must give what the model's own `predict` does, whatever a subclass or a custom policy has changed."""
    space = model.action_space
    assert isinstance(space, gym.spaces.Box) and model.observation_space.shape
    sizes = np.geomspace(0.01, 10, _CHECKED_POINTS)[:, None]
    observations = sizes * np.random.default_rng(0).normal(size=(len(sizes), *model.observation_space.shape))
    observations = observations.astype(np.float32)
    predicted = (2 * _predicted(model, observations) - space.high - space.low) / (space.high - space.low)
    converted = np.clip(network.action(observations[:, : network.observer.size].astype(np.float64)), -1, 1)
    _require_close(model, predicted, converted)


def _require_same_weights(model: MaxMinFuzzyAC, supervisor: Supervisory, observer: Observer) -> None:
    assert model.observation_space.shape
    observations = np.random.default_rng(0).normal(size=(_CHECKED_POINTS, *model.observation_space.shape))
    states = observer.center + observer.scale * observations[:, : len(observer.center)]
    weights = np.array([supervisor.rules(supervisor.states, x - supervisor.rest_state)[0] for x in states])
    _require_close(model, _predicted(model, observations)[:, 0], 2 * weights - 1)


def _predicted(model: BaseAlgorithm, observations: np.ndarray) -> np.ndarray:
    """`predict` leaves the policy in evaluation mode, and a conversion may come in the middle of training."""
    training = model.policy.training
    actions, _ = model.predict(observations, deterministic=True)
    model.policy.set_training_mode(training)
    return actions


def _require_close(model: BaseAlgorithm, predicted: np.ndarray, converted: np.ndarray) -> None:
    if not (gap := np.abs(predicted - converted).max()) <= _ACTION_TOLERANCE:
        raise InputError(
            f"this {type(model).__name__} with its {type(model.policy).__name__} does something that a controller "
            f"cannot hold: its predict differs from its layers by {50 * gap:.3g}% of the action's range."
        )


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
    if given is False:
        return None
    if given is not None:
        return provenance.normaliser_record(given if isinstance(given, VecNormalize) else _read_normaliser(given))
    for candidate in (unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None, model.get_vec_normalize_env()):
        if candidate is not None and (_has_learned(candidate) or not model.num_timesteps):
            return provenance.normaliser_record(candidate)
    if isinstance(model, Durable):
        return model.normaliser
    if file and (run := zoo_settings_folder(file)):
        if saved := next((path for path in (statistics_file(file), run / "vecnormalize.pkl") if path.is_file()), None):
            return provenance.normaliser_record(_read_normaliser(saved))
        if not zoo_normalises(run):
            return None
    if model._last_original_obs is None:
        return None
    remedy = "Pass it, or its .pkl file, as `normaliser` (--normaliser)"
    if isinstance(model.policy, ActorCriticPolicy):  # on-policy algorithms keep that observation only under it
        raise InputError(f"the model was trained under VecNormalize. {remedy}.")
    trained_on_its_env = model.get_env() is not None and model._last_obs is not None and hasattr(model, "_logger")
    if not trained_on_its_env:
        raise InputError(
            f"a SAC or TD3 file does not say whether it was trained under VecNormalize. {remedy}, or False "
            "(--normaliser none) if there was none."
        )
    return None


def _has_learned(normaliser: VecNormalize) -> bool:
    """A new one has seen no observation, so it cannot be that of training."""
    return not normaliser.norm_obs or getattr(normaliser.obs_rms, "count", 1) >= 1


def _read_normaliser(file: PathLike) -> VecNormalize:
    try:
        normaliser = pickle.loads(Path(file).read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{file} is not a readable VecNormalize file: {error}") from None
    if not isinstance(normaliser, VecNormalize):
        raise InputError(f"{file} holds a {type(normaliser).__name__}, not a VecNormalize")
    return normaliser


def _normaliser(record: dict[str, Any] | None, size: int) -> Normaliser | None:
    if record is None or "" not in record["statistics"]:
        return None
    mean, variance, _ = (np.array(part) for part in record["statistics"][""])
    if len(mean) < size:
        raise InputError(f"the normaliser has {len(mean)} observations, but the policy reads {size}")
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
