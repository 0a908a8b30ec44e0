"""Callbacks that act on a schedule, so that a kernel can run through the steps between their calls."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

NEVER = 2**62  # a number of steps that no run reaches

# The attribute that holds the period of each of SB3's and rl-zoo's periodic callbacks.
_PERIODS = {
    "stable_baselines3.common.callbacks.EvalCallback": "eval_freq",
    "stable_baselines3.common.callbacks.CheckpointCallback": "save_freq",
    "rl_zoo3.callbacks.SaveVecNormalizeCallback": "save_freq",
    "rl_zoo3.callbacks.TrialEvalCallback": "eval_freq",
}
_HOOKS = ("_on_step", "on_step", "_on_rollout_start", "on_rollout_start", "_on_rollout_end", "on_rollout_end")


class PeriodicCallback(BaseCallback):
    """A callback that acts only at a fixed period. Derive from it and write `on_period` to keep training compiled.

    Args:
        period: The steps of the vector env between calls of `on_period`. Each is `n_envs` timesteps.
        verbose: SB3's verbosity level.

    Example:
        >>> from sb3_ext import APLRPPO, PeriodicCallback
        >>> class Report(PeriodicCallback):
        ...     def on_period(self):
        ...         print(self.num_timesteps)
        >>> model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=64, backend="torch")
        >>> model = model.learn(128, Report(period=50))
        50
        100
    """

    def __init__(self, period: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.period = max(int(period), 1)

    def _on_step(self) -> bool:
        return self.n_calls % self.period != 0 or self.on_period() is not False

    def on_period(self) -> bool | None:
        """Act once in each period. Return False to stop training."""
        raise NotImplementedError


def _behaves_as(callback: BaseCallback) -> type:
    """The class whose hooks the callback runs. A subclass that overrides none behaves as its parent."""
    return next(kind for kind in type(callback).__mro__ if any(hook in vars(kind) for hook in _HOOKS))


def members(callback: BaseCallback) -> Iterator[BaseCallback]:
    """Walk through a callback and any lists of callbacks within it.

    Args:
        callback: A callback, which may be a `CallbackList`.

    Yields:
        The callback itself, and then each member, depth first.
    """
    yield callback
    if _behaves_as(callback) is sb3.CallbackList:
        for member in callback.callbacks:  # type: ignore[attr-defined]
            yield from members(member)


def _period_of(callback: BaseCallback) -> int | None:
    kind = _behaves_as(callback)
    attribute = "period" if kind is PeriodicCallback else _PERIODS.get(f"{kind.__module__}.{kind.__name__}")
    return None if attribute is None else int(getattr(callback, attribute))


def _steps_until_due(callback: Any, model: BaseAlgorithm) -> int | None:
    """In how many steps a callback next acts, or None if it may act on any."""
    kind = _behaves_as(callback)
    if kind in (sb3.CallbackList, sb3.ProgressBarCallback) or (
        kind is sb3.ConvertCallback and callback.callback is None
    ):
        return NEVER
    if kind is sb3.EveryNTimesteps:
        timesteps_left = callback.last_time_trigger + callback.n_steps - model.num_timesteps
        return max(1, -(-timesteps_left // model.n_envs))  # in steps of the vector env, rounded up
    if (period := _period_of(callback)) is None:
        return None
    return int(period - callback.n_calls % period) if period > 0 else NEVER


def per_step(callback: BaseCallback, model: BaseAlgorithm) -> str | None:
    """Find a callback that needs to see every step.

    Args:
        callback: A callback, which may be a `CallbackList`.
        model: The model in training.

    Returns:
        The name of its class, or None if all act on a known schedule.
    """
    for member in members(callback):
        if _steps_until_due(member, model) is None:
            return type(member).__name__
        child = getattr(member, "callback", None)
        if isinstance(member, sb3.EveryNTimesteps) and child and _steps_until_due(child, model) is None:
            if isinstance(child, sb3.ConvertCallback) and type(member) is sb3.LogEveryNTimesteps:
                continue
            return type(child).__name__  # it may read the step's locals
    return None


def quiet_steps(callback: BaseCallback, model: BaseAlgorithm) -> int:
    """Count the steps that can pass before any callback acts.

    Args:
        callback: A callback, which may be a `CallbackList`.
        model: The model in training.

    Returns:
        The number of steps of the vector env. It is 0 if a callback may act on the next.
    """
    return min((_steps_until_due(member, model) or 1) - 1 for member in members(callback))


def pass_steps(callback: BaseCallback, model: BaseAlgorithm, steps: int) -> bool:
    """Count steps that a kernel has taken, and call each callback at the step at which it is due.

    Args:
        callback: A callback, which may be a `CallbackList`.
        model: The model, whose `num_timesteps` is advanced.
        steps: The number of steps of the vector env.

    Returns:
        False if a callback stops training. The later steps are then not counted.
    """
    while steps:
        quiet = min(steps, quiet_steps(callback, model))
        model.num_timesteps += quiet * model.n_envs
        for member in members(callback):
            member.n_calls += quiet
            member.num_timesteps = model.num_timesteps
            if isinstance(member, sb3.ProgressBarCallback):
                member.pbar.update(quiet * model.n_envs)
        if steps := steps - quiet:
            model.num_timesteps += model.n_envs
            steps -= 1
            if not callback.on_step():
                return False
    return True


def pass_at_once(callback: BaseCallback, model: BaseAlgorithm, steps: int) -> bool:
    """Count steps that were taken as one batch, and call once each callback that fell due among them.

    Args:
        callback: A callback, which may be a `CallbackList`.
        model: The model, whose `num_timesteps` is advanced.
        steps: The number of steps of the vector env.

    Returns:
        False if a callback stops training.
    """
    model.num_timesteps += steps * model.n_envs
    counts = [(member, member.n_calls + steps) for member in members(callback)]
    for member, calls in counts:
        period = _period_of(member) or NEVER
        due = calls // period > member.n_calls // period
        # `on_step` adds 1, so a callback that is due then finds itself on a multiple of its period.
        member.n_calls = (calls - calls % period if due else calls) - 1
        if isinstance(member, sb3.ProgressBarCallback):
            member.pbar.update((steps - 1) * model.n_envs)
    continue_training = callback.on_step()
    for member, calls in counts:
        member.n_calls = calls
    return continue_training
