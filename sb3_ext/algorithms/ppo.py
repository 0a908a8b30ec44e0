"""The base class of `APLRPPO` and `MaxMinPPO`: their settings, training loop and logs."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, explained_variance, get_device
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.envs.batch import wiring_of
from gym_lyapunov.errors import InputError, count, flag, number, positive, require_known
from gym_lyapunov.files import PathLike
from sb3_ext.backend import BACKENDS, callbacks, choose_trainer, suits_the_kernels
from sb3_ext.checkpoints.durable import Durable, keywords_of
from sb3_ext.policies import MultiCriticCnnPolicy, MultiCriticMultiInputPolicy, MultiCriticPolicy
from sb3_ext.settings import typed
from sb3_ext.training import rollout, update
from sb3_ext.training.learner import ActorCriticPPO
from sb3_ext.training.update import Statistics

if TYPE_CHECKING:  # it loads numba
    from sb3_ext.backend.trainer import Trainer

LOG_POINTS = 200  # about how often one call of `learn` writes its logs, with `log_interval="auto"`


class SharedPPO(ActorCriticPPO):
    """SB3's PPO with separate actor and critic steps, checks for NaN, atomic saves and a compiled backend.

    Args:
        policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a policy class.
        env: The env to learn from, or its id.
        learning_rate: The actor's learning rate, or a schedule for it.
        value_learning_rate: The critics' learning rate, or a schedule for it. None means the actor's.
        separate_clipping: Whether to clip the actor's and the critics' gradients separately, so that large value errors
            cannot shrink the actor's step.
        backend: "compiled", "torch", or "auto", which compiles wherever that is the same algorithm.
        checkpoint_path: Where SIGINT and SIGTERM save the model. True means the TensorBoard run's folder, or else the
            working directory. False means nowhere.
        **kwargs: The keywords of SB3's PPO. `device="auto"` is the CPU for a policy that the kernels can train, and
            otherwise a GPU if there is one.

    Attributes:
        deployed_hold: If it is set, `to_controller` holds each action for this many samples, whatever the training env
            did.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MultiCriticPolicy,
        "CnnPolicy": MultiCriticCnnPolicy,
        "MultiInputPolicy": MultiCriticMultiInputPolicy,
    }
    _resumed = (*Durable._resumed, "_generators")

    deployed_hold: int
    _trainer: "Trainer | None" = None

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule,
        *,
        value_learning_rate: float | Schedule | None = 1e-3,
        separate_clipping: bool = True,
        backend: Literal["auto", "torch", "compiled"] = "auto",
        checkpoint_path: PathLike | bool = True,
        **kwargs: Any,
    ) -> None:
        require_known("keyword", kwargs, keywords_of(type(self)))
        kwargs = typed(kwargs, type(self))
        self.value_learning_rate = value_learning_rate
        self.separate_clipping = flag("separate_clipping", separate_clipping)
        self.backend = backend
        self.checkpoint_path = checkpoint_path
        for name in kwargs.keys() & {"n_steps", "batch_size"}:  # PPO divides by these before `_setup_model`
            needs_two_samples = name == "batch_size" and kwargs.get("normalize_advantage", True)
            kwargs[name] = count(name, kwargs[name], 2 if needs_two_samples else 1)
        kwargs["policy_kwargs"] = dict(kwargs.get("policy_kwargs") or {})
        self._picks_its_device = kwargs.get("device", "auto") == "auto"
        if self._picks_its_device:
            kwargs["device"] = "cpu"
        super().__init__(policy, env, learning_rate, **kwargs)  # type: ignore[arg-type]

    def _setup_model(self) -> None:
        """Settings are checked here, because `load` sets them without the constructor."""
        require_known("backend", [self.backend], BACKENDS)
        for name in ("n_steps", "batch_size", "n_epochs"):
            setattr(self, name, count(name, getattr(self, name)))
        for name, low, high in (
            ("gamma", 0, 1),
            ("gae_lambda", 0, 1),
            ("vf_coef", 0, math.inf),
            ("ent_coef", -math.inf, math.inf),
        ):
            setattr(self, name, number(name, getattr(self, name), low, high))
        for name in ("max_grad_norm", "target_kl"):
            if getattr(self, name) not in (None, math.inf):
                positive(name, getattr(self, name))
        for name in ("learning_rate", "value_learning_rate", "clip_range", "clip_range_vf"):
            if (setting := getattr(self, name)) is not None:
                number(name, setting(1.0) if callable(setting) else setting, 0)
        if self.rollout_buffer_class not in (None, RolloutBuffer, DictRolloutBuffer):
            raise InputError(f"{type(self).__name__} fills SB3's own rollout buffer, and takes no other class")
        super()._setup_model()
        # The policy had to be built on the CPU to tell whether the kernels can train it. If not, it moves to the GPU.
        if self._picks_its_device and get_device("auto") != self.device and not suits_the_kernels(self):
            self.device = get_device("auto")
            super()._setup_model()
        if (wiring := wiring_of(self.observation_space)) is not None and wiring["drive"].get("mode") == "correct":
            for parameter in self.policy.action_net.parameters():  # even a small random correction can spoil its base
                parameter.data.zero_()
        value_rate = self.value_learning_rate
        self._value_schedule = self.lr_schedule if value_rate is None else FloatSchedule(value_rate)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed SB3's generators, and the kernels' two for action noise and for the order of minibatches."""
        super().set_random_seed(seed)
        if seed is not None or not hasattr(self, "_generators"):
            entropy = int(np.random.randint(2**31)) if seed is None else seed
            self._generators = np.random.default_rng([entropy, 1]).spawn(2)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_trainer", "_value_schedule", "_generators", "_statistics"]

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train as SB3's PPO does, but write the logs after the update that they describe.

        Args:
            total_timesteps: The env steps to take, summed over the envs. It is rounded up to whole rollouts.
            callback: A callback or a list of them. One that may act on every step rules out the compiled backend.
            log_interval: The rollouts between logs. "auto" writes about 200 logs in a long run, and None writes none.
            tb_log_name: The name of the TensorBoard run. None means the name of the class.
            reset_num_timesteps: False continues the step count and the logs and, after `load`, the saved run.
            progress_bar: Whether to show SB3's progress bar.

        Returns:
            The model itself.

        Raises:
            InputError: If `backend="compiled"` cannot run this policy, env or callback.
            NonFiniteError: If a reward, an observation or a gradient is not finite.
        """
        name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, name, progress_bar
        )
        assert self.env is not None
        rollout_size = self.n_steps * self.n_envs
        remaining = -(-(total_timesteps - self.num_timesteps) // rollout_size)  # rollouts, rounded up
        iteration = 0
        interval = math.inf
        if log_interval and self.logger.output_formats:
            interval = max(1, remaining // LOG_POINTS) if log_interval == "auto" else log_interval
        with self._checkpoint_on_signals(), choose_trainer(self, callback) as self._trainer:
            callback.on_training_start(locals(), globals())
            while iteration < remaining and self._signal is None:
                wanted = min(remaining - iteration, interval - iteration % interval)
                if not (taken := self._iterate(callback, int(wanted))):
                    break
                iteration += taken
                if iteration % interval == 0 or (iteration == remaining and log_interval):
                    self._record_update()
                    self.dump_logs(iteration)
            callback.on_training_end()
        self._trainer = None
        return self

    def _iterate(self, callback: BaseCallback, max_iterations: int) -> int:
        """Run a rollout and an update, or several while no callback is due. Returns their number, or 0 to stop."""
        assert self.env is not None
        if self._trainer is not None:
            self._trainer.notice_changes()
        quiet = callbacks.quiet_steps(callback, self) // self.n_steps
        if self._trainer is not None and self._trainer.fuses and quiet:
            self._updating = True
            taken, self._statistics = self._trainer.fast_forward(callback, min(max_iterations, quiet))
        else:
            uninterrupted = quiet and self._trainer is not None and self._trainer.lanes is not None
            # A callback or a signal may save in mid-rollout. It must then store the state at the rollout's start.
            may_be_saved = not quiet or (not uninterrupted and self.checkpoint_path is not False)
            self._safe_point = self._capture() if may_be_saved else None
            self._updating = bool(uninterrupted)
            continue_training = self.collect_rollouts(self.env, callback, self.rollout_buffer, self.n_steps)
            self._safe_point = None
            self._updating = continue_training
            taken = int(continue_training)
            if continue_training:
                self.train()
        self._updating = False
        self._current_progress_remaining = max(0.0, 1.0 - self.num_timesteps / self._total_timesteps)
        return taken

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the model's own rollout buffer from its own env, on the backend in use."""
        if self._trainer is None:
            objective_advantages = rollout.collect(self, callback, rollout.TorchActor(self))
        else:
            objective_advantages = self._trainer.collect(callback)
        if objective_advantages is None:
            return False
        self.rollout_buffer.advantages[...] = self._actor_advantages(objective_advantages)
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        """Update the actor and the critics from the rollout buffer, on the backend in use."""
        rates = self.rates_at(self.num_timesteps)
        self._statistics = update.update(self, rates) if self._trainer is None else self._trainer.update(rates)

    def _actor_advantages(self, objective_advantages: np.ndarray) -> np.ndarray:
        """The actor's advantages (steps, envs), from those of each objective (steps, envs, objectives)."""
        return objective_advantages[..., 0]

    def _record_update(self) -> None:
        stats: Statistics = self._statistics
        rates = self.rates_at(self.num_timesteps)
        buffer = self.rollout_buffer
        value_loss = float(stats.value_losses.mean())
        values = {
            **{name: getattr(stats, name) for name in Statistics._fields[:5]},
            "value_loss": value_loss,
            "loss": stats.policy_gradient_loss + self.ent_coef * stats.entropy_loss + self.vf_coef * value_loss,
            "explained_variance": explained_variance(buffer.values.flatten(), buffer.returns.flatten()),
            "learning_rate": rates.policy,
            "value_learning_rate": rates.value,
            "clip_range": rates.clip,
        }
        if hasattr(self.policy, "log_std"):
            values["std"] = self.policy.log_std.exp().mean().item()
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
