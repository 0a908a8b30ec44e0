"""The predictive controller as a `Controller`."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Literal, Self

import numpy as np

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.mpc.fields import MPCFields
from gym_lyapunov.controllers.mpc.law import MPCSample, first_memory
from gym_lyapunov.symbolic import Traced, Vector, trace

SEARCHED = {
    "estimator": ("process_noise", "input_noise", "sensor_noise", "covariance"),
    "horizon": ("error_weights", "rate_weights", "move_weights", "effect_weights", "terminal", "largest_errors"),
    "limits": ("bounds",),
}
"""The arrays that a tuner searches, by the field that holds them."""


class MPC(MPCFields, Controller):
    """An extended Kalman filter and a predictive controller, both on the plant's own equations. `design` makes one.

    In each sample it linearises the plant at its estimate, predicts over the dead time and a few blocks of samples, and
    solves a quadratic program for the moves of the inputs. It keeps the inputs' limits and slew limits, and those of
    the states and outputs. If the solver does not finish, each input gets its safe value, or else keeps its last.

    Attributes:
        model: The plant's equations, as data.
        estimator: The noise model of the filter.
        start: The scales of the first estimate.
        held: The names of the states and outputs whose errors it brings to zero.
        spare: If there are more inputs than those, rows that combine the states and the inputs into further errors.
        horizon: The blocks, and the weights of the cost.
        limits: The slew limits, and those of the states and outputs.
        iterations: The most that the solver takes. With 0 it solves no program, and clips the unconstrained move.
        adapts: Whether the filter's covariance and the terminal weight follow the operating point. For a linear plant
            they stay, and the Kalman gain and the program's matrices are constants.
        sensor_delay: The samples by which the estimate lags the plant.

    Example:
        >>> from gym_lyapunov import load_controller
        >>> from gym_lyapunov.envs.suite import reference_files
        >>> mpc = load_controller(reference_files("reactor")["mpc"])
        >>> mpc.reset(u=300)
        >>> mpc.kind, mpc.held, mpc([350.0]).round(3).tolist()
        ('mpc', ('temperature',), [300.0])
    """

    kind: Literal["mpc"] = "mpc"

    def _check(self) -> None:
        self.check_fields()

    @property
    def n_memory(self) -> int:
        """The length of its memory, without tracing anything."""
        return self.layout.size

    @property
    def n_errors(self) -> int:
        """The number of leading entries of `estimate` that vanish at rest: the states' rates, and the errors."""
        return len(self.horizon.terminal)

    @property
    def has_fixed_gains(self) -> bool:
        """Whether the plant is linear."""
        return self.model.is_linear

    @property
    def iterates(self) -> bool:
        """Whether it solves a quadratic program."""
        return self.iterations > 0

    def disturbances(self, memory: Vector) -> Vector:
        """The filter's disturbance states in `memory`."""
        return memory[self.estimator.size - self.n_disturbances : self.estimator.size]

    def gain_memory(self, memory: Vector) -> Vector:
        """The covariance and the terminal weight in `memory`, if it adapts."""
        return memory[self.layout.places("covariance", "terminal")]

    def _initial(self, reading: Vector) -> Vector:
        return self._call(_after_a_reset, reading, self.rest_input)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return self._call(_in_steady_state, reading, u)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        u, following = np.split(self._call(_acted, reading, memory), [len(self.inputs)])
        return u, following

    def corrected(self, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
        """Tell the filter of the `change` too, or it would take that for a disturbance."""
        if type(self)._law is not MPC._law:  # a subclass's own law must not be bypassed
            return super().corrected(reading, memory, change)
        u, following = np.split(self._call(_corrected, self.full_reading(reading), memory, change), [len(self.inputs)])
        return u, following

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        return self._call(_estimated, reading, memory)

    @cached_property
    def settings(self) -> Vector:
        """The arrays that a tuner searches, and then the input limits, as one vector."""
        arrays = [getattr(getattr(self, part), name) for part, names in SEARCHED.items() for name in names]
        return np.concatenate([each.ravel() for each in (*arrays, self.input_limits)])

    def with_settings(self, settings: Vector) -> Self:
        """Copy the controller with other weights, noise levels and bounds. The copy shares the traced law.

        Args:
            settings: In the layout of `settings`. They may be symbols.

        Returns:
            The copy.
        """
        update: dict[str, object] = {}
        for part, names in SEARCHED.items():
            arrays = {}
            for name in names:
                like = getattr(getattr(self, part), name)
                own, settings = np.split(settings, [like.size])
                arrays[name] = own.reshape(like.shape)
            update[part] = getattr(self, part).model_copy(update=arrays)
        copy = self.model_copy(update={**update, "input_limits": settings.reshape(2, -1)})
        vars(copy)["_traces"] = self._traces
        return copy

    def widened(self, fraction: float) -> Self:
        """Widen the input limits. The copy shares the traced law."""
        return self.with_settings(super().widened(fraction).settings)

    def model_copy(self, *, update: Mapping[str, object] | None = None, deep: bool = False) -> Self:
        """Copy the controller, without what was computed from the fields that `update` may replace."""
        copy = super().model_copy(update=update, deep=deep)
        for cached in ("settings", "_traces"):
            vars(copy).pop(cached, None)
        return copy

    @cached_property
    def _traces(self) -> dict[Callable[..., object], Traced]:
        return {}

    def _call(self, function: Callable[..., object], *arguments: Vector) -> Vector:
        """Evaluate a part of the law. Its trace takes the settings as arguments, since tracing it is slow."""
        if function not in self._traces:
            self._traces[function] = trace(
                lambda settings, *others: function(self.with_settings(settings), *others),
                len(self.settings),
                *map(len, arguments),
            )
        return self._traces[function](self.settings, *arguments)


def _after_a_reset(fields: MPCFields, reading: Vector, u: Vector) -> Vector:
    return first_memory(fields, reading, u, is_steady=False)


def _in_steady_state(fields: MPCFields, reading: Vector, u: Vector) -> Vector:
    return first_memory(fields, reading, u, is_steady=True)


def _acted(fields: MPCFields, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
    return MPCSample(fields, reading, memory).acted()


def _corrected(fields: MPCFields, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
    return MPCSample(fields, reading, memory).acted(change)


def _estimated(fields: MPCFields, reading: Vector, memory: Vector) -> Vector:
    return MPCSample(fields, reading, memory).estimate()
