"""What a closed loop needs of a control law, and the check that a user's law gives that."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.plants.adapters.source import explained
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.scalars import Scalar, is_symbolic

_USAGE = "A reading is ({entries}), and _law returns (u, memory)."


class Law(Protocol):
    """The protocol that a closed loop needs of its controller. Every `Controller` follows it.

    A *reading* is the vector of the measurements, followed by the set-points. The *memory* is the controller's state.
    All methods must be pure, so that they can be traced.

    Example:
        >>> from gym_lyapunov import LQR, Law, Plant, frame
        >>> def first_input(law: Law, reading):
        ...     u, memory = law.law(reading, law.initial(reading))
        ...     return u.tolist()
        >>> import numpy as np
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> first_input(LQR(**frame(lag), gain=[[2.0]]), np.array([0.25]))
        [-0.5]
    """

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the measurements, in their order in a reading."""

    @property
    def nominal_targets(self) -> Mapping[str, float]:
        """The set-points after a reset, by name and in their order in a reading."""

    @property
    def follows_paths(self) -> bool:
        """Whether a reading ends with the set-points' rates, and then their accelerations."""

    @property
    def rest_input(self) -> np.ndarray:
        """The input at the nominal equilibrium, of shape (n_inputs,)."""

    @property
    def n_memory(self) -> int:
        """The number of entries in the memory."""

    def gain_memory(self, memory: Vector) -> Vector:
        """Select the memory that drops out of the loop's linearisation.

        Args:
            memory: The whole memory, of shape (n_memory,).

        Returns:
            Those entries.
        """

    def initial(self, reading: Vector) -> Vector:
        """Compute the memory after a reset.

        Args:
            reading: The first measurements, and then the set-points.

        Returns:
            The memory, of shape (n_memory,).
        """

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the memory for a bumpless transfer.

        Args:
            reading: The present measurements, and then the set-points.
            u: The input that has acted so far, of shape (n_inputs,).

        Returns:
            The memory with which the law gives `u`, or comes nearest to it.
        """

    def law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """Compute one sample of the control law.

        Args:
            reading: The measurements, and then the set-points.
            memory: From the sample before, of shape (n_memory,).

        Returns:
            The input, of shape (n_inputs,), and the next memory.
        """


def require_sound_law(law: Law, unlimited: Callable[[Vector, Vector], tuple[Vector, Vector]]) -> None:
    """Refuse a law that cannot be traced, or whose results have the wrong lengths.

    Such a result would be broadcast or cut off, and so give a wrong score without any error.

    Args:
        law: The controller.
        unlimited: Its law before the input limits, whose clipping would hide a wrong length.

    Raises:
        InputError: With the line and the edit, or with the lengths.
    """
    entries = [*law.measured, *(f"the set-point of {name}" for name in law.nominal_targets)]
    if law.follows_paths:
        entries += [f"the {kind} of {name}" for kind in ("rate", "acceleration") for name in law.nominal_targets]
    n_inputs = len(law.rest_input)

    def step(reading: Vector, memory: Vector) -> dict[str, Vector]:
        u, following = unlimited(reading, memory)
        return {"u": np.ravel(u), "memory": np.ravel(following)}

    try:
        size = trace(law.initial, len(entries)).n_out
        n_transferred = trace(law.take_over, len(entries), n_inputs).n_out
        results = trace(step, len(entries), size).named(np.zeros(len(entries)), np.zeros(size))
    except Exception as error:
        failure = f"{explained(error)} {_USAGE.format(entries=', '.join(entries))}"
    else:
        failure = _wrong_length(n_inputs, size, len(results["u"]), len(results["memory"]), n_transferred)
    if kept := [name for name, value in vars(law).items() if _holds_a_symbol(value)]:
        failure = (
            f"it keeps a signal in self.{kept[0]}. Return that in the memory, and give its first value in _initial."
        )
    if failure:
        raise InputError(failure)


def _wrong_length(n_inputs: int, size: int, n_given: int, n_following: int, n_transferred: int) -> str:
    if n_given != n_inputs:
        hint = "" if size else " Without an _initial, the memory is empty."
        return f"_law gives {n_given} values for the inputs, but the plant has {n_inputs}.{hint}"
    for hook, given in (("_law", n_following), ("_take_over", n_transferred)):
        if given != size:
            return f"{hook} gives a memory of length {given}, but _initial gives one of length {size}"
    return ""


def _holds_a_symbol(value: object) -> bool:
    return isinstance(value, Scalar) or (isinstance(value, np.ndarray) and is_symbolic(value))
