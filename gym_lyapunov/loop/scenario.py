"""What happens in a run: where it starts, and how its set-points and parameters change from time 0 on."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import SecondsOrZero, Span, Strict

MAX_KNOTS = 64


class Profile(Strict):
    """A piecewise linear set-point profile. The first value holds from time 0 to the first knot, and the last for ever.

    Attributes:
        times: The time of each knot, in seconds. They must not fall, and one that comes twice makes a jump.
        values: The set-point at each knot, as a number or a range (low, high).
    """

    times: Annotated[tuple[SecondsOrZero, ...], Field(min_length=1, max_length=MAX_KNOTS)]
    values: tuple[Span, ...]

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if len(self.times) != len(self.values):
            raise InputError(f"there are {len(self.times)} times for {len(self.values)} values")
        if (np.diff(self.times) < 0).any():
            raise InputError("the times must not fall. Give one twice for a jump.")
        return self


def _step_or_profile(given: object) -> object:
    return given if isinstance(given, Mapping | Profile) else {"times": [0], "values": [given]}


class Scenario(Strict):
    """One event in service: a set-point change, a load step or a release. Any value may be a range (low, high).

    Attributes:
        start: The start value of some states. Without it, the run begins in steady operation at the spec's target.
        target: For some set-points, the value to which each steps at time 0, or its `Profile`.
        params: The values to which some parameters step at time 0.
    """

    start: dict[str, Span] | None = None
    target: dict[str, Annotated[Profile, BeforeValidator(_step_or_profile)]] = Field(default_factory=dict)
    params: dict[str, Span] = Field(default_factory=dict)
