"""A scikit-fuzzy `ControlSystem` as a controller."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.fuzzy.control_system import control_system
from gym_lyapunov.fuzzy.declared import Mamdani, output_labels
from gym_lyapunov.fuzzy.inference import Inference
from gym_lyapunov.schema import Strict
from gym_lyapunov.symbolic import Traced, Value, Vector, array, trace

if TYPE_CHECKING:
    from skfuzzy.control import ControlSystem


class Port(Strict):
    """The signal that a fuzzy variable stands for. Exactly one field names it, and a plain name sets `value`.

    Attributes:
        value: The measured signal, or the input, itself.
        error: A signal's set-point minus its value. For an input, what is added to its value at the equilibrium.
        rate: The change of that error, or of the input, per second.
    """

    value: str | None = None
    error: str | None = None
    rate: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_name_is_its_value(cls, data: object) -> object:
        return {"value": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one(self) -> Self:
        _ = self.signal
        return self

    @property
    def signal(self) -> str:
        """The name of the measured signal or the input."""
        return str(getattr(self, self.one_of("value", "error", "rate")))


class FuzzySystem(Controller):
    """A Mamdani fuzzy controller, taken from scikit-fuzzy. An input that it does not drive keeps its equilibrium value.

    Its memory is the last error for each `rate` that it reads, and then each input that it drives by its rate.

    Attributes:
        inferences: The Mamdani inference for each input that it drives.
        ports: The signal that each fuzzy variable stands for, by the variable's label.

    Example:
        >>> import numpy as np
        >>> from skfuzzy import control
        >>> from gym_lyapunov import FuzzySystem, Plant, frame
        >>> y = control.Antecedent(np.linspace(-1, 1, 21), "y")
        >>> u = control.Consequent(np.linspace(-1, 1, 21), "u")
        >>> y.automf(names=["low", "zero", "high"])
        >>> u.automf(names=["low", "zero", "high"])
        >>> pairs = [("low", "high"), ("zero", "zero"), ("high", "low")]
        >>> system = control.ControlSystem([control.Rule(y[given], u[then]) for given, then in pairs])
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> FuzzySystem.of(system, frame(lag))([1.0]).round(2).tolist()
        [-0.67]
    """

    kind: Literal["fuzzy_system"] = "fuzzy_system"
    inferences: Annotated[tuple[Inference, ...], Field(min_length=1)]
    ports: dict[str, Port]

    @classmethod
    def of(cls, system: object, frame: ControllerInterface, ports: Mapping[str, object] | None = None) -> Self:
        """Build the controller from a scikit-fuzzy system. The result no longer needs scikit-fuzzy.

        Args:
            system: A `ControlSystem` or a `ControlSystemSimulation`.
            frame: The interface to the plant: `task.frame` or `frame(plant)`.
            ports: By a variable's label, a signal's name or a mapping such as `{"error": "level"}`, whose key is
                `value`, `error` or `rate`. A variable without a port is the signal of its own name.

        Returns:
            The controller.

        Raises:
            InputError: If `system` is something else, a port names no signal, or two outputs drive the same input.
        """
        system = getattr(system, "ctrl", system)
        if not hasattr(system, "rules"):
            raise InputError(f"expected a scikit-fuzzy ControlSystem, not {type(system).__name__}")
        with located(""):
            inferences = [Mamdani(system, output=label).stored() for label in output_labels(system)]
            labels = [variable.label for each in inferences for variable in (*each.inputs, each.output)]
            require_known("fuzzy variable", ports or {}, labels)
            wired = {label: (ports or {}).get(label, label) for label in labels}
            return cls.model_validate({**frame, "inferences": inferences, "ports": wired})

    def _check(self) -> None:
        for inference in self.inferences:
            for variable in (*inference.inputs, inference.output):
                with located(f"ports.{variable.label}"):
                    require_known("fuzzy variable", [variable.label], self.ports)
                    signal = self.ports[variable.label].signal
                    if variable is inference.output:
                        require_known("input", [signal], self.inputs)
                    else:
                        require_known("sensor", [signal], self.measured)
        driven = [self.ports[inference.output.label].signal for inference in self.inferences]
        if len(set(driven)) < len(driven):
            raise InputError("two of the fuzzy outputs drive the same input")

    @cached_property
    def _traced(self) -> list[Traced]:
        return [trace(inference, len(inference.inputs)) for inference in self.inferences]

    @property
    def _rates(self) -> list[str]:
        """The measured signals and then the inputs that have a port by their rate."""
        rates = {port.rate for port in self.ports.values()}
        return [name for name in (*self.measured, *self.inputs) if name in rates]

    def _initial(self, reading: Vector) -> Vector:
        return self._take_over(reading, self.steady(reading).u)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        last = {**self._errors(reading), **dict(zip(self.inputs, u, strict=True))}
        return array([last[name] for name in self._rates])

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        last = dict(zip(self._rates, memory, strict=True))
        u = dict(zip(self.inputs, self.steady(reading).u, strict=True))
        for place, inference in enumerate(self.inferences):
            result = self._infer(place, self.antecedents(inference, reading, memory))
            port = self.ports[inference.output.label]
            if port.rate is not None:
                u[port.rate] = last[port.rate] + self.dt * result
            else:
                u[port.signal] = result if port.error is None else u[port.error] + result
        limited = self.limit(array(list(u.values())))
        return limited, self._take_over(reading, limited)

    def _infer(self, place: int, values: Vector) -> Value:
        (result,) = self._traced[place](values)
        return result

    def antecedents(self, inference: Inference, reading: Vector, memory: Vector) -> Vector:
        """Compute the values of the fuzzy inputs.

        Args:
            inference: One of the `inferences`.
            reading: The measurements, and then the set-points.
            memory: From the sample before.

        Returns:
            A value for each of its inputs.
        """
        y = dict(zip(self.measured, reading, strict=False))
        errors = self._errors(reading)
        last = dict(zip(self._rates, memory, strict=True))

        def read(port: Port) -> Value:
            if port.rate is not None:
                return (errors[port.rate] - last[port.rate]) / self.dt
            return y[port.signal] if port.error is None else errors[port.error]

        return array([read(self.ports[variable.label]) for variable in inference.inputs])

    def to_skfuzzy(self) -> "ControlSystem":
        """Build the scikit-fuzzy system with the same variables, sets and rules, as tuning has left them.

        Returns:
            A `skfuzzy.control.ControlSystem`.
        """
        return control_system(self.inferences)

    def _errors(self, reading: Vector) -> dict[str, Value]:
        return dict(zip(self.measured, self.steady(reading).y - reading[: len(self.measured)], strict=True))
