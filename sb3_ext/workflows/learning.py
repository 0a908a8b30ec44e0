"""The learned controller, as one of the methods of a design."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger, configure

from gym_lyapunov.controllers import MPC, Controller, Network
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.export.footprint import footprint
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, LearningMethod
from gym_lyapunov.report.result import LEAST_GAIN, CurvePoint, Learning, NetworkTraining, RuleTraining
from gym_lyapunov.synthesis.mpc.teaching import Student, student_of
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError
from gym_lyapunov.synthesis.safeguards import Safeguards
from gym_lyapunov.synthesis.trajectory_loss import steps_for
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.apg import MaxMinAPG
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.checkpoints.durable import Durable
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.convert import to_controller
from sb3_ext.torch_threads import one_torch_thread
from sb3_ext.workflows.keeping import ShowProgress, Trained, train_and_keep_the_best
from sb3_ext.workflows.model_setup import apg_model, cloned_model, fuzzy_model, ppo_model

_MPC_LEAD = 0.15  # of score: about what a correction gains on a simpler controller
_MAX_TRIALS = 60  # of the fuzzy learner

# Budgets count instructions and not seconds, so that a seed gives the same result every time.
_PPO_BUDGET = 3e9  # for all training
_PPO_OVERHEAD = 2000  # for the networks in each step
_MIN_PPO_STEPS = 150_000
_MAX_PPO_STEPS = 1_200_000
_APG_BUDGET = 4e10  # for all training
_PER_WEIGHT = 6  # for each of the actor's weights in each step
_MIN_APG_UPDATES = 300
_MAX_APG_UPDATES = 2000
_PPO_EVALUATIONS = 60
_APG_EVALUATIONS = 20


class Learned(LearningMethod):
    """The design method that trains a controller.

    By default it runs `MaxMinAPG` on a correction to the best tuned controller. Where that controller scores 0, PPO
    explores first. An MPC is corrected without its solver and, if it fails so, the correction first imitates it.
    The spec's `learner` can choose another algorithm.
    """

    def check(self, task: Task, seed: int) -> None:
        """Build the untrained model, so that bad settings of the spec's `learner` are refused early."""
        with one_torch_thread(), suppress(UnsuitedError):  # `fit` reports a network that is too large
            if task.learner.algorithm == "maxmin_fuzzy":
                fuzzy_model(task, seed)
            elif task.learner.algorithm != "maxmin_apg":
                ppo_model(task, None, False, seed)
            elif task.learner.settings or task.learner.episode:
                apg_model(task, None, seed)

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """Train the spec's learner, from the best of the tuned controllers that it needs, if there is one."""
        earlier = {name: each for name, each in earlier.items() if _leaves_room(task, each)} or earlier
        base = _best_start(earlier)
        student = None
        if base is not None and isinstance(mpc := earlier[base].controller, MPC):
            student = student_of(task, mpc, context.seed)
            working = {name: each for name, each in earlier.items() if name != base and each.has_margins and each.score}
            if working and not student.score:  # a correction to one that works is surer than an imitation
                base = _best_start(working)
                student = None
        if not task.learner.max_min:  # the papers' own learners are judged by the margins, and no more
            task = task.with_margins("none")
        with one_torch_thread(), _logger(context.folder) as logger:
            if task.learner.algorithm == "maxmin_fuzzy":
                return _learn_rules(task, context, logger)
            return replace(_learn_network(task, earlier, base, student, context, logger), base=base)


def _leaves_room(task: Task, tuned: Candidate) -> bool:
    """Whether the chip may have time for a correction to this controller. An MPC loses its solver for that."""
    if task.chip is None or not isinstance(tuned.controller, MPC):
        return tuned.fits
    base = tuned.controller.model_copy(update={"iterations": 0})
    return footprint(base, task.chip.core, single=True).instructions < task.instruction_budget


def _best_start(tuned: Mapping[str, Candidate]) -> str | None:
    """An MPC must lead by far, since a correction to it costs more to train and run, and is harder to prove."""

    def rank(name: str) -> tuple[bool, float, float]:
        own = tuned[name]
        handicap = _MPC_LEAD if own.controller.iterates else 0.0
        return own.has_margins, own.score - handicap, own.merit or 0.0

    return max(tuned, key=rank, default=None)


@contextmanager
def _logger(folder: RunFolder | None) -> Iterator[Logger]:
    logger = Logger(None, []) if folder is None else configure(str(folder.path / "tensorboard"), ["tensorboard"])
    try:
        yield logger
    finally:
        logger.close()


def _attach(model: Durable, context: DesignContext, logger: Logger) -> None:
    model.checkpoint_path = False if context.folder is None else context.folder.path / "interrupted.zip"
    model.set_logger(logger)


def _keep(controller: Controller, model: BaseAlgorithm, folder: RunFolder | None) -> None:
    if folder is not None:
        folder.keep_controller(Learned.name, controller)
        model.save(folder.path / "model.zip")


def _learn_rules(task: Task, context: DesignContext, logger: Logger) -> Candidate:
    model = fuzzy_model(task, context.seed)
    _attach(model, context, logger)
    steps = task.learner.steps or _MAX_TRIALS * task.steps
    model.learn(steps, ShowProgress(task.steps, partial(context.progress, "Training")))
    controller = to_controller(model)
    _keep(controller, model, context.folder)
    curve = [CurvePoint(trial["step"], trial["satisfaction"], trial=dict(trial)) for trial in model.trials]
    training = RuleTraining(model.failed_trials, model.satisfied, model.rule_table())
    return Candidate(
        controller, learning=Learning(task.learner.algorithm, model.num_timesteps, curve, training), model=model
    )


def _learn_network(
    task: Task,
    tuned: Mapping[str, Candidate],
    name: str | None,
    student: Student | None,
    context: DesignContext,
    logger: Logger,
) -> Candidate:
    """Train a network, starting from the tuned controller of this name, or from scratch for None.

    If that is an MPC, the `student` is its form without a solver.
    """
    start = None if name is None else tuned[name]
    learner = task.learner
    teacher = None
    if start is not None and student is not None:
        teacher = student.teacher if start.score > 0 else None
        start = Candidate(student.base, score=student.score, has_margins=student.score > 0)
    base = None if start is None else Safeguards(task, start.controller, context.seed)
    base_works = start is not None and start.score > 0

    def train(model: SharedPPO | MaxMinAPG, stage: str, steps: int, evaluations: int) -> Trained:
        _attach(model, context, logger)
        trained = train_and_keep_the_best(
            task, context.seed, model, steps, evaluations, partial(context.progress, stage)
        )
        _keep(trained.network, model, context.folder)
        return trained

    def candidate(
        model: BaseAlgorithm, network: Network, curve: list[CurvePoint], training: NetworkTraining
    ) -> Candidate:
        return Candidate(
            network, learning=Learning(learner.algorithm, model.num_timesteps, curve, training), model=model
        )

    if start is not None and base_works and learner.algorithm == "maxmin_apg":
        no_room = start.score > 1 - LEAST_GAIN or (teacher is None and context.at_the_bound(str(name)))
        nothing_to_gain = start.has_margins and (start.score == 1 or (no_room and not learner.steps))
        safeguards = Safeguards(task, start.controller, context.seed, trains=not nothing_to_gain)
        model = apg_model(task, safeguards, context.seed)
        steps = 0 if nothing_to_gain else learner.steps or _affordable_apg_steps(model, start.score)
        found = train(model, "Training", steps, _APG_EVALUATIONS)
        return candidate(model, found.network, found.curve, NetworkTraining(found.chosen_at, None))

    if base is not None and teacher is not None and learner.algorithm == "maxmin_apg":
        context.progress("Imitating the MPC", 0.0)
        model = cloned_model(task, base, teacher, context.seed)
        context.progress("Imitating the MPC", 1.0)
        steps = learner.steps or _affordable_apg_steps(model, tuned[str(name)].score)
        found = train(model, "Refining", steps, _APG_EVALUATIONS)
        return candidate(model, found.network, found.curve, NetworkTraining(found.chosen_at, None, imitated=True))

    explorer = ppo_model(task, base, base_works, context.seed)
    first = train(explorer, "Training", learner.steps or _affordable_ppo_steps(explorer), _PPO_EVALUATIONS)
    training = NetworkTraining(first.chosen_at, explorer.backend_in_use)
    if first.perfect or not (learner.max_min if learner.refine is None else learner.refine):
        return candidate(explorer, first.network, first.curve, training)

    model = apg_model(task, base, context.seed, explorer)
    model.num_timesteps = explorer.num_timesteps  # so that the curve goes on
    second = train(model, "Refining", _affordable_apg_steps(model, first.score), _APG_EVALUATIONS)
    training = replace(training, explored=explorer.num_timesteps)
    if second.chosen_at > explorer.num_timesteps:
        training = replace(training, chosen_at=second.chosen_at, refined=True)
    return candidate(model, second.network, first.curve + second.curve, training)


def _traced(model: BaseAlgorithm) -> EnvModel:
    assert model.env is not None
    traced = env_model(model.env.unwrapped)
    assert traced is not None
    return traced


def _affordable_ppo_steps(model: SharedPPO) -> int:
    cost_per_step = _PPO_OVERHEAD + len(_traced(model).advance.tape.code)
    return int(np.clip(_PPO_BUDGET / cost_per_step, _MIN_PPO_STEPS, _MAX_PPO_STEPS))


def _affordable_apg_steps(model: MaxMinAPG, level: float) -> int:
    weights = sum(part.numel() for group in model.policy.optimizer.param_groups for part in group["params"])
    cost_per_step = len(_traced(model).advance.tape.code) + _PER_WEIGHT * weights
    steps_per_update = steps_for(_traced(model), level) * model.n_runs
    return steps_per_update * int(
        np.clip(_APG_BUDGET / cost_per_step / steps_per_update, _MIN_APG_UPDATES, _MAX_APG_UPDATES)
    )
