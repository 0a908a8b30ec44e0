"""rl-zoo's ExperimentManager, with each of its silent surprises replaced by the expected result or an error."""

import contextlib
import sys
from collections import OrderedDict
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3 import ALGOS, exp_manager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.envs import is_ours
from gym_lyapunov.envs.suite import SCORED_IDS
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import read_yaml, require_room
from sb3_ext.callbacks.evaluation import MaxMinEvalCallback
from sb3_ext.callbacks.monitoring import ControlCallback
from sb3_ext.callbacks.selection import BestScoreCallback
from sb3_ext.checkpoints.durable import Durable, require_whole
from sb3_ext.checkpoints.signals import held_signals
from sb3_ext.workflows import hyperparams as settings
from sb3_ext.workflows.zoo.models import use_own_statistics
from sb3_ext.workflows.zoo.search import MaxMinTrialCallback

ZOO_KEYS = (
    "n_timesteps",
    "n_envs",
    "normalize",
    "frame_stack",
    "env_kwargs",
    "monitor_kwargs",
    "env_wrapper",
    "vec_env_wrapper",
    "callback",
    "noise_type",
    "noise_std",
)
_EVALUATIONS = 10  # at most, in a run of one of our algorithms without --eval-freq
_BY_OBJECTIVE = ("maxmin_ppo", "maxmin_fuzzy")  # their envs give vector rewards, so each objective is evaluated


class _Stop(BaseCallback):
    """Ends a stock algorithm's training at its next step, once a signal has come."""

    signalled = False

    def on_signal(self, number: int) -> None:
        self.signalled = True

    def _on_step(self) -> bool:
        return not self.signalled


def _found(config: str) -> str:
    """The shipped config of this name, as in `ppo.yml` or `zoo_configs/ppo.yml`, unless the user has such a file."""
    path = Path(config)
    shipped = settings.CONFIGS / path.name
    names_a_shipped_one = path.parent in (Path(), Path(settings.CONFIGS.name)) and shipped.is_file()
    return str(shipped) if names_a_shipped_one and not path.exists() else config


class Manager(exp_manager.ExperimentManager):
    """rl-zoo's `ExperimentManager`, with checked settings, max-min evaluation and a checkpoint on interruption.

    Args:
        *arguments: Those of `ExperimentManager`.
        **keywords: Those of `ExperimentManager`. If `config` is None, a shipped config is used where one applies.

    Attributes:
        resume: Whether to finish the loaded model's run exactly. The launcher sets it from `--resume`.
    """

    resume = False
    _has_env_wrapper = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._ours = self.algo in settings.ALGORITHMS
        self._max_min = self.algo in _BY_OBJECTIVE
        shipped = settings.CONFIGS / f"{self.algo}.yml"
        if (
            keywords["config"] is None
            and shipped.is_file()
            and (self._ours or self.env_name.gym_id in read_yaml(shipped))
        ):
            self.config = str(shipped)
        elif keywords["config"] is not None:
            self.config = _found(keywords["config"])
        if self.resume and not (self._ours and self.continue_training):
            raise InputError(f"--resume needs -i MODEL.zip and one of {', '.join(settings.ALGORITHMS)}")
        if self.continue_training:
            require_whole(self.trained_agent)
        require_room(self.log_path)
        if self.resume:
            self.seed = None  # type: ignore[assignment]  # a new seed would start new episodes
        if self._max_min:
            vars(exp_manager).update(TrialEvalCallback=MaxMinTrialCallback)

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Merge the file, an Optuna trial and the command line, each overriding the last, and check the result.

        The envs of training, evaluation and replay all get the same keywords.

        Returns:
            The hyperparameters to use, and those to save with the run.
        """
        if self.config.endswith((".yml", ".yaml")):
            read_yaml(self.config)  # for its clear errors, such as on a duplicate key
        given = self.env_kwargs
        self.env_kwargs = {}
        values, _ = super().read_hyperparameters()
        if self.storage and self.study_name and self.trial_id == 0:  # which the zoo takes for "none"
            values = {**values, **self.load_trial(self.storage, self.study_name, 0), **(self.custom_hyperparams or {})}
        values = settings.numeric({"n_timesteps": self.n_timesteps, **values})
        self.env_kwargs = settings.env_keywords(
            self.env_name.gym_id, {**(values.pop("env_kwargs", None) or {}), **given}
        )
        self.eval_env_kwargs = {**self.env_kwargs, **(self._eval_env_kwargs_args or {})}
        self.args.env_kwargs = self.env_kwargs
        with located(f"{self.config}: {self.env_name.gym_id}"):
            settings.check_keys(values, ALGOS[self.algo], ZOO_KEYS)
            if "policy" not in values or (values["n_timesteps"] <= 0 and self.n_timesteps <= 0):
                raise InputError("give both policy and n_timesteps")
            values = settings.checked(values, ALGOS[self.algo])
            settings.resolved(values)
            if is_ours(self.env_name.gym_id):  # before a run folder is made
                gym.make(self.env_name.gym_id, **self.env_kwargs)
        self._has_env_wrapper = bool(values.get("env_wrapper"))
        env_settings = {"env_kwargs": self.env_kwargs} if self.env_kwargs else {}
        saved = OrderedDict(sorted({**values, **env_settings}.items()))
        return values, saved

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        if isinstance(monitor := hyperparams.get("monitor_kwargs"), dict) and "info_keywords" in monitor:
            hyperparams["monitor_kwargs"] = {**monitor, "info_keywords": tuple(monitor["info_keywords"])}
        return settings.resolved(hyperparams)

    def create_log_folder(self) -> None:
        """Create the run's folder, except for a hyperparameter search."""
        if not self.optimize_hyperparameters:  # `enjoy` would pick a search's folder, which holds no model
            super().create_log_folder()

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        """Create the envs as rl-zoo does, but without monitor files during a hyperparameter search."""
        return super().create_envs(n_envs, eval_env, no_log or self.optimize_hyperparameters)

    def create_callbacks(self) -> None:
        """Create rl-zoo's callbacks, with ours for evaluation and for `ControlCallback`'s plots where they apply."""
        if self._ours and not any(flag.startswith("--eval-f") for flag in sys.argv):  # or evaluation would take longest
            self.eval_freq = max(self.eval_freq, self.n_timesteps // _EVALUATIONS)
        is_scored = self.env_name.gym_id in SCORED_IDS and not self._has_env_wrapper
        if is_scored and self.eval_freq > 0 and not self.optimize_hyperparameters:  # the score replaces the return
            self.eval_freq = -1
            self.callbacks.append(BestScoreCallback(best_model_save_path=self.save_path))
        super().create_callbacks()
        if self._max_min and self.callbacks and type(stock := self.callbacks[-1]) is EvalCallback:
            self.callbacks[-1] = MaxMinEvalCallback(
                stock.eval_env,
                stock.eval_freq,
                self.n_eval_episodes,
                self.save_path,
                self.save_path,
                verbose=self.verbose,
            )
        listed = any(isinstance(callback, ControlCallback) for callback in self.callbacks)
        if (
            self.tensorboard_log
            and (self._ours or is_ours(self.env_name.gym_id))
            and not (listed or self.optimize_hyperparameters)
        ):
            self.callbacks.append(ControlCallback(self.create_envs(1, eval_env=True)))

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        env = super()._maybe_normalize(env, eval_env)
        if self.continue_training and self.normalize and not use_own_statistics(env, self.trained_agent):
            shared = Path(self.trained_agent).parent / self.env_name / "vecnormalize.pkl"
            if not (self._ours or shared.is_file()):  # ours carry their statistics inside
                raise InputError(f"{shared} is missing, and the model is of no use without those statistics")
        return env

    def learn(self, model: BaseAlgorithm) -> None:
        """Train the model and save it too, so that no signal can come between the two."""
        stop = _Stop()
        if isinstance(model, Durable):
            interrupted = self._learn_durably(model)
        with held_signals(stop.on_signal):
            if not isinstance(model, Durable):
                self.callbacks = [CallbackList([*self.callbacks, stop])]
                super().learn(model)
                interrupted = stop.signalled and model.num_timesteps < model._total_timesteps
            self._save(model, interrupted)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """Do nothing, because `learn` has saved the model."""

    def _learn_durably(self, model: Durable) -> bool:
        """Train or resume one of our algorithms. Returns whether it was interrupted."""
        keywords: dict[str, Any] = (
            {} if self.log_interval == -1 else {"log_interval": max(self.log_interval, 0) or None}
        )
        model.checkpoint_path = False  # `_save` follows an interruption too
        try:
            if self.resume:
                model.seed = None if model.provenance is None else model.provenance["seed"]
                model.resume(self.callbacks, **keywords)
            else:
                model.learn(self.n_timesteps, self.callbacks, **keywords)
        except KeyboardInterrupt:
            if model._updating:
                raise InputError(
                    "interrupted twice, in the middle of an update. Only earlier checkpoints are kept."
                ) from None
            return True
        return False

    def _save(self, model: BaseAlgorithm, interrupted: bool) -> None:
        if interrupted:  # under the final model's name, it would pass for a finished run
            checkpoint = Path(self.save_path, f"rl_model_{model.num_timesteps}_steps.zip")
            model.save(checkpoint)
            if self.save_replay_buffer and hasattr(model, "save_replay_buffer"):
                model.save_replay_buffer(checkpoint.with_name("replay_buffer.pkl"))
            print(f"Stopped at step {model.num_timesteps:,}. The checkpoint is {checkpoint}", file=sys.stderr)
        else:
            super().save_trained_model(model)
        if isinstance(model, Durable) and model.env is not None:  # only now, because the save reads the envs' state
            with contextlib.suppress(EOFError, BrokenPipeError):
                model.env.close()
