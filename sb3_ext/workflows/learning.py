"""The learned controller, as one of the methods of a design."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import configure

from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.design.folder import RunFolder
from gym_lyapunov.design.methods import Candidate, Method, Run
from gym_lyapunov.progress import Progress
from gym_lyapunov.report.result import CurvePoint, Learning, NetworkTraining, RuleTraining
from gym_lyapunov.synthesis.refinement import NetworkJudge, refine
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.convert import to_controller
from sb3_ext.envs.vector_rewards import record_objective
from sb3_ext.workflows.model_setup import build_model

_EVALUATIONS = 60
_MOST_TRIALS = 60  # of the fuzzy learner
_BUDGET, _STEP_OVERHEAD = 3e9, 2000  # instructions: for all training, and for the networks in each step
_FEWEST_STEPS, _MOST_STEPS = 150_000, 1_200_000
_BASES = ("lqr", "pid")


class Learned(Method):
    """Trains, keeps the best policy by evaluation, and unless the spec says otherwise refines its output layer."""

    name = "learned"

    def needs(self, task: Task) -> tuple[str, ...]:
        """The learner may add a correction to the better of the tuned controllers."""
        learner = task.learner
        corrects = learner.algorithm == "maxmin_ppo" if learner.correct is None else learner.correct
        return _BASES if corrects and not learner.subcontrollers else ()

    def check(self, task: Task, seed: int) -> None:
        with _one_torch_thread():
            build_model(task, None, seed)

    def fit(self, task: Task, run: Run, earlier: Mapping[str, Candidate]) -> Candidate:
        merits = {name: earlier[name].merit or 0.0 for name in self.needs(task) if name in earlier}
        base = max(merits, key=merits.__getitem__, default=None)
        if task.learner.algorithm != "maxmin_ppo":  # the papers' own learners are judged by the margins, and no more
            task = task.with_margins("none")
        with _one_torch_thread():
            model = build_model(task, None if base is None else earlier[base].controller, run.seed)
            with _logged(model, run.folder):
                if isinstance(model, MaxMinFuzzyAC):
                    controller, learning = _learn_rules(task, model, run)
                else:
                    controller, learning = _learn_network(task, model, run)
        return Candidate(controller, base=base, learning=learning, model=model)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The networks are tiny, so more threads only wait on each other. The first weights depend on their number, too."""
    before = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(before)


@contextmanager
def _logged(model: SharedPPO | MaxMinFuzzyAC, folder: RunFolder | None) -> Iterator[None]:
    if folder is None:
        model.checkpoint_path = False
        yield
        return
    model.checkpoint_path = folder.path / "interrupted.zip"
    model.set_logger(configure(str(folder.path / "tensorboard"), ["tensorboard"]))
    try:
        yield
    finally:
        model.logger.close()


def _learn_rules(task: Task, model: MaxMinFuzzyAC, run: Run) -> tuple[Controller, Learning]:
    model.learn(task.learner.steps or _MOST_TRIALS * task.steps, _ShowProgress(task.steps, run.progress))
    controller = to_controller(model)
    _keep(controller, model, run.folder)
    curve = [CurvePoint(trial["step"], trial["satisfaction"], trial=dict(trial)) for trial in model.trials]
    training = RuleTraining(model.failed_trials, model.satisfied, model.rule_table())
    return controller, Learning(task.learner.algorithm, model.num_timesteps, curve, training)


def _learn_network(task: Task, model: SharedPPO, run: Run) -> tuple[Controller, Learning]:
    learner, model.deployed_hold = task.learner, 1
    total = learner.steps or _affordable_steps(model)
    keeper = _KeepBest(task, run.seed, model, total // _EVALUATIONS // model.n_envs, run.progress)
    model.learn(total, keeper)
    best = keeper.judge.best(keeper.networks)
    network = trained = keeper.networks[best]
    model.policy.load_state_dict(keeper.weights[best])
    _take_last_layer(model, trained)
    _keep(trained, model, run.folder)

    refines = learner.algorithm == "maxmin_ppo" if learner.refine is None else learner.refine
    if refines:
        network = refine(task, trained, run.seed, lambda share: run.progress("Refining", share))
        _take_last_layer(model, network)
        _keep(network, model, run.folder)
    training = NetworkTraining(keeper.curve[best].steps, model.backend_in_use, refined=network != trained)
    return network, Learning(learner.algorithm, model.num_timesteps, keeper.curve, training)


def _affordable_steps(model: SharedPPO) -> int:
    assert model.env is not None
    traced = env_model(model.env.unwrapped)
    assert traced is not None
    return int(np.clip(_BUDGET / (_STEP_OVERHEAD + len(traced.advance.tape.code)), _FEWEST_STEPS, _MOST_STEPS))


def _keep(controller: Controller, model: BaseAlgorithm, folder: RunFolder | None) -> None:
    if folder is not None:
        folder.keep_controller(Learned.name, controller)
        model.save(folder.path / "model.zip")


def _take_last_layer(model: BaseAlgorithm, network: Network) -> None:
    last = network.layers[-1]
    weights = {"action_net.weight": th.tensor(last.weight), "action_net.bias": th.tensor(last.bias)}
    model.policy.load_state_dict(weights, strict=False)


class _ShowProgress(PeriodicCallback):
    def __init__(self, period: int, progress: Progress) -> None:
        super().__init__(period)
        self.progress = progress

    def on_period(self) -> None:
        self.progress("Training", self.model.num_timesteps / self.model._total_timesteps)


class _KeepBest(_ShowProgress):
    """Scores the deployed form of the policy now and then. PPO often collapses late, so the last is not the best."""

    def __init__(self, task: Task, seed: int, model: SharedPPO, period: int, progress: Progress) -> None:
        super().__init__(period, progress)
        self.model, self.task = model, task
        self.judge = NetworkJudge(task, seed, self.deployed())
        self.networks: list[Network] = []
        self.weights: list[dict[str, th.Tensor]] = []
        self.curve: list[CurvePoint] = []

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
        degrees = self.judge.satisfactions(self.networks[-1])
        episodes = [episode["r"] for episode in model.ep_info_buffer or ()]
        mean_return = float(np.mean(episodes)) if episodes else None
        self.curve.append(CurvePoint(model.num_timesteps, degrees.tolist(), mean_return))
        for name, degree in zip(self.task.objectives, degrees, strict=True):
            record_objective(self.logger, f"satisfaction/{name}", degree)
        self.logger.dump(model.num_timesteps)
        super().on_period()
