"""A controller's interface: what it reads, what it drives, and the equilibrium about which it works."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.controllers.feedforward import ONE_POINT, Feedforward, SteadyStateTarget
from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import NotNegative, Number, Numbers, Positive, Strict
from gym_lyapunov.symbolic import HUGE, Vector, array
from gym_lyapunov.symbolic.angles import nearest_angle
from gym_lyapunov.trim import OperatingPoint, find_operating_point


class ReadingParts(NamedTuple):
    """The parts of what a controller reads in one sample.

    Attributes:
        y: The measurements.
        targets: The set-points.
        path: Their rates, and then their accelerations. It is empty unless the controller follows paths.
    """

    y: Vector
    targets: Vector
    path: Vector


class ControllerInterface(Strict):
    """All that ties a controller to its plant, without any control law. Every `Controller` has these fields.

    `task.frame` and `frame(plant)` give one. It unpacks into a controller's keywords, as in `PID(**task.frame, ...)`. A
    *reading* is the vector of the measurements y, followed by the set-points. If it `follows_paths`, their rates and
    then their accelerations come last.

    Attributes:
        states: The names of the plant's states.
        inputs: The names of its inputs.
        dt: The sampling time in seconds.
        input_limits: The rows (low, high), of shape (2, n_inputs).
        rest_state: The state at the nominal equilibrium, of shape (n_states,).
        rest_input: The input there, of shape (n_inputs,).
        sensors: The names of the measurements, in the order of y. None stands for every state.
        feedforward: How the equilibrium moves with the set-points and the measured parameters, if it does.
        first_targets: The set-points after a reset, where those are not the ones that it was designed about.
        safe_input: What each input is given on a reading that is not finite. One that has none keeps its last value.
        resolution: The step between each input's levels, or 0 for one that takes any value, if any has levels. Each
            rounding error is carried into the next sample.
        wrap: The names of the measurements and set-points that are angles, whose errors are taken the short way round.

    Example:
        >>> from gym_lyapunov import load_task
        >>> interface = load_task("heater").frame
        >>> interface.measured, interface.inputs, interface.nominal_targets
        (('temperature',), ('power',), {'temperature': 40.0})
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: Positive
    input_limits: Numbers
    rest_state: Numbers
    rest_input: Numbers
    sensors: tuple[str, ...] | None = None
    feedforward: Feedforward | None = None
    first_targets: tuple[Number, ...] | None = None
    safe_input: tuple[Number | None, ...] | None = None
    resolution: tuple[NotNegative, ...] | None = None
    wrap: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        n = len(self.states)
        m = len(self.inputs)
        self._require_shapes(input_limits=(2, m), rest_state=(n,), rest_input=(m,))
        if not (self.input_limits[0] < self.input_limits[1]).all():
            raise InputError("input_limits must be the rows (low, high)")
        if self.feedforward is not None:
            self.feedforward.check(n, self.measured, m)
        elif self.sensors is not None:
            raise InputError("a controller with sensors needs the feedforward that gives their equilibrium values")
        if self.first_targets is not None:
            self._require_shapes(first_targets=(len(self.targets),))
        if self.safe_input is not None and len(self.safe_input) != m:
            raise InputError("safe_input needs an entry for each input")
        if self.resolution is not None:
            self._require_shapes(resolution=(m,))
        require_known("measurement or set-point to wrap", self.wrap or (), [*self.measured, *self.targets])
        return self

    def _require_shapes(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            finite_array(name, getattr(self, name), shape)

    def keys(self) -> Iterable[str]:
        """The names of the fields, for unpacking with `**`."""
        return type(self).model_fields.keys()

    def __getitem__(self, name: str) -> Any:  # each field has a type of its own, which the controller checks
        return vars(self)[name]

    @property
    def safe_values(self) -> tuple[float | None, ...]:
        """Each input's safe value, or None for one that has none."""
        return self.safe_input or (None,) * len(self.inputs)

    def safe_or(self, others: Vector) -> Vector:
        """Choose the inputs for a sample in which the law cannot be used.

        Args:
            others: What each input gets if it has no safe value, as numbers or symbols.

        Returns:
            The inputs, of shape (n_inputs,).
        """
        return array([other if own is None else own for own, other in zip(self.safe_values, others, strict=True)])

    @property
    def interface(self) -> "ControllerInterface":
        """The fields of the interface alone, without a controller's own."""
        return ControllerInterface.model_construct(**{name: self[name] for name in ControllerInterface.model_fields})

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the measurements, in the order of y."""
        return self.sensors or self.states

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the set-points, which `set_target` takes."""
        return () if self.feedforward is None else self.feedforward.targets

    @property
    def nominal_targets(self) -> dict[str, float]:
        """The set-points after a reset."""
        return dict(zip(self.targets, self.first_targets or self._design_targets.tolist(), strict=True))

    @property
    def _design_targets(self) -> np.ndarray:
        return np.zeros(0) if self.feedforward is None else self.feedforward.nominal[: len(self.targets)]

    @property
    def follows_paths(self) -> bool:
        """Whether it reads the rates and the accelerations of its set-points, and feeds them forward."""
        return self.feedforward is not None and self.feedforward.path is not None

    @property
    def n_read(self) -> int:
        """The length of a whole reading."""
        return len(self.measured) + len(self.targets) * (3 if self.follows_paths else 1)

    def split_reading(self, reading: Vector) -> ReadingParts:
        """Split a reading into its parts.

        Args:
            reading: A whole one.

        Returns:
            The parts.
        """
        return ReadingParts(*np.split(reading, [len(self.measured), len(self.measured) + len(self.targets)]))

    @property
    def signal_places(self) -> list[int]:
        """The indices in y of the states and outputs, without the measured parameters."""
        parameters = () if self.feedforward is None else self.feedforward.parameters
        return [place for place, name in enumerate(self.measured) if name not in parameters]

    @property
    def n_points(self) -> int:
        """The number of points in the gain schedule, which is 1 without a schedule."""
        return 1 if self.feedforward is None else self.feedforward.n_points

    @property
    def is_scheduled_on_a_signal(self) -> bool:
        """Whether its gains follow a set-point or a measured state, and not only measured parameters."""
        forward = self.feedforward
        return forward is not None and any(axis.parameter not in forward.parameters for axis in forward.schedule)

    @property
    def rest_reading(self) -> np.ndarray:
        """The reading at the nominal equilibrium, with the set-points that the controller was designed about."""
        if self.feedforward is None:
            return self.rest_state
        values = dict(zip(self.feedforward.parameters, self.feedforward.nominal[len(self.targets) :], strict=True))
        reading = np.array([*(values.get(name, 0.0) for name in self.measured), *self._design_targets])
        return np.pad(np.concatenate([self.steady(reading).y, self._design_targets]), (0, self.n_read - len(reading)))

    def steady(self, reading: Vector) -> SteadyStateTarget:
        """Compute the equilibrium for the present set-points and measured parameters.

        Args:
            reading: The measurements, and then the set-points.

        Returns:
            The states `x`, measurements `y` and inputs `u` there. Without a feedforward, they are the nominal ones.
        """
        if self.feedforward is None:
            return SteadyStateTarget(self.rest_state, self.rest_state, self.rest_input, ONE_POINT)
        return self.feedforward.steady(len(self.states), self.measured, reading)

    def on_path(self, reading: Vector) -> SteadyStateTarget:
        """Compute where the plant should be while its set-points move.

        Args:
            reading: A whole one.

        Returns:
            The result of `steady`, moved by the feedforward of the rates and accelerations if it follows paths.
        """
        steady = self.steady(reading)
        if self.feedforward is None or self.feedforward.path is None:
            return steady
        moves = self.split_reading(reading).path @ self.feedforward.path.T
        x, y, u = np.split(moves, [len(self.states), len(self.states) + len(self.measured)])
        return SteadyStateTarget(steady.x + x, steady.y + y, steady.u + u, steady.weights)

    def full_reading(self, reading: Vector) -> Vector:
        """Complete a reading, and clip it to +-1e15, so that nothing finite can overflow into NaN.

        Args:
            reading: The measurements, with or without the set-points. Any further entries are dropped.

        Returns:
            The whole reading. If `reading` has no set-points they are the nominal ones, and if it has no rates they
            stand still.
        """
        own = np.clip(reading[..., : self.n_read], -HUGE, HUGE)
        if self.targets and len(own) == len(self.measured):
            own = array([*own, *self.nominal_targets.values()])
        return array([*own, *np.zeros(self.n_read - len(own))]) if self.follows_paths else own

    def limit(self, u: Vector) -> Vector:
        """Clip an input to the input limits.

        Args:
            u: The input, of shape (n_inputs,).

        Returns:
            The saturated input.
        """
        return np.clip(array(u), *self.input_limits)

    def angles_of(self, plant: Plant) -> tuple[str, ...] | None:
        """Find what `wrap` must be on a plant.

        Args:
            plant: The plant, as its task has set it up.

        Returns:
            The names of the measurements and set-points that wrap on it, or None if there are none.
        """
        return tuple(name for name in dict.fromkeys([*self.measured, *self.targets]) if name in plant.wrap) or None

    def continued_targets(self, targets: Vector, previous: Vector) -> Vector:
        """Move each set-point of an angle by whole turns, so that it changes by the short way round.

        Args:
            targets: The new set-points, in the order of `targets`.
            previous: Those that held so far.

        Returns:
            The set-points for the law.
        """
        triples = zip(self.targets, targets, previous, strict=True)
        return array([nearest_angle(new, old) if name in (self.wrap or ()) else new for name, new, old in triples])

    def unwrapped(self, reading: Vector) -> Vector:
        """Move each measured angle by whole turns, to within half a turn of where it should come to rest.

        Args:
            reading: The measurements, and then the set-points.

        Returns:
            The reading for the law.
        """
        if not self.wrap:
            return reading
        y, others = np.split(reading, [len(self.measured)])
        triples = zip(self.measured, y, self.steady(reading).y, strict=True)
        return array(
            [*(nearest_angle(own, rest) if name in self.wrap else own for name, own, rest in triples), *others]
        )

    def _on_target(self, reading: Vector) -> Vector:
        """The reading with each set-point that has a sensor replaced by its measurement."""
        y, targets, path = self.split_reading(reading)
        measured = dict(zip(self.measured, y, strict=True))
        here = [measured.get(name, value) for name, value in zip(self.targets, targets, strict=True)]
        return array([*y, *here, *path])


def frame(
    plant: Plant,
    point: OperatingPoint | None = None,
    sensors: tuple[str, ...] | None = None,
    feedforward: Feedforward | None = None,
) -> ControllerInterface:
    """Build the interface of a controller for a plant. For a task, `task.frame` fills in all the arguments.

    Args:
        plant: The plant, which gives the names, the sampling time, the inputs' limits, levels and safe values, and
            the angles that wrap.
        point: The equilibrium to hold, by default the origin.
        sensors: The names of the measurements. None stands for every state.
        feedforward: How the equilibrium moves. It is needed with `sensors`.

    Returns:
        The fields to build a controller from, as in `LQR(**frame(plant), gain=K)`.

    Example:
        >>> from gym_lyapunov import LQR, Plant, frame
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> LQR(**frame(lag), gain=[[2.0]])([0.25]).tolist()
        [-0.5]
    """
    point = point or find_operating_point(plant)
    interface = ControllerInterface(
        states=tuple(plant.states),
        inputs=tuple(plant.inputs),
        dt=plant.dt,
        input_limits=plant.input_limits,
        rest_state=point.x,
        rest_input=point.u,
        sensors=sensors,
        feedforward=feedforward,
        safe_input=plant.safe_input,
        resolution=plant.resolution,
    )
    return interface.model_copy(update={"wrap": interface.angles_of(plant)})
