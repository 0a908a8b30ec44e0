"""The margins that a spec asks for."""

import numpy as np
import pytest
from support.simple_plants import uncertain_integrator_task
from support.spec_files import starter

from gym_lyapunov import InputError, load_task


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("{gain: 8dB, phase: 40°, input_error: 5 %}", (8, np.radians(40), 0.05, 0.2, None)),
        ("{gain: 3 DB, phase: 0.5, input_error: 0.2, delay_error: 5%, sensitivity: 1.6}", (3, 0.5, 0.2, 0.05, 1.6)),
        ("{sensitivity: 6 dB}", (6, np.radians(35), 0.1, 0.2, 10**0.3)),
        *((text, None) for text in ("none", "None", "off", "false")),
    ],
)
def test_margins_are_read_as_people_type_them(typed, expected):
    spec = starter()
    spec.write_text(f"{spec.read_text()}\nmargins: {typed}\n")
    asked = load_task(spec).asked_margins
    assert (asked and tuple(dict(asked).values())) == expected


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ({"gian": "6 dB"}, "margins: unknown key 'gian'. Did you mean 'gain'"),
        ({"gain": 2}, "gain: write it in decibels"),
        ({"gain": "-6 dB"}, "gain: must be between 0 and 40 dB"),
        ({"phase": "120 deg"}, "phase: no sampled loop"),
        ({"phase": 35}, "a bare number is in radians"),
        ({"phase": "6 dB"}, "phase: expected a number"),
        ({"input_error": 10}, "input_error: must be at least 0 and below 100%"),
        ({"sensitivity": 0.9}, "sensitivity: must be above 1"),
        ("strict", "margins: write none"),
    ],
)
def test_an_impossible_margin_is_refused_with_its_field(margins, message):
    with pytest.raises(InputError, match=message):
        uncertain_integrator_task(margins=margins)
