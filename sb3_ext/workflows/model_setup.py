"""The untrained model for a task. Its settings follow from the task, so users have nothing to tune."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.analysis.cases import tuning_cases
from gym_lyapunov.analysis.scoring import score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs.model import MAX_HOLD
from gym_lyapunov.envs.task import TASK_ID
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.envs.vec_env import make_vec_env
from sb3_ext.workflows.hyperparams import ALGORITHMS, check_keys, checked, resolved

# Time is counted in decisions, so the sampling rate does not matter.
_DECISIONS = 150  # in an episode
_EPISODE_DEADLINES, _LEAST_EPISODE_STEPS = 1.5, 20  # see `Task.time_to_see`
_MOST_HELD_INSTRUCTIONS = 150_000  # the env's step is unrolled over the samples for which an action is held
_PER_MEMORY = 100  # instructions that each value of an estimator or a predictor counts for
_HELD_SHARE = 0.3  # of the fastest mode's time constant
_DISCOUNTS = (0.85, 0.995)  # within these, the discount's horizon is half an episode
_ENVS, _ROLLOUT, _LEAST_ROLLOUT_STEPS = 32, 2048, 8
_CORNERS = 0.2  # of the draws, since the score is a worst case
_PPO_SETTINGS = {"value_learning_rate": 2e-3, "batch_size": 256, "n_epochs": 4, "gae_lambda": 0.9, "device": "cpu"}
_WEIGHT_FLOOR = 0.5  # so that no objective is given up while another is learned
_FIRST_WEIGHTS, _FIRST_BIASES = 2.5, 1.2  # their spreads, in a single hidden layer


class _Exploration(NamedTuple):
    learning_rate: float
    actor: list[int]
    log_std: float


_NEAR_THE_BASE = _Exploration(5e-4, [24], -2.5)
_WIDELY = _Exploration(2e-3, [32, 32], -0.7)  # where there is nothing that works to stay close to
_CRITIC = [64, 64]


def build_model(task: Task, base: Controller | None, seed: int) -> SharedPPO | MaxMinFuzzyAC:
    """The untrained model. It also checks the spec's learner settings, before any time is spent."""
    learner = task.learner
    algorithm = ALGORITHMS[learner.algorithm]
    if algorithm is MaxMinFuzzyAC:
        env, settings = make_vec_env(TASK_ID, task=task), {"stop_when_satisfied": True}
    else:
        env, settings = _ppo_setup(task, base)
    with located("learner.settings"):
        check_keys(learner.settings, algorithm)
        given = resolved(checked(learner.settings, algorithm))
        if "policy_kwargs" in given:
            given["policy_kwargs"] = {**settings["policy_kwargs"], **dict(given["policy_kwargs"])}  # type: ignore[dict-item]
        try:
            model = algorithm(**{"policy": "MlpPolicy", **settings, **given}, env=env, seed=seed)
        except TypeError as error:  # from an unknown key of policy_kwargs
            raise InputError(str(error)) from None
    if base is not None:
        _start_from_base(model.policy)
    return model


def _start_from_base(policy: ActorCriticPolicy) -> None:
    """A correction of zero. A single hidden layer also gets units that bend within the range of the starts.

    SB3's own first units are all nearly linear there. Any bend would then need large weights that cancel, and
    interval bounds cannot see such cancellation.
    """
    assert isinstance(policy.action_net, th.nn.Linear)
    th.nn.init.zeros_(policy.action_net.weight)
    hidden = policy.mlp_extractor.policy_net
    if len(hidden) == 2 and isinstance(first := hidden[0], th.nn.Linear):
        th.nn.init.normal_(first.weight, std=_FIRST_WEIGHTS / np.sqrt(first.in_features))
        th.nn.init.uniform_(first.bias, -_FIRST_BIASES, _FIRST_BIASES)


def _ppo_setup(task: Task, base: Controller | None) -> tuple[VecEnv, dict[str, Any]]:
    learner, dt = task.learner, task.plant.dt
    with located("learner.settings"):
        given = checked(learner.settings, ALGORITHMS[learner.algorithm])
    seconds = learner.episode or task.time_to_see(_EPISODE_DEADLINES, _LEAST_EPISODE_STEPS)
    hold = int(np.clip(round(seconds / dt / _DECISIONS), 1, _longest_hold(task, base)))
    gamma = learner.settings.get("gamma", float(np.clip(1 - 2 * hold * dt / seconds, *_DISCOUNTS)))
    base_works = base is not None and score(task, base, tuning_cases(task)).min_satisfaction > 0
    exploration = _NEAR_THE_BASE if base_works else _WIDELY

    envs = learner.envs or _ENVS
    aids = {"discount": gamma, "wander": not base_works, "progress": True} if learner.reward == "objectives" else {}
    if (margins := task.asked_margins) is not None:
        aids |= {"gate": base is not None, "input_error": margins.input_error}
    env = make_vec_env(TASK_ID, envs, task=task, base=base, hold=hold, episode=seconds, corners=_CORNERS, **aids)

    traced = env_model(env.unwrapped)
    assert traced is not None
    policy: dict[str, object] = {"log_std_init": exploration.log_std, "actor_inputs": len(traced.features.center)}
    if not given.get("paper_networks"):
        policy["net_arch"] = {"pi": list(exploration.actor), "vf": list(_CRITIC)}
    settings = {
        **_PPO_SETTINGS,
        "learning_rate": LinearSchedule(exploration.learning_rate, 0.0, 1.0),
        "n_steps": max(_LEAST_ROLLOUT_STEPS, _ROLLOUT // envs),
        "gamma": gamma,
        "policy_kwargs": policy,
    }
    if learner.algorithm == "maxmin_ppo":
        settings["weight_floor"] = _WEIGHT_FLOOR
    return env, settings


def _longest_hold(task: Task, base: Controller | None) -> int:
    """Without a base that acts on every sample, an action must not outlast the plant's fastest mode."""
    instructions = len(task.plant.sampled(task.varied).advance.tape.code)
    if base is not None and not task.ideal:
        instructions += _PER_MEMORY * base.n_memory
    longest = int(np.clip(_MOST_HELD_INSTRUCTIONS // instructions, 1, MAX_HOLD))
    if base is not None:
        return longest
    speeds = np.abs(np.log(np.linalg.eigvals(task.scaling.a) + 1e-300j))  # for each sample
    return int(np.clip(_HELD_SHARE / max(speeds.max(), _HELD_SHARE / MAX_HOLD / 2), 1, longest))
