"""The zoo's envs, wrapped so that what is trained is also what is logged, evaluated and replayed."""

import multiprocessing
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from rl_zoo3.utils import get_wrapper_class

from sb3_ext.checkpoints.snapshot import Resumable
from sb3_ext.envs.vector_rewards import MinReturn


def wrapper_class(hyperparams: dict[str, Any], key: str = "env_wrapper") -> Callable[..., Any] | None:
    """Stand in for rl-zoo's `get_wrapper_class`, and put the single envs' wrappers beneath their Monitor.

    Args:
        hyperparams: The run's hyperparameters.
        key: "env_wrapper" or "vec_env_wrapper". The latter is handled as rl-zoo does.

    Returns:
        A function that wraps an env, or None if the vector env has no wrappers.
    """
    wrap = get_wrapper_class(hyperparams, key)
    return partial(_beneath_monitor, wrap) if key == "env_wrapper" else wrap


def _beneath_monitor(wrap: Callable[[Any], Any] | None, monitor: Any) -> Any:
    """The zoo wraps outside its Monitor, which then reports, and picks the best model by, the unwrapped reward."""
    if wrap is not None and "AtariEnv" in str(monitor.spec and monitor.spec.entry_point):
        return wrap(monitor)  # there the true game score is wanted
    monitor.env = monitor.env if wrap is None else wrap(monitor.env)
    monitor._cached_spec = None
    if hasattr(monitor.unwrapped, "reward_space"):
        monitor.env = MinReturn(monitor.env)
    if multiprocessing.parent_process() is None:
        return monitor
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a worker must outlive Ctrl-C, until the checkpoint has its state
    return Resumable(monitor)
