"""`to_controller`, which puts the wiring, the layers and the statistics together."""

from pathlib import Path

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from gym_lyapunov.controllers import Controller, Features, Network, Supervisory
from gym_lyapunov.controllers.wiring import ActionMap, blend_weights
from gym_lyapunov.envs.model import Wiring
from gym_lyapunov.errors import InputError, flag, located
from gym_lyapunov.files import PathLike
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.checkpoints.durable import zip_path
from sb3_ext.convert.agreement import require_same_actions, require_same_weights
from sb3_ext.convert.layers import actor_layers
from sb3_ext.convert.loading import RECURRENT, load_model
from sb3_ext.convert.origin import TrainedOn, find_wiring
from sb3_ext.convert.statistics import find_statistics, frozen_normaliser


def to_controller(
    model: BaseAlgorithm | PathLike,
    env: TrainedOn = None,
    normaliser: VecNormalize | PathLike | bool | None = None,
    ignore_wrappers: bool = False,
) -> Controller:
    """The deterministic policy of a model, or of its zip file, with all scaling, normalisation and limits built in.

    Args:
        env: What the policy was trained on, if the model does not know: an env, an env id, a `Task`, or a `Plant`
            whose raw state it observed. A model of ours, or one that still has its env, needs none.
        normaliser: The VecNormalize of training, or its file. The default is the model's own or, in an rl-zoo run
            folder, the one saved beside it. False says that there was none.
        ignore_wrappers: Says that the wrappers on the user's own env changed neither observations nor actions.
    """
    path = None
    if not isinstance(model, BaseAlgorithm):
        path = Path(model) if Path(model).is_file() else zip_path(model)
        model = load_model(path)
    if hasattr(model.policy, "lstm_actor"):
        raise InputError(RECURRENT)
    wiring = find_wiring(model, env, path, flag("ignore_wrappers", ignore_wrappers))
    with located(""):
        features = Features.model_validate(wiring["observer"])
        if isinstance(model, MaxMinFuzzyAC):
            supervisor = _supervisor(model, wiring, features)
            require_same_weights(model, supervisor, features)
            return supervisor
        stack = actor_layers(model, wiring["input_limits"])
        size = stack[0].weight.shape[1]
        if size == len(features.center):  # an actor that does not read the progress
            features = features.model_copy(update={"scorecard": None})
        frozen = frozen_normaliser(find_statistics(model, env, normaliser, path), size)
        hold = getattr(model, "deployed_hold", wiring.get("hold", 1))  # `design` judges its policies on every sample
        network = Network.model_validate(
            {**wiring, "observer": features, "hold": hold, "normaliser": frozen, "layers": stack}
        )
        require_same_actions(model, network)
        return network


def _supervisor(model: MaxMinFuzzyAC, wiring: Wiring, features: Features) -> Supervisory:
    action_map = ActionMap.model_validate(wiring.get("drive", {}))
    indices = model.policy.indices
    states = wiring["states"]
    reads_raw_states = max(indices) < len(states) and not (model.normaliser or model.get_vec_normalize_env())
    if action_map.mode != "blend" or wiring["hold"] > 1 or not reads_raw_states:
        raise InputError("only rules on the raw states of a supervisor env, with hold=1, can become a controller")
    shift = features.center - wiring["rest_state"]
    spans = zip(indices, model.policy.partitions, strict=True)
    ranges = {states[i]: shift[i] + features.scale[i] * np.array(partition.span) for i, partition in spans}
    return Supervisory.over(action_map.parts, np.moveaxis(blend_weights(2 * model.weights - 1), 0, -1), ranges)
