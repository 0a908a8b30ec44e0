"""The untrained model for a task. Its settings follow from the task, so users have nothing to tune."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.controllers import MPC, Network
from gym_lyapunov.envs.model import MAX_HOLD
from gym_lyapunov.envs.task import TASK_ID
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.synthesis.mpc.teaching import Teacher
from gym_lyapunov.synthesis.runs import BaseRequirements
from gym_lyapunov.synthesis.safeguards import Safeguards
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.apg import HIDDEN_UNITS, MaxMinAPG
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.convert import to_controller
from sb3_ext.envs.vec_env import make_vec_env
from sb3_ext.policies import start_flat
from sb3_ext.training.cloning import clone
from sb3_ext.workflows.hyperparams import ALGORITHMS, check_keys, checked, resolved
from sb3_ext.workflows.sizing import widths_that_fit

Model = TypeVar("Model", bound=BaseAlgorithm)

_REFINING_RATE = 0.003  # APG's learning rate after PPO: a larger one would lose what that has found
_RATE_AFTER_CLONING = 0.0005  # lower still, since an actor that keeps a limit is steep

# Time is counted in decisions, so the sampling rate does not matter.
_DECISIONS = 150  # in an episode
_EPISODE_DEADLINES = 1.5  # an episode's length in deadlines; see `Task.run_duration`
_MIN_EPISODE_STEPS = 20  # its smallest length in samples
_MAX_HELD_INSTRUCTIONS = 150_000  # the env's step is unrolled over the samples for which an action is held
_PER_MEMORY = 100  # instructions that each value of an estimator or a predictor counts for
_HOLD_FRACTION = 0.3  # the longest hold of an action, as a fraction of the fastest mode's time constant
_DISCOUNTS = (0.85, 0.995)  # within these, the discount's horizon is half an episode
_ENVS = 32
_ROLLOUT = 2048  # timesteps, summed over the envs
_MIN_ROLLOUT_STEPS = 8  # of each env
_CORNERS = 0.2  # the fraction of the draws that are corners, since the score is a worst case
_PPO_SETTINGS = {"value_learning_rate": 2e-3, "batch_size": 256, "n_epochs": 4, "gae_lambda": 0.9, "device": "cpu"}
_WEIGHT_FLOOR = 0.5  # so that no objective is given up while another is learned


class _Exploration(NamedTuple):
    learning_rate: float
    actor: list[int]
    log_std: float


_NEAR_THE_BASE = _Exploration(5e-4, [24], -2.5)
_WIDELY = _Exploration(2e-3, [32, 32], -0.7)  # where there is nothing that works to stay close to
_CRITIC = [64, 64]


def fuzzy_model(task: Task, seed: int) -> MaxMinFuzzyAC:
    """Build the fuzzy learner for a task.

    Args:
        task: A task whose learner names subcontrollers to blend.
        seed: The model's seed.

    Returns:
        The untrained model, which by default stops once it is satisfied.
    """
    env = make_vec_env(TASK_ID, task=task)
    return _built(MaxMinFuzzyAC, env, {"stop_when_satisfied": True}, task.learner.settings, seed)


def ppo_model(task: Task, base: Safeguards | None, base_works: bool, seed: int) -> SharedPPO:
    """Build the PPO variant that the spec names, or else the `MaxMinPPO` that explores before `MaxMinAPG`.

    Args:
        task: The task.
        base: The controller to which the policy adds a correction, with its safeguards. None learns from scratch.
        base_works: Whether the base scores above 0. If so, the policy is smaller and explores less.
        seed: The model's seed.

    Returns:
        The untrained model. With a base, its mean correction starts at zero.
    """
    named = task.learner.algorithm != "maxmin_apg"
    algorithm = ALGORITHMS[task.learner.algorithm] if named else MaxMinPPO
    given = task.learner.settings if named else {}
    env, settings = _ppo_setup(task, base, base_works, algorithm, given)
    model: SharedPPO = _fitting(task, algorithm, env, settings, given, seed)
    if base is not None:
        start_flat(model.policy, np.zeros(task.plant.n_inputs))
    model.deployed_hold = 1
    return model


def apg_model(task: Task, base: Safeguards | None, seed: int, start: SharedPPO | None = None) -> MaxMinAPG:
    """Build the `MaxMinAPG` for a task.

    Args:
        task: The task.
        base: The controller to which the policy adds a correction, with its safeguards. None learns from scratch.
        seed: The model's seed.
        start: A trained PPO model, whose actor it copies and refines at a lower learning rate.

    Returns:
        The model, ready for `learn`.
    """
    learner = task.learner
    env = make_vec_env(
        TASK_ID,
        task=task.changed(learner={}) if learner.reward != "objectives" else task,
        episode=learner.episode if start is None else None,
        progress=False,
        **_robustness_keywords(task, base),
    )
    model = _fresh_apg_model(task, env, seed, start)
    if base is not None:
        model.further = BaseRequirements(base.cases.values, base.score_under_errors)
    return model


def cloned_model(task: Task, base: Safeguards, teacher: MPC, seed: int) -> MaxMinAPG:
    """Build a `MaxMinAPG` whose correction imitates a predictive controller, to be refined by the gradient.

    Args:
        task: The task.
        base: The teacher without its solver, with its safeguards.
        teacher: The predictive controller.
        seed: The model's seed.

    Returns:
        The model, ready for `learn` at a lower learning rate.
    """
    model = apg_model(task, base, seed)
    if "learning_rate" not in task.learner.settings:
        model.learning_rate = model.lr_schedule = LinearSchedule(_RATE_AFTER_CLONING, 0, 1)
    network = to_controller(model)
    assert isinstance(network, Network)
    clone(model.policy, Teacher(task, teacher, network, seed))
    return model


def _robustness_keywords(task: Task, base: Safeguards | None) -> dict[str, Any]:
    """The env's keywords for the margins, and for a correction that is to be no worse than its base."""
    keywords: dict[str, Any] = {}
    if (margins := task.asked_margins) is not None:
        keywords |= {"input_error": margins.input_error, "delay_error": margins.delay_error}
    if base is not None:
        keywords |= {"base": base.controller, "gate": True, "trained_range": base.trained_range}
    return keywords


def _fresh_apg_model(task: Task, env: VecEnv, seed: int, start: SharedPPO | None) -> MaxMinAPG:
    learner = task.learner
    given = dict(learner.settings) if learner.algorithm == "maxmin_apg" else {}
    if start is None:
        return _fitting(task, MaxMinAPG, env, {"policy_kwargs": {"net_arch": [HIDDEN_UNITS]}}, given, seed)
    given.pop("policy_kwargs", None)
    hidden = start.policy.mlp_extractor.policy_net
    widths = [layer.out_features for layer in hidden if isinstance(layer, th.nn.Linear)]
    shape = {"net_arch": widths, "activation_fn": start.policy.activation_fn}
    settings = {"policy_kwargs": shape, "learning_rate": LinearSchedule(_REFINING_RATE, 0, 1)}
    model = _built(MaxMinAPG, env, settings, given, seed)
    model.policy.mlp_extractor.policy_net.load_state_dict(hidden.state_dict())
    model.policy.action_net.load_state_dict(start.policy.action_net.state_dict())
    return model


def _fitting(
    task: Task, algorithm: type[Model], env: VecEnv, settings: dict[str, Any], written: dict[str, Any], seed: int
) -> Model:
    """Construct the model with an actor that fits the task's chip, unless the spec gives its own shape."""
    model = _built(algorithm, env, settings, written, seed)
    shape = settings["policy_kwargs"].get("net_arch")
    if task.chip is None or shape is None or "policy_kwargs" in written:
        return model
    network = to_controller(model)
    assert isinstance(network, Network)
    if (widths := widths_that_fit(task, network)) is None:
        return model
    smaller = {"net_arch": {**shape, "pi": widths} if isinstance(shape, dict) else widths, "activation_fn": th.nn.ReLU}
    return _built(algorithm, env, settings | {"policy_kwargs": settings["policy_kwargs"] | smaller}, written, seed)


def _built(algorithm: type[Model], env: VecEnv, settings: dict[str, Any], written: dict[str, Any], seed: int) -> Model:
    """Construct the model from our `settings`, overridden by those `written` in the spec, which are checked."""
    with located("learner.settings"):
        check_keys(written, algorithm)
        given = resolved(checked(written, algorithm))
        if "policy_kwargs" in given:
            given["policy_kwargs"] = {**settings["policy_kwargs"], **dict(given["policy_kwargs"])}
        try:
            return algorithm(**{"policy": "MlpPolicy", **settings, **given}, env=env, seed=seed)
        except TypeError as error:  # from an unknown key of policy_kwargs
            raise InputError(str(error)) from None


def _ppo_setup(
    task: Task, base: Safeguards | None, base_works: bool, algorithm: type, written: dict[str, Any]
) -> tuple[VecEnv, dict[str, Any]]:
    learner = task.learner
    dt = task.plant.dt
    with located("learner.settings"):
        given = checked(written, algorithm)
    seconds = learner.episode or task.run_duration(_EPISODE_DEADLINES, _MIN_EPISODE_STEPS)
    hold = int(np.clip(round(seconds / dt / _DECISIONS), 1, _longest_hold(task, base)))
    gamma = written.get("gamma", float(np.clip(1 - 2 * hold * dt / seconds, *_DISCOUNTS)))
    exploration = _NEAR_THE_BASE if base_works else _WIDELY

    envs = learner.envs or _ENVS
    env_keywords = (
        {"discount": gamma, "wander": not base_works, "progress": not task.has_percentages}
        if learner.reward == "objectives"
        else {}
    )
    env_keywords |= _robustness_keywords(task, base)
    env = make_vec_env(TASK_ID, envs, task=task, hold=hold, episode=seconds, corners=_CORNERS, **env_keywords)

    traced = env_model(env.unwrapped)
    assert traced is not None
    policy: dict[str, object] = {"log_std_init": exploration.log_std, "actor_inputs": traced.features.n_sensed}
    if not given.get("paper_networks"):
        policy["net_arch"] = {"pi": list(exploration.actor), "vf": list(_CRITIC)}
    settings = {
        **_PPO_SETTINGS,
        "learning_rate": LinearSchedule(exploration.learning_rate, 0.0, 1.0),
        "n_steps": max(_MIN_ROLLOUT_STEPS, _ROLLOUT // envs),
        "gamma": gamma,
        "policy_kwargs": policy,
    }
    if algorithm is MaxMinPPO:
        settings["weight_floor"] = _WEIGHT_FLOOR
    return env, settings


def _longest_hold(task: Task, base: Safeguards | None) -> int:
    """The most samples for which an action may be held.

    Without a base that acts on every sample, an action must not outlast the plant's fastest mode.
    """
    instructions = len(task.plant.sampled(task.varied).hoisted().advance.tape.code)
    if base is not None and not task.ideal:
        instructions += _PER_MEMORY * base.controller.n_memory
    longest = int(np.clip(_MAX_HELD_INSTRUCTIONS // instructions, 1, MAX_HOLD))
    if base is not None:
        return longest
    # The modes' natural frequencies, per sample. The imaginary part keeps the logarithm finite for real poles <= 0.
    frequencies = np.abs(np.log(task.scaling.model.poles + 1e-300j))
    fastest = max(frequencies.max(), _HOLD_FRACTION / MAX_HOLD / 2)  # never 0, even for pure integrators
    return int(np.clip(_HOLD_FRACTION / fastest, 1, longest))
