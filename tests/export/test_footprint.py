"""The estimates for a chip agree with what QEMU counted, and the C has no needless work."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.exported import InC, needs_c
from support.paths import STORED
from support.simple_plants import double_integrator

from gym_lyapunov import Features, Layer, Network, frame, load_controller, to_c
from gym_lyapunov.export.footprint import footprint

# From scripts/benchmark_chip.py with GCC 12: the longest step on a Cortex-M4F and on a Cortex-M0, in float.
COUNTED = {
    "format2/pid.json": (296, 7523),
    "format2/lqr.json": (590, 23_703),
    "format1/network.json": (1489, 96_034),
    "format3/confined.json": (1885, 94_560),
    "format5/schedule.json": (490, 8386),
}


@pytest.mark.parametrize("file", COUNTED)
def test_the_instructions_are_within_a_quarter_of_the_emulators(file):
    controller = load_controller(STORED / file)
    estimates = [footprint(controller, core, single=True).instructions for core in ("cortex-m4f", "cortex-m0")]
    assert estimates == pytest.approx(COUNTED[file], rel=0.25)


@pytest.mark.parametrize("file", [*COUNTED, "format5/mpc.json"])
def test_the_c_calls_no_library_for_limits_and_multiplies_by_no_zero_or_one(file):
    to_c(load_controller(STORED / file), "law", single=False)
    code = re.sub(r"/\*.*?\*/", "", Path("law.c").read_text(), flags=re.DOTALL)
    assert not re.search(r"\bfm(in|ax)|\* -?[01]\.0\b|\b[01]\.0 \*", code)


@needs_c
def test_tanh_in_float_is_tanh_to_its_rounding():
    layer = Layer(weight=[[1, 0]], bias=[0], activation="tanh")
    network = Network(**frame(double_integrator(limit=1)), features=Features.raw(2), layers=[layer])
    compiled = InC(network, single=True)
    arguments = np.float32(np.r_[np.linspace(-12, 12, 2001), 1e9, -1e9])
    np.testing.assert_allclose([compiled([x, 0])[0] for x in arguments], np.tanh(np.float64(arguments)), atol=5e-7)
