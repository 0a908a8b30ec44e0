"""The base class of all controllers: the control law, its use sample by sample, and its storage."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PrivateAttr, model_validator

from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.controllers.law import require_sound_law
from gym_lyapunov.controllers.registry import classes_by_kind, is_built_in
from gym_lyapunov.errors import InputError, finite_array, located, number, require_known
from gym_lyapunov.files import JsonObject, PathLike, digest, write_json
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import modulated, nearest_levels
from gym_lyapunov.symbolic import Vector, array, trace

FORMAT = 5  # each adds optional fields to the one before, so no file needs rewriting
NO_MEMORY = np.zeros(0)
FADE = 0.95
"""The factor per sample by which the input offset of a bumpless transfer decays, where no memory can hold it."""
_ADAPT = "List it under baselines, or use task.adapted(controller)."


class _Operation(NamedTuple):
    """What a controller keeps between calls."""

    target: np.ndarray
    path: np.ndarray  # the rows (rate, acceleration) of the set-points
    memory: np.ndarray | None = None  # None until the first call
    transfer: tuple[np.ndarray, np.ndarray] | None = None  # a pending bumpless transfer's input and set-points
    offset: np.ndarray | float = 0.0  # the part of that input which the memory could not reproduce
    last_input: np.ndarray | None = None
    carried: np.ndarray | float = 0.0  # the error of rounding the last input to its levels


class Controller(ControllerInterface):
    """A sampled control law in physical units. Call `reset()`, then `controller(y)` once per sample.

    A controller is a frozen pydantic model: the fields of its `ControllerInterface`, a `kind`, and the gains of its
    law. Simulation, scoring, proof and export all trace the same law. A *reading* is the vector of the measurements y,
    followed by the set-points. The *memory* is the controller's state, as one flat vector.

    To write a kind of your own, derive from this class:

    1. Declare `kind: Literal["mine"] = "mine"`, with a name that no other class has, and your gains as fields.
       `load_controller` opens its files once the class is defined.
    2. Implement `_law(reading, memory)`, which returns the input and the next memory.
    3. If the law has memory, implement `_initial(reading)`, which returns the memory after a reset, and
       `_take_over(reading, u)`, which returns the memory for a bumpless transfer from the input u.
    4. Implement `_check()` to refuse fields that do not fit together.

    The first three hooks are called with symbols as well as numbers. Write them in plain NumPy without side effects,
    and use `np.where` in place of an `if` on a signal. Do not override `__call__`, `reset` or `set_target`. A kind that
    holds other controllers lists them in `parts`, and one with integral action gives that memory in `disturbances`.

    Attributes:
        kind: The name of the class in stored files.

    Example:
        >>> from typing import Literal
        >>> import numpy as np
        >>> from gym_lyapunov import Controller, Plant, frame
        >>> class PlainPI(Controller):
        ...     kind: Literal["plain_pi"] = "plain_pi"
        ...     kp: float
        ...     ki: float
        ...
        ...     def _initial(self, reading):
        ...         return np.zeros(1)
        ...
        ...     def _take_over(self, reading, u):
        ...         return u - self._law(reading, np.zeros(1))[0]
        ...
        ...     def _law(self, reading, memory):
        ...         steady = self.steady(reading)
        ...         error = steady.y - reading[: len(self.measured)]
        ...         return steady.u + self.kp * error + memory, memory + self.ki * self.dt * error
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> pi = PlainPI(**frame(lag), kp=2, ki=1)
        >>> [pi([0.1]).round(3).item() for _ in range(3)]
        [-0.2, -0.21, -0.22]
        >>> pi.reset(u=0.5)
        >>> pi([0.1]).round(3).item()
        0.5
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
        """Refuse fields that do not fit together. Override it to check the shapes and names of your own fields.

        It runs once, after each field has been validated, when the controller is built or loaded. By default it accepts
        anything.

        Raises:
            InputError: With the cause and the remedy. Pydantic passes it on to the caller as a `ValidationError`.
        """

    @abstractmethod
    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """Compute one sample of the control law. Every kind of controller implements this.

        It is traced, so it must have no side effects and no branch on `reading` or `memory`. A branch on a field is
        fine. `self.steady(reading)` gives the states, measurements and inputs at the equilibrium for the present
        set-points. For anti-windup, `self.limit(u)` gives the input that will be commanded.

        Args:
            reading: The measurements in the order of `measured`, and then the set-points in that of `targets`.
            memory: From the sample before, or else from `_initial` or `_take_over`, of shape (n_memory,).

        Returns:
            The input, of shape (n_inputs,), which the caller clips to its limits. And the next memory, of the same
            shape as `memory`. A law without memory returns `memory` as it is.
        """

    def _initial(self, reading: Vector) -> Vector:
        """Compute the memory after a reset. Override it if the law has memory; by default there is none.

        It is traced, like `_law`. The length of its result sets `n_memory`.

        Args:
            reading: The first measurements, and then the set-points. `_law` is then called with the same reading.

        Returns:
            The memory, as a flat vector.
        """
        return NO_MEMORY

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the memory for a bumpless transfer. Override it if the law has integrators or an estimator.

        It is traced, like `_law`, and by default returns `_initial(reading)`. It is called after `reset(u)`, and at the
        start of each scenario that begins in steady operation. After `reset(u)`, any remaining difference from `u` is
        added to the input, and decays by the factor `FADE` in each sample.

        Args:
            reading: The present measurements, and then the set-points.
            u: The input that has acted so far, of shape (n_inputs,).

        Returns:
            The memory with which `_law` gives `u` for this reading, or comes nearest to it. It has the same shape as
            the result of `_initial`.
        """
        return self._initial(reading)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        """The deviations from the equilibrium, as this controller knows them: by default those of its measurements."""
        return (reading[: len(self.measured)] - self.steady(reading).y)[self.signal_places]

    @property
    def parts(self) -> tuple["Controller", ...]:
        """The controllers that this one holds, such as the subcontrollers of a blend."""
        return ()

    def initial(self, reading: Vector) -> Vector:
        """Compute the memory after a reset.

        Args:
            reading: The first measurements, and then the set-points. Without those, the nominal ones count.

        Returns:
            The memory, of shape (n_memory,).
        """
        return np.atleast_1d(array(self._initial(self.full_reading(reading))))

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the memory for a bumpless transfer.

        Args:
            reading: The present measurements, and then the set-points. Without those, the nominal ones count.
            u: The input that has acted so far, of shape (n_inputs,).

        Returns:
            The memory with which the law gives `u`, or comes nearest to it.
        """
        return array(self._take_over(self.full_reading(reading), u))

    def law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """Compute one sample of the control law, as a pure function that can be traced.

        Args:
            reading: The measurements, and then the set-points. Without those, the nominal ones count.
            memory: From the sample before, of shape (n_memory,).

        Returns:
            The input within its limits, of shape (n_inputs,), and the next memory.
        """
        u, memory = self._law(self.full_reading(reading), memory)
        return self.limit(u), array(memory)

    def corrected(self, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
        """Compute one sample of the control law, with a correction added to its input.

        Args:
            reading: The measurements, and then the set-points.
            memory: From the sample before, of shape (n_memory,).
            change: The correction, of shape (n_inputs,).

        Returns:
            The corrected input, which the caller must clip to the limits, and the next memory.
        """
        u, memory = self.law(reading, memory)
        return u + change, memory

    def estimate(self, reading: Vector, memory: Vector) -> Vector:
        """Compute what a learned correction to this controller observes.

        Args:
            reading: The measurements, and then the set-points.
            memory: From the sample before, of shape (n_memory,).

        Returns:
            A flat vector that begins with the `n_errors` errors that this controller knows. It ends with the set-points
            and the measured parameters, minus their nominal values, and then any rates and accelerations.
        """
        reading = self.full_reading(reading)
        deviations = NO_MEMORY if self.feedforward is None else self.feedforward.deviations(self.measured, reading)
        return array([*self._estimate(reading, memory), *deviations, *self.split_reading(reading).path])

    @property
    def n_errors(self) -> int:
        """The number of leading entries of `estimate` that are errors. The others describe the operating point."""
        return len(self._estimate(self.rest_reading, self.initial(self.rest_reading)))

    def disturbances(self, memory: Vector) -> Vector:
        """Select the memory that rejects a constant disturbance: integrals, or an estimator's disturbance states.

        Args:
            memory: The whole memory, of shape (n_memory,).

        Returns:
            Those entries. By default there are none.
        """
        return NO_MEMORY

    def gain_memory(self, memory: Vector) -> Vector:
        """Select the memory that only sets gains, as an extended Kalman filter's covariance does.

        A gain multiplies an error that is zero at rest, so this memory drops out of the loop's linearisation.

        Args:
            memory: The whole memory, of shape (n_memory,).

        Returns:
            Those entries. By default there are none.
        """
        return NO_MEMORY

    @property
    def has_fixed_gains(self) -> bool:
        """Whether its linearisation is the same at all operating points that have the same measured parameters."""
        return False

    @property
    def iterates(self) -> bool:
        """Whether its law runs a solver, which neither a proof nor an ONNX file can hold."""
        return any(part.iterates for part in self.parts)

    def widened(self, fraction: float) -> Self:
        """Copy the controller with wider input limits, in any controllers inside it too.

        Args:
            fraction: How far each limit moves outwards, as a fraction of the input's range.

        Returns:
            The copy.
        """
        room = fraction * np.ptp(self.input_limits, axis=0)
        return self.model_copy(update={"input_limits": self.input_limits + np.outer([-1, 1], room)})

    @property
    def n_memory(self) -> int:
        """The number of entries in the memory."""
        return len(self.initial(self.rest_reading))

    def reset(self, u: ArrayLike | None = None) -> None:
        """Clear the memory and go back to the nominal set-points, or prepare a bumpless transfer.

        Args:
            u: The input that has acted so far, of shape (n_inputs,). If given, the next call continues from it without
                a jump, and the present set-points are kept. A set-point that is moved after this, even before the first
                call, acts as a step.
        """
        if u is None:
            self._operation = None
            return
        target = self._running.target
        given = finite_array("u", np.atleast_1d(u), (len(self.inputs),))
        path = self._running.path
        self._operation = _Operation(target, path, transfer=(self.limit(given), target), last_input=self.limit(given))

    def set_target(self, **targets: float | Sequence[float]) -> None:
        """Move some set-points, at any time.

        Args:
            **targets: The new values, by their names in `targets` and in the plant's units. On a path, give
                `(value, rate, acceleration)` in each sample, with time in seconds. A controller that was not made to
                follow paths uses only the value.

        Raises:
            InputError: If the controller has no set-point of that name, or a value is not a finite number.
        """
        require_known("target", targets, self.targets)
        now = self._running
        values = np.vstack([now.target, now.path])
        for name, given in targets.items():
            entries = list(given) if isinstance(given, tuple | list) or np.ndim(given) else [given]  # type: ignore[arg-type]
            own = [number(name, entries[0]), 0.0, 0.0] if len(entries) == 1 else entries
            values[:, self.targets.index(name)] = finite_array(f"{name}: (value, rate, acceleration)", own, (3,))
        self._operation = now._replace(target=self.continued_targets(values[0], now.target), path=values[1:])

    def __call__(self, y: ArrayLike) -> np.ndarray:
        """Compute the input for this sample, and update the memory.

        Args:
            y: The measurements, in the order of `measured`. If one is not finite and there is a `safe_input`, that is
                returned and the memory stays as it is.

        Returns:
            The input within its limits and on its levels, of shape (n_inputs,).

        Raises:
            InputError: If `y` has the wrong shape, or is not finite and there is no `safe_input`.
        """
        if self.safe_input is not None and _is_bad_reading(y, len(self.measured)):
            return self.on_a_bad_reading(self._running.last_input)
        now = self._running
        y = finite_array("the state" if self.sensors is None else "y", y, (len(self.measured),))
        reading = self.unwrapped(np.concatenate([y, now.target, now.path.ravel()])[: self.n_read])
        memory = now.memory
        offset = now.offset
        if now.transfer is not None:
            memory, offset = self._bumpless_transfer(reading, *now.transfer)
        u, memory = self.law(reading, self.initial(reading) if memory is None else memory)
        u = np.array(self.limit(u + offset), dtype=np.float64)
        carried = now.carried
        if self.resolution is not None:
            u, carried = modulated(u, carried, self.input_limits, self.resolution)
        self._operation = _Operation(now.target, now.path, memory, None, FADE * offset, u.copy(), carried)
        return u

    def on_a_bad_reading(self, last_input: np.ndarray | None = None) -> np.ndarray:
        """Compute the input for a sample whose measurements are not finite.

        Args:
            last_input: The input of the sample before. None stands for the input at the equilibrium.

        Returns:
            Each input's safe value, or else its last value, within the limits and on its levels.
        """
        last = self.rest_input if last_input is None else last_input
        u = self.limit(self.safe_or(last))
        return u if self.resolution is None else nearest_levels(u, self.input_limits, self.resolution)

    @property
    def _running(self) -> _Operation:
        if self._operation is not None:
            return self._operation
        return _Operation(np.array(list(self.nominal_targets.values())), np.zeros((2, len(self.targets))))

    def _bumpless_transfer(self, reading: Vector, u: Vector, earlier: Vector) -> tuple[Vector, Vector]:
        """The memory and the input offset with which the law continues from `u`.

        A set-point that has moved from its `earlier` value, that at `reset(u)`, acts as a step from where the plant is.
        """
        y, target, path = self.split_reading(reading)
        here = self.split_reading(self._on_target(np.concatenate([y, earlier]))).targets
        reading = np.concatenate([y, np.where(target == earlier, target, here), path])
        memory = self.take_over(reading, u)
        return memory, u - self.law(reading, memory)[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Controller) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def digest(self) -> str:
        """A hash that identifies the controller. Fields at their defaults do not count, so releases can add some."""
        fields = self._as_json(exclude_defaults=True, context={"usual order": self.measured})
        return digest([self.kind, fields, *(each._law_digest for each in self._nested() if each.has_own_law)])

    @property
    def has_own_law(self) -> bool:
        """Whether its class is a user's, with a law that differs from that of any built-in class of its kind."""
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

    def _as_json(
        self, exclude_none: bool = False, exclude_defaults: bool = False, context: object = None
    ) -> JsonObject:
        try:
            return self.model_dump(
                mode="json", exclude_none=exclude_none, exclude_defaults=exclude_defaults, context=context
            )
        except ValueError as error:
            raise InputError(
                f"{type(self).__name__} has a field that cannot be stored ({error}). "
                "Declare an array as gym_lyapunov.Numbers."
            ) from None

    def _nested(self) -> list["Controller"]:
        return [self, *(each for part in self.parts for each in part._nested())]

    def require_traceable(self) -> None:
        """Refuse a subclass that acts outside its law, which is all that scores, proofs and exports see.

        Raises:
            InputError: If it, or a controller inside it, overrides `__call__`, `reset` or `set_target`; or has a
                law that cannot be traced, or whose results have the wrong lengths.
        """
        for kind, name in itertools.product(map(type, self._nested()), ("__call__", "reset", "set_target")):
            if getattr(kind, name) is not getattr(Controller, name):
                raise InputError(
                    f"{kind.__name__} overrides {name}, which no score, proof or export would see. "
                    "Put that change into _law."
                )
        for each in self._nested():
            if not is_built_in(type(each)):
                with located(type(each).__name__):
                    if "kind" not in vars(each):  # `model_construct` does not notice
                        raise InputError('give the class a kind, as in kind: Literal["mine"] = "mine"')
                    require_sound_law(each, each._law)

    def require_storable(self) -> None:
        """Refuse a subclass whose file would open as another law.

        Raises:
            InputError: If it has a law or fields of its own but no `kind` of its own, or is not traceable.
        """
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

        Args:
            plant: It fits if it has the same numbers of states and inputs. With other states, it fits if it has the
                controller's inputs and measured signals by name.

        Raises:
            InputError: If the plant does not fit, lists the same names in another order, or has another `dt`.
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

    def require_same_levels(self, plant: Plant) -> None:
        """Refuse a plant whose inputs have other levels than those to which this controller rounds.

        Args:
            plant: A plant with the same inputs.

        Raises:
            InputError: If their resolutions differ, or the limits from which the levels are counted.
        """
        stepped = np.flatnonzero(self.resolution or ())
        if self.resolution != plant.resolution or (self.input_limits != plant.input_limits)[:, stepped].any():
            raise InputError(
                f"the controller's inputs have the resolution {self.resolution} within {self.input_limits.T.tolist()}, "
                f"but the plant's have {plant.resolution} within {plant.input_limits.T.tolist()}. {_ADAPT}"
            )

    def keeps_limits_of(self, plant: Plant) -> bool:
        """Compare the controller's input limits with a plant's.

        Args:
            plant: A plant with the same inputs.

        Returns:
            Whether every input that the controller can give is within the plant's limits.
        """
        low, high = self.input_limits
        least, most = plant.input_limits
        return bool((low >= least).all() and (high <= most).all())

    def require_one_law(self, plant: Plant) -> None:
        """Refuse a plant that would clip this controller's inputs. A score or proof would then be of another law.

        Args:
            plant: The plant on which it is to be judged.

        Raises:
            InputError: If the controller's input limits exceed the plant's, it has other levels or wraps other angles,
                or `require_fit` refuses the plant.
        """
        self.require_fit(plant)
        if not self.keeps_limits_of(plant):
            raise InputError(
                f"the controller's input limits {self.input_limits.T.tolist()} exceed the plant's, "
                f"{plant.input_limits.T.tolist()}, so its exported code would not be the law that is judged here. "
                "Design it for these limits, or list it under baselines, which builds them in."
            )
        self.require_same_levels(plant)
        if set(self.wrap or ()) != set(self.angles_of(plant) or ()):
            raise InputError(f"the controller wraps {list(self.wrap or ())}, but the spec {list(plant.wrap)}. {_ADAPT}")

    def save(self, path: PathLike) -> None:
        """Write the controller as JSON, atomically. `load_controller` reads it back.

        Args:
            path: The file to write.

        Raises:
            InputError: If the file would open as another law.
        """
        self.require_storable()
        write_json(path, {"format": FORMAT, "kind": self.kind, **self._as_json(exclude_none=True)})


def _is_bad_reading(y: ArrayLike, size: int) -> bool:
    values = np.asarray(y)
    return values.shape == (size,) and values.dtype.kind == "f" and not np.isfinite(values).all()
