"""What the reward wrappers share: work that is stated as functions of a memory, so that a kernel can do it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_lyapunov.errors import NonFiniteError
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic

StateFunction = Callable[[Any], Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]


def state_of(function: StateFunction | None, observation: Any) -> np.ndarray:
    """Compute the state that a wrapper rewards.

    Args:
        function: The user's function from an observation to the state, or None for the observation itself.
        observation: The wrapped env's, as numbers or symbols.

    Returns:
        The state as a vector.

    Raises:
        NonFiniteError: If it is not finite.
    """
    given = observation if function is None else function(copy(observation))  # it may work in place
    if is_symbolic(given):
        return array(given).reshape(-1)
    state = np.array(given, dtype=np.float64).reshape(-1)
    if not np.isfinite(state).all():
        raise NonFiniteError(f"the state is not finite: {state.tolist()}")
    return state


class Ending(NamedTuple):
    """How a step of the wrapped env ended.

    Attributes:
        terminated: Whether it terminated the episode.
        truncated: Whether it truncated the episode.
        violated: Whether it exceeded a limit.
    """

    terminated: Value
    truncated: Value
    violated: Value


class RewardWrapper(gym.Wrapper[Any, Any, Any, Any], ABC):
    """A wrapper whose work is stated as functions of its memory. They take symbols too, so a kernel can run them.

    Attributes:
        functions: Those that the user gave it.
    """

    functions: tuple[object, ...] = ()

    @property
    @abstractmethod
    def memory(self) -> np.ndarray:
        """All that it keeps from one step to the next, as a vector."""

    @abstractmethod
    def remember(self, memory: np.ndarray) -> None:
        """Replace its memory.

        Args:
            memory: The new one.
        """

    @abstractmethod
    def first_memory(self, observation: Vector) -> Vector:
        """Compute the memory at the start of an episode.

        Args:
            observation: The wrapped env's first.

        Returns:
            The memory.
        """

    @abstractmethod
    def transition(self, memory: Vector, observation: Vector, ending: Ending) -> tuple[Vector, Value, Terms]:
        """Compute what a step of the wrapped env leads to.

        Args:
            memory: That before the step.
            observation: The wrapped env's, after it.
            ending: How it ended.

        Returns:
            The next memory, whether the episode is terminated, and the `reward` with its terms.
        """

    def progress(self, memory: Vector) -> Vector:
        """Compute what it adds to the observation.

        Args:
            memory: Its memory.

        Returns:
            The further entries. By default there are none.
        """
        return np.zeros(0)
