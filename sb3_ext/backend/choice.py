"""Choosing between the kernels and torch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback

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
    """Decide whether this call of `learn` runs compiled, and set the model's `backend_in_use`.

    With `backend="auto"`, a reason for falling back to torch is logged once.

    Args:
        model: The model in training.
        callback: The callback of this call.
        own_obstacle: Gives a reason of the algorithm's own against the kernels, or None.

    Returns:
        Whether the kernels are used.

    Raises:
        InputError: If they cannot be, and the model has `backend="compiled"`.
    """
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


def suits_the_kernels(model: ActorCriticPPO) -> bool:
    """Tell whether the kernels can train a model, whatever its env and callbacks.

    Args:
        model: A PPO model whose policy has been built.

    Returns:
        Whether its backend, its methods, its policy and its optimiser allow it.
    """
    return model.backend != "torch" and _ppo_obstacle(model) is None


def _ppo_obstacle(model: ActorCriticPPO) -> str | None:
    from sb3_ext.backend.parameters import policy_obstacle

    for method in ("train", "collect_rollouts"):
        if method in vars(model) or not getattr(type(model), method).__module__.startswith("sb3_ext."):
            return f"{method}() is overridden"
    return policy_obstacle(model.policy)


@contextmanager
def choose_trainer(model: ActorCriticPPO, callback: BaseCallback) -> Iterator["Trainer | None"]:
    """Set up the backend for one call of `learn`.

    Args:
        model: The PPO model in training.
        callback: The callback of this call.

    Yields:
        The compiled trainer, or None for torch.
    """
    if not compiles(model, callback, lambda: _ppo_obstacle(model)):
        yield None
        return
    from sb3_ext.backend.trainer import Trainer

    trainer = Trainer(model)
    with closing(trainer.threads):
        yield trainer
