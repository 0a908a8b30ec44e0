"""One of our envs under one of our reward wrappers, as two traced functions that a kernel can run."""

import dis
import inspect
import math
from collections.abc import Mapping
from functools import cached_property
from types import BuiltinFunctionType, FunctionType

import numpy as np

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.files import digest
from gym_lyapunov.symbolic import Traced, Value, Vector, array, trace
from gym_lyapunov.wrappers import Ending, RewardWrapper

ENV_REWARD = "env_reward"  # the result that holds the reward of the env beneath the wrapper
_DEEPEST = 8  # functions that call functions
_REACHING_OUT = {
    dis.opmap[name] for name in ("IMPORT_NAME", "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR")
}


def constants_of(value: object, depth: int = 0) -> object:
    """Collect what tracing a user's function would fix for good, such as a set-point that it reads from outside.

    Args:
        value: The function, or something that it refers to.
        depth: How many references led to it.

    Returns:
        Those constants, in a form that can be compared.

    Raises:
        TypeError: If it refers to anything that could change unseen, such as an env, a list or a random
            generator, or if it keeps a state of its own.
    """
    if value is None or value is np or value is math or isinstance(value, int | float | str | np.number | np.ufunc):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.tobytes()
    if isinstance(value, BuiltinFunctionType) and value.__module__ == "math":
        return value
    if isinstance(value, tuple) and depth < _DEEPEST:
        return [constants_of(item, depth + 1) for item in value]
    if isinstance(value, FunctionType) and depth < _DEEPEST and _is_self_contained(value):
        outside = inspect.getclosurevars(value)
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return constants_of((*outside.nonlocals.values(), *outside.globals.values(), *defaults), depth + 1)
    raise TypeError(f"a {type(value).__name__} may change between steps")


def _is_self_contained(function: FunctionType) -> bool:
    """Whether it writes only to its own variables, and `getclosurevars` sees all that it reads."""
    code = function.__code__
    has_nested_code = any(inspect.iscode(constant) for constant in code.co_consts)
    reaches_out = not _REACHING_OUT.isdisjoint(code.co_code[::2])
    return not (has_nested_code or reaches_out or vars(function) or "random" in code.co_names)


class TracedWrapper:
    """A reward wrapper's functions, traced on their own.

    Args:
        wrapper: The wrapper, whose env has been reset.
        n_observations: The size of the observation beneath it.

    Raises:
        Exception: Whatever the user's functions raise when they are given symbols.
    """

    def __init__(self, wrapper: RewardWrapper, n_observations: int) -> None:
        self._wrapper = wrapper
        self.first_memory = trace(wrapper.first_memory, n_observations)
        self.n_memory = self.first_memory.n_out
        self.progress = trace(wrapper.progress, self.n_memory)
        self.transition = trace(self._transition, self.n_memory, n_observations, len(Ending._fields))

    def _transition(self, memory: Vector, observation: Vector, ending: Vector) -> dict[str, Value]:
        following, terminated, terms = self._wrapper.transition(memory, observation, Ending(*ending))
        return {"memory": following, "terminated": terminated, **terms}

    @cached_property
    def digest(self) -> str:
        """A hash of all that it computes."""
        return digest([function.tape.digest() for function in (self.first_memory, self.progress, self.transition)])


class WrappedModel:
    """The `begin` and `advance` of an `EnvModel`, with a wrapper around them.

    The memory is the env's, the wrapper's, and then the number of steps. The observation is the env's, and then the
    wrapper's progress.

    Args:
        model: The env.
        wrapper: The wrapper.
        time_limit: The number of steps after which an episode is truncated beneath the wrapper.
    """

    def __init__(self, model: EnvModel, wrapper: TracedWrapper, time_limit: int) -> None:
        self._model = model
        self._wrapper = wrapper
        self._time_limit = time_limit
        self.begin: Traced = trace(self._begin, model.begin.n_in)
        self.advance: Traced = trace(self._advance, model.layout.size, wrapper.n_memory, 1, model.n_actions)

    def _begin(self, arguments: Vector) -> dict[str, Vector]:
        first = self._model.begin.named(arguments)
        return self._outputs(first, self._wrapper.first_memory(first["obs"]), 0.0)

    def _advance(self, memory: Vector, own: Vector, steps: Vector, action: Vector) -> dict[str, Value]:
        inner = self._model.advance.named(memory, action)
        taken = steps[0] + 1
        ending = Ending(inner["terminated"], taken >= float(self._time_limit), inner["limit_violation"])
        outer = self._wrapper.transition.named(own, inner["obs"], np.hstack(ending))
        first = self._outputs(inner, outer["memory"], taken)
        # A comparison can hide a state or a term that is not finite. It is made to show in the observation.
        checked = np.hstack(
            [self._wrapper.first_memory(inner["obs"]), *(outer[name] for name in outer if name != "memory")]
        )
        first["obs"] = first["obs"] + np.sum(np.where(np.abs(checked) < np.inf, 0.0, np.nan))
        rest = {**inner, ENV_REWARD: inner["reward"], **outer}
        return {**first, **{name: value for name, value in rest.items() if name not in first}}

    def _outputs(self, inner: Mapping[str, Vector], own: Vector, steps: Value) -> dict[str, Vector]:
        return {
            "memory": array([*inner["memory"], *own, steps]),
            "obs": array([*inner["obs"], *self._wrapper.progress(own)]),
        }
