"""Training a task's learned controller. Settings follow from the task, so users have nothing to tune."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import configure
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.analysis.refinement import NetworkJudge, refine
from gym_lyapunov.analysis.tuning import Tuned
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.design.folder import RunFolder
from gym_lyapunov.envs.model import MAX_HOLD
from gym_lyapunov.envs.task import TASK_ID
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.tasks import Task
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.convert import to_controller
from sb3_ext.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.vec_env import make_vec_env
from sb3_ext.vector_rewards import record_objective
from sb3_ext.workflows.hyperparams import ALGORITHMS, check_keys, checked, resolved

EVALUATIONS, DECISIONS, MOST_TRIALS = 60, 150, 60
_MOST_HELD_INSTRUCTIONS = 150_000  # the env's step is unrolled over the samples for which an action is held
Progress = Callable[[str, float], None]


@dataclass
class Learned:
    """The controller, the SB3 model that holds the same policy, and the course of training."""

    controller: Controller
    model: Any
    curve: list[dict[str, Any]]
    details: dict[str, Any] = field(default_factory=dict)


def corrects(task: Task) -> bool:
    """Whether the learner adds a correction to a tuned classical controller."""
    learner = task.learner
    return (
        learner.algorithm == "maxmin_ppo" if learner.correct is None else learner.correct and not learner.subcontrollers
    )


def build_model(task: Task, base: Tuned | None, seed: int) -> Any:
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


def _start_from_base(policy: Any) -> None:
    """A correction of zero. A single hidden layer also gets units that bend within the range of the starts.

    SB3's own first units are all nearly linear there. Any bend would then need large weights that cancel, and
    interval bounds cannot see such cancellation.
    """
    th.nn.init.zeros_(policy.action_net.weight)
    if len(hidden := policy.mlp_extractor.policy_net) == 2:
        th.nn.init.normal_(hidden[0].weight, std=2.5 / np.sqrt(hidden[0].in_features))
        th.nn.init.uniform_(hidden[0].bias, -1.2, 1.2)


def _ppo_setup(task: Task, base: Tuned | None) -> tuple[VecEnv, dict[str, Any]]:
    """Time is counted in decisions, about 150 to an episode, so the sampling rate does not matter."""
    learner, dt = task.learner, task.plant.dt
    with located("learner.settings"):
        settings = checked(learner.settings, ALGORITHMS[learner.algorithm])
    deadlines = [objective.bad for objective in task.objectives.values() if objective.kind == "settle"]
    seconds = learner.episode or min(
        max(task.horizon, task.scored_steps * dt), max(1.5 * max(deadlines, default=np.inf), 20 * dt)
    )
    affordable = max(1, _MOST_HELD_INSTRUCTIONS // len(task.plant.sampled(list(task.uncertain)).advance.tape.code))
    hold = int(np.clip(round(seconds / dt / DECISIONS), 1, min(_longest_hold(task, base), affordable)))
    gamma = learner.settings.get("gamma", float(np.clip(1 - 2 * hold * dt / seconds, 0.85, 0.995)))
    lost = base is None or base.merit < 0  # nothing that works to stay close to, so explore widely
    aids = {"discount": gamma, "wander": lost} if learner.reward == "objectives" else {}
    envs = learner.envs or 32
    env = make_vec_env(
        TASK_ID, envs, task=task, base=base and base.controller, hold=hold, episode=seconds, corners=0.2, **aids
    )
    networks = (
        {} if settings.get("paper_networks") else {"net_arch": {"pi": [32, 32] if lost else [24], "vf": [64, 64]}}
    )
    return env, {
        "learning_rate": LinearSchedule(2e-3 if lost else 5e-4, 0.0, 1.0),
        "value_learning_rate": 2e-3,
        "n_steps": max(8, 2048 // envs),
        "batch_size": 256,
        "n_epochs": 4,
        "gamma": gamma,
        "gae_lambda": 0.9,
        "device": "cpu",
        "policy_kwargs": {**networks, "log_std_init": -0.7 if lost else -2.5, "actor_inputs": task.plant.n_states},
        **({"weight_floor": 0.5} if learner.algorithm == "maxmin_ppo" else {}),
    }


def _longest_hold(task: Task, base: Tuned | None) -> int:
    """Without a base that acts on every sample, an action must not outlast the plant's fastest mode."""
    if base is not None:
        return MAX_HOLD
    speeds = np.abs(np.log(np.linalg.eigvals(task.scaling.a) + 1e-300j))
    return int(np.clip(0.3 / max(speeds.max(), 1e-9), 1, MAX_HOLD))


class _KeepBest(PeriodicCallback):
    """Scores the deployed form of the policy now and then. PPO often collapses late, so the last is not the best."""

    def __init__(self, task: Task, seed: int, model: Any, period: int, progress: Progress) -> None:
        super().__init__(period)
        self.model, self.task, self.progress = model, task, progress
        self.judge = NetworkJudge(task, seed, self.deployed())
        self.networks: list[Network] = []
        self.weights: list[dict[str, th.Tensor]] = []
        self.curve: list[dict[str, Any]] = []

    def deployed(self) -> Network:
        network = to_controller(self.model)
        assert isinstance(network, Network)
        return network.centred()

    def _on_training_start(self) -> None:
        self.on_period()

    def _on_training_end(self) -> None:
        self.on_period()

    def on_period(self) -> None:
        model = self.model
        self.networks.append(self.deployed())
        self.weights.append({name: tensor.clone() for name, tensor in model.policy.state_dict().items()})
        _, degrees = self.judge(self.networks[-1])
        episodes = [episode["r"] for episode in model.ep_info_buffer or ()]
        point = {"steps": model.num_timesteps, "return": float(np.mean(episodes)) if episodes else None}
        self.curve.append({**point, "satisfaction": degrees.tolist()})
        for name, degree in zip(self.task.objectives, degrees, strict=True):
            record_objective(self.logger, f"satisfaction/{name}", degree)
        self.logger.dump(model.num_timesteps)
        self.progress("Training", model.num_timesteps / model._total_timesteps)


def learn(task: Task, base: Tuned | None, seed: int, folder: RunFolder | None, progress: Progress) -> Learned:
    """Train, keep the best policy by evaluation, and unless the spec says otherwise refine its output layer."""
    model = build_model(task, base, seed)
    model.checkpoint_path = folder.path / "interrupted.zip" if folder else False
    if folder is not None:
        model.set_logger(configure(str(folder.path / "tensorboard"), ["tensorboard"]))
    try:
        if isinstance(model, MaxMinFuzzyAC):
            learned = _learn_rules(task, model)
        else:
            learned = _learn_network(task, model, seed, progress)
    finally:
        if folder is not None:
            model.logger.close()
    _keep(learned, folder)
    refines = task.learner.algorithm == "maxmin_ppo" if task.learner.refine is None else task.learner.refine
    if refines and isinstance(network := learned.controller, Network):
        refined = refine(task, network, seed, lambda share: progress("Refining", share))
        learned.controller, learned.details["refined"] = refined, refined != network
        _take_last_layer(model, refined)
        _keep(learned, folder)
    return learned


def _keep(learned: Learned, folder: RunFolder | None) -> None:
    if folder is not None:
        folder.keep_controller("learned", learned.controller)
        learned.model.save(folder.path / "model.zip")


def _take_last_layer(model: BaseAlgorithm, network: Network) -> None:
    last = network.layers[-1]
    weights = {"action_net.weight": th.tensor(last.weight), "action_net.bias": th.tensor(last.bias)}
    model.policy.load_state_dict(weights, strict=False)


def _learn_rules(task: Task, model: MaxMinFuzzyAC) -> Learned:
    model.learn(task.learner.steps or MOST_TRIALS * task.steps)
    curve = [{"steps": trial["step"], "return": None, **trial} for trial in model.trials]
    details = {"failed_trials": model.failed_trials, "satisfied": model.satisfied, "rules": model.rule_table()}
    return Learned(to_controller(model), model, curve, details)


def _learn_network(task: Task, model: Any, seed: int, progress: Progress) -> Learned:
    learner, model.deployed_hold = task.learner, 1
    cost = 2000 + len(model.env.unwrapped.batch.model.advance.tape.code)  # of one step, in instructions
    total = learner.steps or int(np.clip(3e9 / cost, 150_000, 1_200_000))
    keeper = _KeepBest(task, seed, model, total // EVALUATIONS // model.n_envs, progress)
    model.learn(total, keeper)
    index, _ = keeper.judge.best(keeper.networks)
    network = keeper.networks[index]
    details = {"chosen_at": keeper.curve[index]["steps"], "backend": model.backend_in_use, "refined": False}
    model.policy.load_state_dict(keeper.weights[index])
    _take_last_layer(model, network)
    return Learned(network, model, keeper.curve, details)
