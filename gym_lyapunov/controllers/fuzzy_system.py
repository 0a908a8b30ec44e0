"""A scikit-fuzzy `ControlSystem` as a controller."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.fuzzy.declared import Mamdani, output_labels
from gym_lyapunov.fuzzy.inference import Inference
from gym_lyapunov.schema import Strict
from gym_lyapunov.symbolic import Traced, Value, Vector, array, trace


class Port(Strict):
    """What a fuzzy variable stands for. Exactly one key names a signal.

    Attributes:
        value: The measured signal, or the input, itself.
        error: A signal's set-point less its value. For an input, what is added to its value at rest.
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
        return str(getattr(self, self.one_of("value", "error", "rate")))


class FuzzySystem(Controller):
    """Mamdani inference for each input that it drives; any other stays at rest.

    Its memory is the last error for each `rate` that it reads, and then each input that it drives by its rate.
    """

    kind: Literal["fuzzy_system"] = "fuzzy_system"
    inferences: Annotated[tuple[Inference, ...], Field(min_length=1)]
    ports: dict[str, Port]  # by the variables' labels

    @classmethod
    def of(cls, system: object, frame: ControllerInterface, ports: Mapping[str, object] | None = None) -> Self:
        """From a `ControlSystem` or its simulation. A variable without a port is the signal of its own name.

        `frame` is a task's, or `frame(plant)`.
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
                    what, known = ("input", self.inputs) if variable is inference.output else ("sensor", self.measured)
                    require_known(what, [self.ports[variable.label].signal], known)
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
        y = dict(zip(self.measured, reading, strict=False))
        errors = self._errors(reading)
        last = dict(zip(self._rates, memory, strict=True))
        u = dict(zip(self.inputs, self.steady(reading).u, strict=True))

        def read(port: Port) -> Value:
            if port.rate is not None:
                return (errors[port.rate] - last[port.rate]) / self.dt
            return y[port.signal] if port.error is None else errors[port.error]

        for inference, infer in zip(self.inferences, self._traced, strict=True):
            (result,) = infer(array([read(self.ports[variable.label]) for variable in inference.inputs]))
            port = self.ports[inference.output.label]
            if port.rate is not None:
                u[port.rate] = last[port.rate] + self.dt * result
            else:
                u[port.signal] = result if port.error is None else u[port.error] + result
        limited = self.limit(array(list(u.values())))
        return limited, self._take_over(reading, limited)

    def _errors(self, reading: Vector) -> dict[str, Value]:
        return dict(zip(self.measured, self.steady(reading).y - reading[: len(self.measured)], strict=True))
