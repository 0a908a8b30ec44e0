"""Max-min learning by analytic policy gradients, through the traced plant of one of our envs."""

from typing import ClassVar, Literal, Self

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.controllers import Layer
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import InputError, count, number, positive, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.synthesis.runs import BaseRequirements, Draws, Runs
from gym_lyapunov.synthesis.trajectory_loss import LossResult, TrajectoryLoss, steps_for
from sb3_ext.algorithms.ppo import LOG_POINTS
from sb3_ext.backend.callbacks import members, pass_at_once
from sb3_ext.checkpoints.durable import Durable
from sb3_ext.checkpoints.provenance import altering_layers, env_model
from sb3_ext.envs.vector_rewards import record_objective, with_float_reward
from sb3_ext.policies import DeterministicPolicy, EagerAdam, linear_layers, start_flat

INITIAL_RATE = 0.03
HIDDEN_UNITS = 24
RUNS = 32
MAX_WEIGHTS = 20_000  # each is an instruction of the compiled run, and several of its gradient
_MAX_RUNS = 4096
_OUTPUT_RATE_FACTOR = (
    0.1  # the last layer's learning rate is lower, because each of its weights moves the action directly
)
_WARM_UP = 50  # updates, over which the rate rises. Adam's first steps are as long as the rate, whatever the gradient
_BETAS = (0.9, 0.99)  # the gradient jumps whenever the level moves, so Adam's second moment has a short memory
_PATIENCE = 100  # failed updates, over which the level falls by one step
_HIGHEST_LEVEL = 1.02  # a little room to spare
# In this last part of the steps, the level stays at or below the best one reached. A level that is out of reach would
# spoil the balance between the objectives.
_FINAL_FRACTION = 0.15
_ROUNDING = 1e-9
_SIGNS = {"plain": 1.0, "negated": -1.0}


class MaxMinAPG(Durable):
    """Analytic policy gradients (APG) that raise the worst objective of the worst run.

    It differentiates whole runs of the traced closed loop, so it needs one of this package's envs. It learns from the
    env's objectives and limits, not from its reward, and never steps the env itself. The loss is how far the runs fall
    short of a target `level` of satisfaction. That rises when all runs reach it, and falls slowly while they fail.

    Args:
        policy: "MlpPolicy", which is `DeterministicPolicy`, or a subclass of that.
        env: One of this package's envs, or its id. No wrapper may change its observations or actions.
        learning_rate: Adam's learning rate, or a schedule for it. It is ramped up over the first 50 updates, and the
            last layer takes a tenth of it. The default None falls linearly from 0.03 to 0 over each call of `learn`.
        n_runs: The runs in each update, up to 4096. A quarter are the hardest of the update before. Default 32.
        level_step: How far the level is set above the satisfaction that the runs have reached. Default 0.02.
        gradient: "negated" reverses the gradient, for ablations. Default "plain".
        policy_kwargs: As for PPO, without the optimiser: an MLP of tanh or ReLU units with up to 20,000 weights. The
            default None gives 24 tanh units that do not read the observation's progress features.
        checkpoint_path: Where SIGINT and SIGTERM save the model. The default True means the TensorBoard run's folder,
            or else the working directory. False means nowhere.
        tensorboard_log: The folder for TensorBoard logs. Default None, for no logs.
        verbose: 0 prints nothing, and 1 prints the logs. Default 0.
        seed: The seed of the random generators and the env. Default None, for a different run each time.
        device: Ignored, because it always runs on the CPU. Default "auto".

    Attributes:
        objectives: The names of the objectives.
        level: The satisfaction that the next update aims at, from 0 to 1.02.

    Raises:
        InputError: If a setting is out of range, or the env or the policy cannot be differentiated.

    Example:
        >>> from sb3_ext import MaxMinAPG, to_controller
        >>> model = MaxMinAPG("MlpPolicy", "CartPoleLyapunov-v0", seed=0).learn(10_000)
        >>> to_controller(model).kind
        'network'
    """

    policy: DeterministicPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": DeterministicPolicy}
    _resumed = (*Durable._resumed, "_hardest", "_breaches")
    own_setting = "level_step"
    score_checks = 64  # for `BestScoreCallback`, since the worst case changes much from update to update

    def __init__(
        self,
        policy: str | type[DeterministicPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        *,
        n_runs: int = RUNS,
        level_step: float = 0.02,
        gradient: Literal["plain", "negated"] = "plain",
        policy_kwargs: dict[str, object] | None = None,
        checkpoint_path: PathLike | bool = True,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,  # type: ignore[arg-type]
            policy_kwargs=dict(policy_kwargs or {}),
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=seed,
            device="cpu",  # the runs are machine code for the processor
            support_multi_env=True,
        )
        self.n_runs = n_runs
        self.level_step = level_step
        self.gradient = gradient
        self.checkpoint_path = checkpoint_path
        self.objectives: list[str] = []
        self.level = self._best = 0.0
        self.further: BaseRequirements | None = None  # `design` sets it, for a correction
        self._hardest: Runs | None = None
        self._breaches: Runs | None = None
        self._assessed: LossResult | None = None  # in the last update
        if _init_setup_model:
            self._setup_model()

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return Durable._wrap_env(with_float_reward(env), verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        require_known("gradient", [self.gradient], _SIGNS)
        self.n_runs = count("n_runs", self.n_runs, 1, _MAX_RUNS)
        self.level_step = positive("level_step", self.level_step)
        if fixed := sorted(self.policy_kwargs.keys() & {"optimizer_class", "optimizer_kwargs"}):
            raise InputError(f"MaxMinAPG always uses its own Adam, so policy_kwargs cannot have {fixed[0]}")
        decaying = LinearSchedule(INITIAL_RATE, 0.0, 1.0)
        self.lr_schedule = FloatSchedule(decaying if self.learning_rate is None else self.learning_rate)
        number("learning_rate", self.lr_schedule(1.0), 0)
        self.set_random_seed(self.seed)
        self.device = th.device("cpu")
        model = None if self.objectives else self._traced()  # a loaded model needs no env
        if model is not None:
            self.objectives = list(model.card.objectives)
            self.policy_kwargs = {
                "net_arch": [HIDDEN_UNITS],
                "actor_inputs": model.features.n_sensed,
                **self.policy_kwargs,
            }
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs
        )
        *hidden, last = self._actor()[0]
        groups = [{"params": [part for layer in own for part in layer.parameters()]} for own in (hidden, [last])]
        self.policy.optimizer = EagerAdam(groups, betas=_BETAS, fused=True)
        if model is not None:
            start_flat(self.policy, model.action_at_rest)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed SB3's generators, and the draws of each update's runs."""
        super().set_random_seed(seed)
        if seed is not None or not hasattr(self, "_entropy"):
            self._entropy = int(np.random.randint(2**31)) if seed is None else seed

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_hardest", "_breaches", "_assessed", "further"]

    def _traced(self) -> EnvModel:
        """The env's traced model, provided that no wrapper changes what the policy sees or does."""
        if self.env is None:
            raise InputError("MaxMinAPG needs an env, whose plant it differentiates")
        if (model := env_model(self.env.unwrapped)) is None:
            raise InputError(
                "MaxMinAPG differentiates the plant, and this env has no traced model. Use MaxMinPPO, which learns "
                "from any env's steps, or build the env with make_env."
            )
        altering = altering_layers(self.env)
        if self._vec_normalize_env is not None:
            altering = [*altering, "VecNormalize"]
        if altering:
            raise InputError(f"MaxMinAPG cannot differentiate through {altering[0]}. Leave it out, or use MaxMinPPO.")
        return model

    def _actor(self) -> tuple[list[th.nn.Linear], list[str]]:
        """The actor's linear layers, and the name of the activation after each."""
        found = linear_layers(self.policy.mlp_extractor.policy_net, self.policy.action_net)
        if found is None or self.policy.squash_output:
            raise InputError("MaxMinAPG needs a plain MLP of tanh or ReLU units")
        if (size := sum(part.numel() for layer in found[0] for part in layer.parameters())) > MAX_WEIGHTS:
            raise InputError(f"the actor has {size:,} weights, and the limit of MaxMinAPG is {MAX_WEIGHTS:,}")
        return found

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str = "MaxMinAPG",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train by gradient descent on batches of whole runs.

        Args:
            total_timesteps: The steps to simulate, summed over all runs. The last update may overshoot it.
            callback: A callback or a list of them. They are called between updates, and see no episodes.
            log_interval: The updates between logs. "auto" writes at most about 200 logs, and None writes none.
            tb_log_name: The name of the TensorBoard run.
            reset_num_timesteps: False continues the step count and the logs and, after `load`, the saved run.
            progress_bar: Whether to show SB3's progress bar.

        Returns:
            The model itself.

        Raises:
            InputError: If the env cannot be differentiated, or a callback waits for a number of episodes.
        """
        model = self._traced()
        earlier = self.provenance
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if any(isinstance(member, StopTrainingOnMaxEpisodes) for member in members(callback)):
            raise InputError("MaxMinAPG steps through no episodes. Give total_timesteps in place of that callback.")
        self.objectives = list(model.card.objectives)
        if reset_num_timesteps or earlier is None or earlier["env"].get("model") != model.digest:
            self._hardest = self._breaches = None
            self.level = self._best = 0.0
        linear, activations = self._actor()
        shapes = [
            Layer(weight=layer.weight.numpy(force=True), bias=layer.bias.numpy(force=True), activation=activation)  # type: ignore[arg-type]
            for layer, activation in zip(linear, activations, strict=True)
        ]
        score_under_errors = 0.0 if self.further is None else self.further.score_under_errors
        loss = TrajectoryLoss(model, shapes, score_under_errors)
        draws = Draws(model, self._entropy, self.further)
        continue_training = True
        logged = self.num_timesteps
        with self._checkpoint_on_signals():
            callback.on_training_start(locals(), globals())
            while continue_training and self.num_timesteps < total_timesteps and self._signal is None:
                steps_per_run = -(-steps_for(model, self.level) // model.hold)  # rounded up
                steps = steps_per_run * self.n_runs
                callback.on_rollout_start()
                self._updating = True
                runs = draws(self._n_updates, self.n_runs, self._hardest, self._breaches)
                self._assessed = self._update(loss, runs)
                self._updating = False
                continue_training = pass_at_once(callback, self, -(-steps // self.n_envs))
                callback.on_rollout_end()
                self._current_progress_remaining = max(0.0, 1 - self.num_timesteps / total_timesteps)
                if log_interval == "auto":
                    due = self.num_timesteps >= min(logged + total_timesteps / LOG_POINTS, total_timesteps)
                else:
                    due = bool(log_interval and self._n_updates % log_interval == 0)
                if due and self.logger.output_formats:
                    self.dump_logs()
                    logged = self.num_timesteps
            callback.on_training_end()
        return self

    def _update(self, loss: TrajectoryLoss, runs: Runs) -> LossResult:
        """Take one Adam step on the loss of these runs, keep the hardest of them, and move the level."""
        hidden, last = self.policy.optimizer.param_groups
        parameters = [*hidden["params"], *last["params"]]
        flat_weights = np.concatenate([parameter.numpy(force=True).ravel() for parameter in parameters])
        assessed = loss(runs, flat_weights, self.level)
        direction = th.from_numpy(_SIGNS[self.gradient] * assessed.direction).float()
        for parameter, gradient in zip(
            parameters, direction.split([parameter.numel() for parameter in parameters]), strict=True
        ):
            parameter.grad = gradient.view_as(parameter)

        progress_remaining = 1 - self.num_timesteps / self._total_timesteps
        rate = number("the scheduled learning rate", self.lr_schedule(progress_remaining), 0)
        self._n_updates += 1
        hidden["lr"] = rate * min(1.0, self._n_updates / _WARM_UP)
        last["lr"] = _OUTPUT_RATE_FACTOR * hidden["lr"]
        self.policy.optimizer.step()

        self._hardest = runs.hardest(assessed.shortfall)
        self._breaches = runs.breaches(assessed.broken, self._breaches)
        self._move_level(assessed.reached, progress_remaining)
        return assessed

    def _move_level(self, reached: float, progress_remaining: float) -> None:
        if reached >= self.level - _ROUNDING:
            self.level = min(reached + self.level_step, _HIGHEST_LEVEL)
        else:
            self.level = max(self.level - self.level_step / _PATIENCE, 0.0)
        self._best = float(np.fmax(self._best, reached))
        if progress_remaining < _FINAL_FRACTION:
            self.level = min(self.level, self._best)

    def dump_logs(self) -> None:
        """Write the level, the loss and each objective's lowest satisfaction in the last update."""
        if (assessed := self._assessed) is None:
            return
        for name, satisfaction in zip(self.objectives, assessed.degrees.min(axis=0), strict=True):
            if np.isfinite(satisfaction):
                record_objective(self.logger, f"objective_satisfaction/{name}", np.clip(satisfaction, 0, 1))
        self.logger.record("train/level", self.level)
        self.logger.record("train/loss", float(np.log1p(assessed.shortfall).mean()))
        self.logger.record("train/limit_violations", float(assessed.exceeded.mean()))
        self.logger.record("train/learning_rate", self.policy.optimizer.param_groups[0]["lr"])
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
