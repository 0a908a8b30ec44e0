"""What happens in a run: where it starts, and how its targets and parameters change at time 0."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import SecondsOrZero, Span, Strict

MAX_KNOTS = 64


class Profile(Strict):
    """Straight lines between the points. The first value holds before them, and the last after."""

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
    """Without a `start`, the run begins in steady operation at the spec's target. Any value may be a range."""

    start: dict[str, Span] | None = None
    target: dict[str, Annotated[Profile, BeforeValidator(_step_or_profile)]] = Field(default_factory=dict)
    params: dict[str, Span] = Field(default_factory=dict)
