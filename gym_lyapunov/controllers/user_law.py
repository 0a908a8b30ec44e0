"""A control law that a user wrote in plain NumPy, traced into data."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.bumpless_transfer import bumpless_transfer
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.errors import InputError, count, number, require_known
from gym_lyapunov.plants.adapters.source import definition, explained
from gym_lyapunov.schema import Number
from gym_lyapunov.symbolic import Traced, Vector, all_finite, array, trace
from gym_lyapunov.symbolic.scalars import Scalar
from gym_lyapunov.symbolic.stored import Formulas

MAX_MEMORY = 64
_PATH = ("rate", "acceleration")
_FORM = "Write it as law(y, r, memory, **gains), which returns (u, memory)."


class UserLaw(Controller):
    """A law of your own with named gains. Its file holds the traced formulas, and opening that runs no code.

    After a reset its memory is zero. For a bumpless transfer, the memory is that which stays as it is and gives the
    present input. Where the law gives no finite number, the memory stays, and each input gets its safe value or else
    that of the equilibrium.

    Attributes:
        formulas: From the memory, the reading and the gains in the order of their names, to the next memory and the
            input.
        transfer: From the input, the reading and the gains, to the memory of a bumpless transfer.
        integrators: The indices of the entries of the memory that take up a constant load.
        gains: Their values by name.

    Example:
        >>> from gym_lyapunov import UserLaw, load_task
        >>> def pi(y, r, memory, kp, ki):
        ...     error = r[0] - y[0]
        ...     return kp * error + memory[0], [memory[0] + ki * error]
        >>> controller = UserLaw.of(pi, load_task("heater").frame, memory=1, gains={"kp": 4, "ki": 0.5})
        >>> [controller([39.0]).item() for _ in range(3)]
        [4.0, 4.5, 5.0]
        >>> controller.reset(u=30)
        >>> controller([39.0]).item()
        30.0
    """

    kind: Literal["law"] = "law"
    formulas: Formulas
    transfer: Formulas
    integrators: tuple[NonNegativeInt, ...] = ()
    gains: dict[str, Number]

    @classmethod
    def of(
        cls,
        function: Callable[..., object],
        frame: ControllerInterface,
        memory: int = 0,
        gains: Mapping[str, float] | None = None,
        set_points: Mapping[str, float] | None = None,
    ) -> Self:
        """Trace a law.

        Args:
            function: `law(y, r, memory, **gains)`, which returns the input and the next memory. If it has the arguments
                `rate` or `acceleration`, it gets those of `r` too.
            frame: The interface to the plant, such as `task.frame`. It sets the order of y.
            memory: The length of the memory, up to 64.
            gains: Their values by name.
            set_points: The names in r, with the values of those that the frame cannot move. By default, the frame's.

        Returns:
            The controller.

        Raises:
            InputError: If the law cannot be traced, a result has the wrong length, or a gain has no effect.
        """
        values = {name: number(f"gains.{name}", value) for name, value in (gains or {}).items()}
        names = sorted(values)
        path = _path_arguments(function, names)
        if path and frame.feedforward is not None and frame.targets and not frame.follows_paths:
            no_feedforward = np.zeros((frame.feedforward.rest.shape[1], len(_PATH) * len(frame.targets)))
            feedforward = frame.feedforward.model_copy(update={"path": no_feedforward})
            frame = frame.model_copy(update={"feedforward": feedforward})
        size = count("memory", memory, 0, MAX_MEMORY)
        targets = frame.nominal_targets if set_points is None else set_points
        traced = _traced(function, frame, size, names, targets, path)
        known = np.r_[frame.rest_reading, [values[name] for name in names]]
        formulas = Formulas.of(traced)
        _require_effects(formulas, size, names)
        transfer = bumpless_transfer(formulas, known, frame.rest_input, np.ptp(frame.input_limits, axis=0))
        law = cls(
            **frame, formulas=formulas, transfer=transfer.formulas, integrators=transfer.integrators, gains=values
        )
        for first in (np.zeros(size), law.take_over(frame.rest_reading, frame.rest_input)):
            if not np.isfinite(traced(first, known)).all():
                raise InputError(
                    f"the law ({definition(function)}) gives no finite number at the target, with the memory "
                    f"{first.tolist()}. The memory starts at 0, so do not divide by it."
                )
        return law

    def _check(self) -> None:
        n_known = self.n_read + len(self.gains)
        self.formulas.require_sizes("formulas", self.n_memory + n_known, self.n_memory + len(self.inputs))
        self.transfer.require_sizes("transfer", len(self.inputs) + n_known, self.n_memory)
        if max(self.integrators, default=-1) >= self.n_memory:
            raise InputError("integrators must be indices in the memory")

    @property
    def n_memory(self) -> int:
        """The length of its memory."""
        return len(self.transfer.results)

    def disturbances(self, memory: Vector) -> Vector:
        """The `integrators` in `memory`."""
        return memory[list(self.integrators)]

    @property
    def _gain_vector(self) -> Vector:
        return array([self.gains[name] for name in sorted(self.gains)])

    def _initial(self, reading: Vector) -> Vector:
        return np.zeros(self.n_memory)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return self.transfer.traced(u, reading, self._gain_vector) if self.n_memory else NO_MEMORY

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        following, u = np.split(self.formulas.traced(memory, reading, self._gain_vector), [self.n_memory])
        is_finite = all_finite(np.concatenate([u, following]))
        safe = self.safe_or(self.steady(reading).u)
        return np.where(is_finite, u, safe), np.where(is_finite, following, memory)


def _path_arguments(function: Callable[..., object], gains: list[str]) -> list[str]:
    """Check the signature against the gains, and find which of `rate` and `acceleration` it takes."""
    signature = inspect.signature(function)
    arguments = list(signature.parameters.values())
    if any(each.name in gains for each in arguments[:3]):
        raise InputError(f"the law ({definition(function)}) has a gain among its first three arguments. {_FORM}")
    named = {each.name: each for each in arguments[3:] if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    is_own = {name: name in gains or isinstance(each.default, Real) for name, each in named.items()}
    path = [name for name in _PATH if name in named and not is_own[name]]
    if not any(each.kind == each.VAR_KEYWORD for each in arguments):
        require_known("gain", gains, named)
    try:
        signature.bind(None, None, None, **dict.fromkeys([*gains, *path]))
    except TypeError as error:
        raise InputError(f"the law ({definition(function)}): {error}. {_FORM} List each gain under gains.") from None
    return path


def _traced(
    function: Callable[..., object],
    frame: ControllerInterface,
    size: int,
    gains: list[str],
    set_points: Mapping[str, float],
    path: list[str],
) -> Traced:
    """From the memory, the reading and the gains, to the next memory and the input."""

    def in_order(values: Vector, otherwise: Mapping[str, float]) -> Vector:
        moving = dict(zip(frame.targets, values, strict=False))
        return array([moving.get(name, otherwise.get(name, 0.0)) for name in set_points])

    def sample(memory: Vector, reading: Vector, values: Vector) -> dict[str, Vector]:
        y, targets, derivatives = frame.split_reading(reading)
        keywords = {name: in_order(own, {}) for name, own in zip(_PATH, np.split(derivatives, 2), strict=True)}
        keywords = {name: keywords[name] for name in path} | dict(zip(gains, values, strict=True))
        result = function(y, in_order(targets, set_points), memory, **keywords)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("the law must return two things. End it with `return u, memory`")
        return {"memory": _flat(result[1]), "u": _flat(result[0])}

    usage = f"Here y is ({', '.join(frame.measured)}), r is ({', '.join(set_points)}), and memory has {size} entries."
    if not (size and set_points):
        usage += " The spec's target gives r, and the key memory beside the law gives the length of that."
    sizes = size, frame.n_read, len(gains)
    try:
        traced = trace(sample, *sizes)
    except Exception as error:
        raise InputError(f"{explained(error)} {usage}") from error
    if not _repeats(traced, lambda: trace(sample, *sizes)):
        raise InputError(
            f"the law ({definition(function)}) differs from one call to the next, so it keeps state or draws noise. "
            "Return all that it must remember in the memory."
        )
    n_following, n_inputs = map(len, traced.named(np.zeros(traced.n_in)).values())
    if n_inputs != len(frame.inputs):
        raise InputError(
            f"the law gives {n_inputs} values for u, but the inputs are ({', '.join(frame.inputs)}). {usage}"
        )
    if n_following != size:
        raise InputError(f"memory: it is {size}, but the law returns a memory of length {n_following}")
    return traced


def _repeats(first: Traced, again: Callable[[], Traced]) -> bool:
    try:
        return again().tape.digest() == first.tape.digest()
    except RuntimeError:  # CasADi has found a symbol of the first call, which the law has kept
        return False


def _flat(values: object) -> Vector:
    """None stands for no values."""
    parts = values if isinstance(values, tuple | list) else [] if values is None else [values]
    entries = [each for part in parts for each in np.ravel(np.asarray(part, dtype=object))]
    if not all(isinstance(each, Real | Scalar | np.bool_) for each in entries):
        raise InputError("u and the memory must be numbers. Return each as a list or an array")
    return array(entries)


def _require_effects(formulas: Formulas, size: int, gains: list[str]) -> None:
    """Refuse a gain that reaches the input neither at once nor through the memory."""
    sources = formulas.sources()
    felt = set[int]().union(*(sources[result] for result in formulas.results[size:]))
    for _ in range(size):
        felt = felt.union(*(sources[result] for place, result in enumerate(formulas.results[:size]) if place in felt))
    for argument, name in enumerate(gains, formulas.n_arguments - len(gains)):
        if argument not in felt:
            raise InputError(f"gains.{name}: it has no effect on u. Use it in the law, or leave it out.")
