"""The microcontroller on which a controller is to run."""

from typing import Literal

from pydantic import FiniteFloat, TypeAdapter, field_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Strict, percentage, with_unit

Core = Literal["cortex-m0", "cortex-m4f", "cortex-m7"]

_HERTZ = {"hz": "1", "khz": "1e3", "mhz": "1e6", "ghz": "1e9"}
_SLOWEST_CLOCK = 1e4  # Hz. A smaller number was surely meant in MHz
_PLAIN = TypeAdapter(FiniteFloat)


class Chip(Strict):
    """A microcontroller, and how much of its time the controller may take.

    Attributes:
        core: Its processor.
        clock: In Hz, or written as "168 MHz".
        load: The fraction of each sample that the controller may take, at one instruction in a cycle.
    """

    core: Core
    clock: float
    load: float = 0.5

    @field_validator("core", mode="before")
    @classmethod
    def _in_lower_case(cls, value: object) -> object:
        return value.casefold() if isinstance(value, str) else value

    @field_validator("clock", mode="before")
    @classmethod
    def _in_hertz(cls, value: object) -> float:
        clock = with_unit(value, _HERTZ)
        if clock is None and isinstance(value, int | float):
            clock = _PLAIN.validate_python(value)
        if clock is None or not _SLOWEST_CLOCK <= clock < float("inf"):
            raise InputError(f"write it with its unit, such as 168 MHz, not {value!r}")
        return clock

    @field_validator("load", mode="before")
    @classmethod
    def _as_a_fraction(cls, value: object) -> float:
        fraction = percentage(value)
        if fraction is None:
            fraction = _PLAIN.validate_python(value)
        if not 0 < fraction <= 1:
            raise InputError(f"must be above 0 and at most 100%, not {value}. Write 50% or 0.5.")
        return fraction

    @property
    def title(self) -> str:
        """Such as "Cortex-M4F at 168 MHz"."""
        return f"Cortex-{self.core.removeprefix('cortex-').upper()} at {self.clock / 1e6:g} MHz"

    def budget(self, dt: float) -> int:
        """Count the instructions that a step may take, in a sample of `dt` seconds."""
        return round(self.load * self.clock * dt)
