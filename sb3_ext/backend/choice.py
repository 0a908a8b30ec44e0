"""Choosing between the kernels and torch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import ThreadpoolController

from gym_lyapunov.errors import InputError
from sb3_ext.backend import callbacks
from sb3_ext.backend.mirroring import unknown_wrapper
from sb3_ext.checkpoints.durable import Durable
from sb3_ext.training.learner import ActorCriticPPO

if TYPE_CHECKING:  # it loads numba
    from sb3_ext.backend.trainer import Trainer

BACKENDS = ("auto", "torch", "compiled")
_LOG = logging.getLogger("sb3_ext")


def compiles(model: Durable, callback: BaseCallback, own_obstacle: Callable[[], str | None]) -> bool:
    """Whether this `learn` call runs compiled. If it cannot, "auto" logs why once and "compiled" raises."""
    reason = None
    if model.backend != "torch":
        assert model.env is not None
        if model.device.type != "cpu":
            reason = f"the model is on {model.device}, and the kernels run on the CPU (pass device='auto')"
        elif name := callbacks.per_step(callback, model):
            reason = f"the callback {name} needs to see every step"
        elif name := unknown_wrapper(model.env):
            reason = f"the kernels do not know the wrapper {name}"
        else:
            reason = own_obstacle()
    if reason and model.backend == "compiled":
        raise InputError(f"backend='compiled' cannot run this, because {reason}. Use backend='auto' or 'torch'.")
    if reason and reason != model._reported:
        model._reported = reason
        _LOG.warning("%s trains on the slower torch backend, because %s.", type(model).__name__, reason)
    model.backend_in_use = "torch" if reason or model.backend == "torch" else "compiled"
    return bool(model.backend_in_use == "compiled")


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls)

    return ThreadpoolController()


def suits_the_kernels(model: ActorCriticPPO) -> bool:
    """Whether its settings and its policy do. They are then hundreds of times as fast as torch on any device."""
    return model.backend != "torch" and _ppo_obstacle(model) is None


def _ppo_obstacle(model: ActorCriticPPO) -> str | None:
    from sb3_ext.backend.parameters import policy_obstacle

    for method in ("train", "collect_rollouts"):
        if method in vars(model) or not getattr(type(model), method).__module__.startswith("sb3_ext."):
            return f"{method}() is overridden"
    return policy_obstacle(model.policy)


@contextmanager
def choose_trainer(model: ActorCriticPPO, callback: BaseCallback) -> Iterator["Trainer | None"]:
    """The compiled trainer of a PPO model, or None for torch. BLAS keeps to one thread, so results repeat."""
    if not compiles(model, callback, lambda: _ppo_obstacle(model)):
        yield None
        return
    from sb3_ext.backend.trainer import Trainer

    with _thread_pools().limit(limits=1, user_api="blas"):
        yield Trainer(model)
