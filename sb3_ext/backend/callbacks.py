"""Callbacks that act on a schedule, so that a kernel can run through the steps between their turns."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

NEVER = 2**62

_PERIODS = {
    "stable_baselines3.common.callbacks.EvalCallback": "eval_freq",
    "stable_baselines3.common.callbacks.CheckpointCallback": "save_freq",
    "rl_zoo3.callbacks.SaveVecNormalizeCallback": "save_freq",
    "rl_zoo3.callbacks.TrialEvalCallback": "eval_freq",
}
_HOOKS = ("_on_step", "on_step", "_on_rollout_start", "on_rollout_start", "_on_rollout_end", "on_rollout_end")


class PeriodicCallback(BaseCallback):
    """Calls `on_period` after every `period` steps of the vector env. Derive from this to keep training compiled."""

    def __init__(self, period: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.period = max(int(period), 1)

    def _on_step(self) -> bool:
        return self.n_calls % self.period != 0 or self.on_period() is not False

    def on_period(self) -> bool | None:
        """Return False to stop training."""
        raise NotImplementedError


def _behaves_as(callback: BaseCallback) -> type:
    """The class whose hooks the callback runs. A subclass that overrides none behaves as its parent."""
    return next(kind for kind in type(callback).__mro__ if any(hook in vars(kind) for hook in _HOOKS))


def members(callback: BaseCallback) -> Iterator[BaseCallback]:
    yield callback
    if _behaves_as(callback) is sb3.CallbackList:
        for member in callback.callbacks:  # type: ignore[attr-defined]
            yield from members(member)


def _period_of(callback: BaseCallback) -> int | None:
    kind = _behaves_as(callback)
    attribute = "period" if kind is PeriodicCallback else _PERIODS.get(f"{kind.__module__}.{kind.__name__}")
    return None if attribute is None else int(getattr(callback, attribute))


def _turn_in(callback: Any, model: BaseAlgorithm) -> int | None:
    """In how many steps a callback next acts, or None if it may act on any."""
    kind = _behaves_as(callback)
    if kind in (sb3.CallbackList, sb3.ProgressBarCallback) or (
        kind is sb3.ConvertCallback and callback.callback is None
    ):
        return NEVER
    if kind is sb3.EveryNTimesteps:
        return max(1, -(-(callback.last_time_trigger + callback.n_steps - model.num_timesteps) // model.n_envs))
    if (period := _period_of(callback)) is None:
        return None
    return int(period - callback.n_calls % period) if period > 0 else NEVER


def per_step(callback: BaseCallback, model: BaseAlgorithm) -> str | None:
    """The name of a callback that needs to see every step, if there is one."""
    for member in members(callback):
        if _turn_in(member, model) is None:
            return type(member).__name__
        child = getattr(member, "callback", None)
        if isinstance(member, sb3.EveryNTimesteps) and child and _turn_in(child, model) is None:
            if isinstance(child, sb3.ConvertCallback) and type(member) is sb3.LogEveryNTimesteps:
                continue
            return type(child).__name__  # it may read the step's locals
    return None


def quiet_steps(callback: BaseCallback, model: BaseAlgorithm) -> int:
    """How many steps can pass before any callback acts."""
    return min((_turn_in(member, model) or 1) - 1 for member in members(callback))


def pass_steps(callback: BaseCallback, model: BaseAlgorithm, steps: int) -> bool:
    """Count steps that a kernel has taken, giving each callback its turn at its own step. False means stop."""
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
    """The same where the steps were one piece of work: a callback whose turn fell among them has one turn now."""
    model.num_timesteps += steps * model.n_envs
    counts = [(member, member.n_calls + steps) for member in members(callback)]
    for member, calls in counts:
        period = _period_of(member) or NEVER
        due = calls // period > member.n_calls // period
        member.n_calls = (calls - calls % period if due else calls) - 1
        if isinstance(member, sb3.ProgressBarCallback):
            member.pbar.update((steps - 1) * model.n_envs)
    going = callback.on_step()
    for member, calls in counts:
        member.n_calls = calls
    return going
