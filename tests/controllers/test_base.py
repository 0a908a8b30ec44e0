"""What every controller does: limits, bad readings, set-points and bumpless transfer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.controllers import KINDS
from support.vessel import EQUILIBRIUM_READING, controller_of, each_vessel_kind

from gym_lyapunov import InputError, load_controller


@given(st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 4), min_size=1, max_size=3))
def test_any_finite_state_gives_a_limited_input(states):
    for controller in KINDS.values():
        controller.reset()
        for state in states:
            u = controller(state)
            assert u.shape == (1,)
            assert abs(u[0]) <= 2


@pytest.mark.parametrize("state", [[0, 0, np.nan, 0], [0, 0], [[0, 0, 0, 0]]])
def test_a_bad_state_is_refused(state):
    with pytest.raises(InputError, match="the state"):
        KINDS["lqr"](state)


@each_vessel_kind
def test_a_bumpless_transfer_has_no_bump_and_the_file_gives_the_same_controller(kind):
    controller_of(kind).save("law.json")
    controller = load_controller("law.json")
    assert controller == controller_of(kind)
    for y in ([1.5, 0.55, 0.8], [1.1, 0.2, 1.3]):
        controller.set_target(pressure=1.5)
        controller.reset(u=[0.55])
        assert controller(y) == pytest.approx([0.55], abs=1e-12)
    if kind in ("pid", "cascade", "lqr"):  # at rest on its target, it stays there
        controller.reset(u=[0.55])
        flow = 0.825  # a point of the schedule. Between two, the interpolation errs in proportion to the tuned gain
        np.testing.assert_allclose([controller([1.5, 0.55, flow]) for _ in range(50)], 0.55, atol=1e-9)


def test_bad_calls_are_refused_and_lose_nothing():
    controller = controller_of("pid").model_copy()
    controller.reset()
    controller.set_target(pressure=2)
    twin = controller.model_copy()
    for call, message in [
        (lambda: controller.set_target(presure=1), "Did you mean 'pressure'"),
        (lambda: controller.set_target(pressure=np.nan), "pressure must be a finite number"),
        (lambda: controller([1, np.nan, 1]), "y must be finite"),
        (lambda: controller.reset(u=[1, 2]), "u must have shape"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert controller(EQUILIBRIUM_READING) == twin(EQUILIBRIUM_READING)
