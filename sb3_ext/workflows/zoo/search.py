"""Optuna search spaces for our algorithms, and trials that rank by the max-min return."""

from functools import partial
from typing import Any

import optuna
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_ext.callbacks.evaluation import MaxMinEvalCallback

# A tuple is a range, searched on a log scale, and a list holds choices.
_PPO = {
    "learning_rate": (1e-5, 3e-3),
    "value_learning_rate": (1e-4, 1e-2),
    "gamma": [0.8, 0.9, 0.95, 0.97, 0.99, 0.995],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98],
    "n_steps": [32, 64, 128, 256],
    "batch_size": [32, 64, 128, 256],
    "n_epochs": [2, 4, 10],
    "clip_range": [0.1, 0.2, 0.3],
}
SPACES: dict[str, dict[str, Any]] = {
    "aplr_ppo": {**_PPO, "normalize_advantage": [False, True]},
    "maxmin_ppo": {**_PPO, "weight_rate": (3e-3, 0.1), "optimism": (10.0, 400.0), "weight_floor": (0.01, 0.7)},
    "maxmin_apg": {"learning_rate": (3e-3, 0.1), "n_runs": [16, 32, 64, 128], "level_step": (0.005, 0.1)},
    "maxmin_fuzzy": {
        "learning_rate": (0.3, 6.0),
        "critic_learning_rate": (0.005, 0.1),
        "exploration": (0.02, 0.15),
        "gamma": [0.95, 0.99, 1.0],
        "trace_decay": [0.5, 0.8, 0.95],
        "decision_steps": [2, 5, 10],
    },
}


def _sample(space: dict[str, Any], trial: optuna.Trial, *_: object) -> dict[str, Any]:
    return {
        name: trial.suggest_categorical(name, values)
        if isinstance(values, list)
        else trial.suggest_float(name, *values, log=True)
        for name, values in space.items()
    }


def register() -> None:
    """Add the search spaces of this package's algorithms to rl-zoo's tables."""
    for name, space in SPACES.items():
        HYPERPARAMS_SAMPLER[name] = partial(_sample, space)
        HYPERPARAMS_CONVERTER[name] = dict  # type: ignore[assignment]


class MaxMinTrialCallback(MaxMinEvalCallback):
    """A stand-in for rl-zoo's `TrialEvalCallback`, which reports the worst objective's return to Optuna.

    Args:
        eval_env: The env to evaluate on.
        trial: The Optuna trial.
        **keywords: Those of `MaxMinEvalCallback`. `deterministic` is always replaced by None.

    Attributes:
        is_pruned: Whether Optuna has ended the trial early.
    """

    def __init__(self, eval_env: Any, trial: optuna.Trial, **keywords: Any) -> None:
        keywords["deterministic"] = None
        super().__init__(eval_env, **keywords)
        self.trial = trial
        self.is_pruned = False

    def on_period(self) -> bool:
        """Evaluate the policy, report the result, and stop training if Optuna prunes the trial."""
        super().on_period()
        self.trial.report(self.last_mean_reward, len(self.history["timesteps"]))
        self.is_pruned = self.trial.should_prune()
        return not self.is_pruned
