"""The margins that a spec asks for."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, FiniteFloat, TypeAdapter, field_validator

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.linear.disk_margin import peak_for_gain, peak_for_phase
from gym_lyapunov.schema import NotNegative, Number, Strict, percentage, with_unit

_MOST_GAIN_DB = 40
_PLAIN = TypeAdapter(FiniteFloat)  # without the units of an angle
_NO_MARGINS = ("none", "off", "no", "false")


class Margins(Strict):
    """The robustness margins that a loop must have at each input of the plant.

    Attributes:
        gain: The gain margin in dB, up and down alike, written as "6 dB". The disk margin must cover it.
        phase: The phase margin in radians, or written as "35 deg". The disk margin must cover it.
        input_error: The fraction by which each input may be off as it reaches the plant.
        delay_error: The fraction by which each dead time may be too long or too short.
        sensitivity: The largest allowed peak of the sensitivity `|S|`, or None for no requirement.
    """

    gain: NotNegative = 6.0
    phase: NotNegative = math.radians(35)
    input_error: NotNegative = 0.1
    delay_error: NotNegative = 0.2
    sensitivity: Number | None = None

    @field_validator("gain", mode="before")
    @classmethod
    def _in_decibels(cls, value: object) -> float:
        gain = 0.0 if value == 0 else with_unit(value, {"db": "1"})
        if gain is None:
            raise InputError(f"write it in decibels, such as 6 dB for a factor of 2, not {value!r}")
        if not 0 <= gain <= _MOST_GAIN_DB:
            raise InputError(f"must be between 0 and {_MOST_GAIN_DB} dB, not {value}. It holds up and down alike.")
        return gain

    @field_validator("phase")
    @classmethod
    def _below_a_right_angle(cls, phase: float) -> float:
        if phase >= math.pi / 2:
            raise InputError(
                f"no sampled loop has a disk margin of {math.degrees(phase):.4g} deg. Ask for less than 90 deg, "
                "and write the unit, as in 35 deg: a bare number is in radians."
            )
        return phase

    @field_validator("input_error", "delay_error", mode="before")
    @classmethod
    def _as_a_fraction(cls, value: object) -> float:
        fraction = percentage(value)
        if fraction is None:
            fraction = _PLAIN.validate_python(value)
        if not 0 <= fraction < 1:
            raise InputError(f"must be at least 0 and below 100%, not {value}. Write 10% or 0.1.")
        return fraction

    @field_validator("sensitivity", mode="before")
    @classmethod
    def _above_one(cls, value: object) -> float:
        level = with_unit(value, {"db": "1"})
        peak = _PLAIN.validate_python(value) if level is None else 10 ** (min(level, _MOST_GAIN_DB) / 20)
        if peak <= 1:
            raise InputError(f"must be above 1, which no feedback can stay below at all frequencies, not {value}")
        return float(peak)

    @property
    def disk_peaks(self) -> dict[str, float]:
        """For `gain` and for `phase`, the highest peak of `|S - 1/2|` whose disk covers it."""
        return {"gain": peak_for_gain(self.gain), "phase": peak_for_phase(self.phase)}


def _margins_or_none(value: object) -> Margins | Literal["none"]:
    if isinstance(value, str | bool):
        if str(value).strip().casefold() not in _NO_MARGINS:
            raise InputError(f"write none, or keys such as {{gain: 6 dB, phase: 35 deg}}, not {value!r}")
        return "none"
    with located(""):
        return Margins.model_validate(value)


AskedMargins = Annotated[Margins | Literal["none"], BeforeValidator(_margins_or_none)]
