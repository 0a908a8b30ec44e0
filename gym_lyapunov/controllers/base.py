"""What every controller has: one control law, its use sample by sample, and its identity."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PrivateAttr, model_validator

from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.controllers.registry import classes_by_kind, is_built_in
from gym_lyapunov.errors import InputError, finite_array, number, require_known
from gym_lyapunov.files import PathLike, digest, write_json
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Vector, array, trace

FORMAT = 3  # each adds optional fields to the one before, so no file needs rewriting
NO_MEMORY = np.zeros(0)
FADE = 0.95
"""In each sample after a take-over, what is left of the offset that the controller's own memory could not hold."""


class Law(Protocol):
    """What a closed loop needs of its controller. A reading is its measurements, and then its targets."""

    @property
    def measured(self) -> tuple[str, ...]: ...

    @property
    def nominal_targets(self) -> Mapping[str, float]: ...

    @property
    def rest_input(self) -> np.ndarray: ...

    @property
    def n_memory(self) -> int: ...

    def initial(self, reading: Vector) -> Vector: ...

    def take_over(self, reading: Vector, u: Vector) -> Vector: ...

    def law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]: ...


class _Operation(NamedTuple):
    """What a controller keeps between calls."""

    target: np.ndarray
    memory: np.ndarray | None = None  # None until the first call
    taking_over: tuple[np.ndarray, np.ndarray] | None = None  # the input, and the targets at that time
    offset: np.ndarray | float = 0.0  # what the memory could not hold of the input that was taken over
    last_input: np.ndarray | None = None


class Controller(ControllerInterface):
    """A sampled control law in physical units. Call `reset()`, then `controller(y)` once per sample.

    It is plain data: the fields of its `ControllerInterface`, a `kind`, and those of its own law.
    """

    kind: str
    _operation: _Operation | None = PrivateAttr(None)

    def _require_parts(self, parts: Sequence["Controller"]) -> None:
        for part in parts:
            same_targets = not (part.targets and self.targets) or part.targets == self.targets
            same_signals = (part.states, part.measured, part.inputs) == (self.states, self.measured, self.inputs)
            if not (same_signals and same_targets):
                raise InputError(
                    "controllers that work together must have the same states and inputs, sensors and targets"
                )

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self._check()
        return self

    def _check(self) -> None:
        """Refuse fields that do not fit together."""

    @abstractmethod
    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """The input before its limits, and the next memory."""

    def _initial(self, reading: Vector) -> Vector:
        return NO_MEMORY

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return self._initial(reading)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        """What it knows of how far the plant is from rest."""
        return (reading[: len(self.measured)] - self.steady(reading).y)[self.signal_places]

    @property
    def parts(self) -> tuple["Controller", ...]:
        """The controllers inside it."""
        return ()

    def initial(self, reading: Vector) -> Vector:
        """The memory with which a run starts after a reset."""
        return self._initial(self.full_reading(reading))

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """The memory with which it would give u, as nearly as it can."""
        return self._take_over(self.full_reading(reading), u)

    def law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """The limited input and the next memory. Pure and traceable."""
        u, memory = self._law(self.full_reading(reading), memory)
        return self.limit(u), memory

    def corrected(self, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
        """The same where a `change` is added to its input."""
        u, memory = self.law(reading, memory)
        return u + change, memory

    def estimate(self, reading: Vector, memory: Vector) -> Vector:
        """What a learned correction sees: the errors as this controller knows them, its targets and parameters."""
        reading = self.full_reading(reading)
        deviations = NO_MEMORY if self.feedforward is None else self.feedforward.deviations(self.measured, reading)
        return array([*self._estimate(reading, memory), *deviations])

    @property
    def n_errors(self) -> int:
        """How many entries of `estimate`, from the first on, are errors. The others tell where the loop operates."""
        return len(self._estimate(self.rest_reading, self.initial(self.rest_reading)))

    def disturbances(self, memory: Vector) -> Vector:
        """The part of its memory that takes up a constant load: integrals, or an estimator's disturbance states."""
        return NO_MEMORY

    def widened(self, fraction: float) -> Self:
        """With input limits that are wider by this share of their range, in any controllers inside it too."""
        room = fraction * np.ptp(self.input_limits, axis=0)
        return self.model_copy(update={"input_limits": self.input_limits + np.outer([-1, 1], room)})

    @property
    def n_memory(self) -> int:
        return len(self.initial(self.rest_reading))

    def reset(self, u: ArrayLike | None = None) -> None:
        """Forget the past, and go back to the nominal targets.

        With u, take over from that input without a bump, and keep the present targets. A target that is moved
        after this, even before the first call, acts as a step.
        """
        if u is None:
            self._operation = None
            return
        target = self._running.target
        given = finite_array("u", np.atleast_1d(u), (len(self.inputs),))
        self._operation = _Operation(target, taking_over=(self.limit(given), target), last_input=self.limit(given))

    def set_target(self, **targets: float) -> None:
        """Move the named set-points, at any time."""
        require_known("target", targets, self.targets)
        values = dict(zip(self.targets, self._running.target, strict=True))
        values |= {name: number(name, value) for name, value in targets.items()}
        self._operation = self._running._replace(target=np.array(list(values.values())))

    def __call__(self, y: ArrayLike) -> np.ndarray:
        """The input for this sample, of shape (n_inputs,).

        A reading that is not finite changes nothing. It gives the `safe_input` or, if there is none, an error.
        """
        if self.safe_input is not None and _is_bad_reading(y, len(self.measured)):
            return self.on_a_bad_reading(self._running.last_input)
        now = self._running
        y = finite_array("the state" if self.sensors is None else "y", y, (len(self.measured),))
        reading = np.concatenate([y, now.target])
        memory = now.memory
        offset = now.offset
        if now.taking_over is not None:
            memory, offset = self._taken_over(y, now.target, *now.taking_over)
        u, memory = self.law(reading, self.initial(reading) if memory is None else memory)
        u = np.array(self.limit(u + offset), dtype=np.float64)
        self._operation = _Operation(now.target, memory, None, FADE * offset, u.copy())
        return u

    def on_a_bad_reading(self, last_input: np.ndarray | None = None) -> np.ndarray:
        """Each input's safe value, or else its last. Before the first, that is its value at rest."""
        last = self.rest_input if last_input is None else last_input
        safe = self.safe_input or (None,) * len(last)
        return self.limit(np.array([held if own is None else own for own, held in zip(safe, last, strict=True)]))

    @property
    def _running(self) -> _Operation:
        return self._operation or _Operation(np.array(list(self.nominal_targets.values())))

    def _taken_over(self, y: Vector, target: Vector, u: Vector, earlier: Vector) -> tuple[Vector, Vector]:
        """A target that was moved since the take-over acts as a step from where the plant is."""
        here = self._on_target(np.concatenate([y, earlier]))[len(y) :]
        reading = np.concatenate([y, np.where(target == earlier, target, here)])
        memory = self.take_over(reading, u)
        return memory, u - self.law(reading, memory)[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Controller) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def digest(self) -> str:
        """Identifies the stored controller. Fields at their defaults do not count, so later releases can add some."""
        fields = self.model_dump(mode="json", exclude_defaults=True, context={"usual order": self.measured})
        return digest([self.kind, fields, *(each._law_digest for each in self._nested() if each.has_own_law)])

    @property
    def has_own_law(self) -> bool:
        """Whether its class is the user's, and computes something else than any class of ours that has its kind."""
        if is_built_in(type(self)):
            return False
        stored = self._stored_class
        if stored is None or not is_built_in(stored) or not isinstance(self, stored):
            return True
        return self._law_digest != stored.model_construct(**dict(self))._law_digest

    @property
    def _stored_class(self) -> "type[Controller] | None":
        """The class that its file would open as."""
        return classes_by_kind(Controller, type(self).model_fields).get(self.kind)  # type: ignore[type-abstract]

    @property
    def _law_digest(self) -> str:
        n = len(self.rest_reading)
        m = len(self.inputs)
        stages = trace(self.initial, n), trace(self.take_over, n, m), trace(self.law, n, self.n_memory)
        return digest([each.tape.digest() for each in stages])

    def _nested(self) -> list["Controller"]:
        return [self, *(each for part in self.parts for each in part._nested())]

    def require_traceable(self) -> None:
        """Refuse a subclass that changes what a call does outside the law, which is all that scores and exports see."""
        for kind, name in itertools.product(map(type, self._nested()), ("__call__", "reset", "set_target")):
            if getattr(kind, name) is not getattr(Controller, name):
                raise InputError(
                    f"{kind.__name__} overrides {name}, which no score, proof or export would see. "
                    "Put that change into _law."
                )

    def require_storable(self) -> None:
        """Refuse a subclass whose file would open as another law."""
        self.require_traceable()
        for each in self._nested():
            stored = each._stored_class or Controller
            adds_fields = type(each).model_fields.keys() - stored.model_fields.keys()
            if stored is not type(each) and (each.has_own_law or adds_fields):
                raise InputError(
                    f"{type(each).__name__} has a law or fields of its own, but its file would open as a plain "
                    f'{each.kind}. Give the class its own kind, as in kind: Literal["mine"] = "mine".'
                )

    def require_fit(self, plant: Plant) -> None:
        """Refuse a plant that this controller was not made for.

        It fits any model that has its sensors and its inputs, whatever the states.
        """
        self.require_traceable()
        mine = (self.states, self.inputs)
        its = (tuple(plant.states), tuple(plant.inputs))
        swapped = any(set(a) == set(b) and a != b for a, b in zip(mine, its, strict=True))
        same_sizes = list(map(len, mine)) == list(map(len, its))
        if swapped or not (same_sizes or (self.inputs == its[1] and plant.has_signals(self.measured))):
            raise InputError(
                f"the controller maps {self.measured} to {mine[1]}, but the plant has {its[0]} and {its[1]}"
            )
        if not math.isclose(self.dt, plant.dt):
            raise InputError(f"the controller is sampled every {self.dt:g} s, but the plant every {plant.dt:g} s")

    def keeps_limits_of(self, plant: Plant) -> bool:
        """Whether every input that it can give is within the plant's limits."""
        (low, high) = self.input_limits
        (least, most) = plant.input_limits
        return bool((low >= least).all() and (high <= most).all())

    def require_one_law(self, plant: Plant) -> None:
        """Refuse a plant that would clip this controller's inputs. A score or proof would then be of another law."""
        self.require_fit(plant)
        if not self.keeps_limits_of(plant):
            raise InputError(
                f"the controller's input limits {self.input_limits.T.tolist()} exceed the plant's, "
                f"{plant.input_limits.T.tolist()}, so its exported code would not be the law that is judged here. "
                "Design it for these limits, or list it under baselines, which builds them in."
            )

    def save(self, path: PathLike) -> None:
        """Write the controller as JSON, atomically."""
        self.require_storable()
        write_json(path, {"format": FORMAT, "kind": self.kind, **self.model_dump(mode="json", exclude_none=True)})


def _is_bad_reading(y: ArrayLike, size: int) -> bool:
    values = np.asarray(y)
    return values.shape == (size,) and values.dtype.kind == "f" and not np.isfinite(values).all()
