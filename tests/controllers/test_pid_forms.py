"""The ISA and series forms are the same transfer function as the parallel one."""

import pytest

from gym_lyapunov import Loop
from gym_lyapunov.controllers.pid_forms import isa_form, series_form


@pytest.mark.parametrize("gains", [(2, 0.1, 3), (-2, -0.1, -3), (2, 0.1, 0), (2, 0, 3)])
@pytest.mark.parametrize("s", [0.03j, 2j])
def test_each_form_has_the_same_response(gains, s):
    kp, ki, kd = gains
    loop = Loop(state="y", input="u", kp=kp, ki=ki, kd=kd)
    kc, ti, td = isa_form(loop)
    assert kc * (1 + (1 / (ti * s) if ti else 0) + td * s) == pytest.approx(kp + ki / s + kd * s)
    kc, ti, td = series_form(loop)
    assert kc * (1 + (1 / (ti * s) if ti else 0)) * (1 + td * s) == pytest.approx(kp + ki / s + kd * s)


def test_a_form_that_does_not_exist_is_none():
    assert series_form(Loop(state="y", input="u", kp=1, ki=1, kd=1)) is None
    assert isa_form(Loop(state="y", input="u", kp=0, ki=1)) is None
    assert isa_form(Loop(state="y", input="u", kp=1, ki=-1)) is None
