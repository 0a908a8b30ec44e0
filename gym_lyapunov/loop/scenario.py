"""What happens in a run: where it starts, and how its set-points and parameters change from its event on."""

from typing import Annotated, Self

from pydantic import (
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    field_serializer,
    model_validator,
)

from gym_lyapunov.errors import InputError
from gym_lyapunov.loop.signals import Ends, GivenSignal, Signal, Table
from gym_lyapunov.schema import Span, Strict, TimeSpan, is_name, stored_unless


def _or_a_name(given: object, as_span: ValidatorFunctionWrapHandler | SerializerFunctionWrapHandler) -> object:
    return given if is_name(given) else as_span(given)


_SpanOrName = Annotated[Span, WrapValidator(_or_a_name), WrapSerializer(_or_a_name)]


class Scenario(Strict):
    """One event in service: a set-point change, a disturbance or a release. Any value may be a range (low, high).

    Attributes:
        start: The start value of some states, or the name of a parameter whose value that is. Without it, the run
            begins in steady operation.
        target: The `Signal` that each of some set-points follows from the event on.
        params: The same for some parameters.
        origin: The set-points of that steady operation, where they are not the spec's. A spec calls this `from`.
        at: The time of the event in seconds, which is rounded to a sample.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    start: dict[str, _SpanOrName] | None = None
    target: dict[str, GivenSignal] = Field(default_factory=dict)
    params: dict[str, GivenSignal] = Field(default_factory=dict)
    origin: dict[str, Span] = stored_unless({}, alias="from")
    at: TimeSpan = stored_unless((0.0, 0.0))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.origin and self.start is not None:
            raise InputError("give either start, for some states, or from, for steady operation at other set-points")
        if self.is_timed and not self.signals:
            raise InputError("at: nothing happens then. Give the scenario a target or params.")
        if forced := [name for name in self.origin if name in self.target and not self.target[name].rests]:
            raise InputError(f"from: {forced[0]} begins in steady operation at its mean, so leave it out here")
        return self

    @field_serializer("params", mode="wrap")
    def _steps_as_ranges(self, params: dict[str, Signal], serialise: SerializerFunctionWrapHandler) -> object:
        """Stored certificates hold a digest of this form."""
        return {**serialise(params), **{name: list(each.level) for name, each in params.items() if each.is_step}}

    @property
    def signals(self) -> dict[str, Signal]:
        """The signals of its parameters and of its set-points, by name."""
        return {**self.params, **self.target}

    @property
    def start_ranges(self) -> dict[str, Ends]:
        """The ranges of those states of the `start` that are given as numbers."""
        return {name: given for name, given in (self.start or {}).items() if not is_name(given)}

    @property
    def start_parameters(self) -> dict[str, str]:
        """For each other state of the `start`, the name of the parameter whose value it takes."""
        return {name: str(given) for name, given in (self.start or {}).items() if is_name(given)}

    @property
    def parameter_levels(self) -> dict[str, Ends]:
        """The range of the value on which each of its parameters ends, or about which it moves."""
        return {name: signal.level for name, signal in self.params.items()}

    @property
    def first_parameters(self) -> dict[str, Ends]:
        """The first value of each parameter that follows a log. Steady operation before the event is at that value."""
        logs = {name: each for name, each in self.params.items() if isinstance(each, Table) and each.column is not None}
        return {name: log.first for name, log in logs.items() if self.start is None}

    @property
    def target_levels(self) -> dict[str, Ends]:
        """The same for its set-points. One that is only named under `from` stays there."""
        return {**self.origin, **{name: signal.level for name, signal in self.target.items()}}

    @property
    def is_timed(self) -> bool:
        """Whether its event can come after time 0."""
        return self.at[1] > 0

    @property
    def rests(self) -> bool:
        """Whether its runs should come to rest, which they cannot under a sine or a random process."""
        return all(signal.rests for signal in self.signals.values())

    @property
    def only_steps(self) -> bool:
        """Whether nothing changes after its event."""
        return all(signal.is_step for signal in self.signals.values())

    @property
    def moves_a_target(self) -> bool:
        """Whether a set-point still moves after its event."""
        return not all(signal.is_step for signal in self.target.values())
