"""A user's own controller is judged, stored and exported by its own law."""

from typing import Literal

import numpy as np
import pytest
from support.controllers import PD_LOOPS, network
from support.exported import InC, needs_c
from support.paths import SUITE_V0
from support.simple_plants import SLEDGE_TASK

from gym_lyapunov import LQG, InputError, certify, load_controller
from gym_lyapunov.controllers import PID, ActionMap, Controller, frame
from gym_lyapunov.export import to_c
from gym_lyapunov.pipeline import design
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.symbolic import array


class DeadBand(PID):
    def _law(self, reading, memory):
        return super()._law(np.where(np.abs(reading) < 0.5, 0.0, reading), memory)


@needs_c
def test_a_subclass_is_exported_and_certified_by_its_own_law_and_never_stored_as_its_parent():
    own, stock = (kind(**SLEDGE_TASK.frame, loops=PD_LOOPS) for kind in (DeadBand, PID))
    assert own != stock
    assert [InC(own)([x, 0])[0] for x in (0.3, 1)] == [0, -2]
    assert (certify(SLEDGE_TASK, own, 2, region=False).proved, certify(SLEDGE_TASK, stock, 2, region=False).proved) == (
        False,
        True,
    )
    with pytest.raises(InputError, match=r"DeadBand has a law or fields of its own.*kind"):
        own.save("own.json")
    with pytest.raises(InputError, match=r"baselines\.own: DeadBand"):
        design(SLEDGE_TASK.changed(baselines={"own": own}), "run", only="own")


def test_a_subclass_with_its_parents_law_is_its_parent_and_one_that_hides_its_law_is_refused():
    class Plain(PID):
        def describe(self):
            return "PD"

    class Doubled(PID):
        def __call__(self, y):
            return 2 * super().__call__(y)

    Plain(**SLEDGE_TASK.frame, loops=PD_LOOPS).save("plain.json")
    assert load_controller("plain.json") == PID(**SLEDGE_TASK.frame, loops=PD_LOOPS)
    with pytest.raises(InputError, match="Doubled overrides __call__"):
        to_c(Doubled(**SLEDGE_TASK.frame, loops=PD_LOOPS), "doubled")


class Spring(Controller):
    kind: Literal["spring"] = "spring"

    def _check(self):
        pass

    def _law(self, reading, memory):
        return -np.tanh(reading[:1]) * 4 - 3 * reading[1:], memory


@pytest.mark.slow
def test_a_new_kind_is_compared_recommended_and_stored():
    spring = Spring(**SLEDGE_TASK.frame)
    found = design(SLEDGE_TASK.changed(baselines={"mine": spring}), "run", only="mine", proof_budget=0)
    assert (found.recommended, load_controller("run/controllers/mine.json")) == ("mine", spring)


@pytest.mark.slow
def test_a_subclass_keeps_its_law_and_its_fields_inside_another_controller():
    class Halved(LQG):
        def _law(self, reading, memory):
            u, memory = super()._law(reading, memory)
            return u / 2, memory

    class Noted(PID):
        note: str = ""

    class Hiding(PID):
        def __call__(self, y):
            return 2 * super().__call__(y)

    base = Halved(**dict(load_controller(SUITE_V0 / "buck.json")))
    reading = base.rest_reading
    memory = base.initial(base.rest_reading)
    assert base.corrected(reading, memory, np.zeros(1))[0] == pytest.approx(base.law(reading, memory)[0])
    with pytest.raises(InputError, match="Noted has a law or fields of its own"):
        Noted(**SLEDGE_TASK.frame, loops=PD_LOOPS, note="mine").save("noted.json")
    correction = ActionMap(mode="correct", parts=(Hiding(**SLEDGE_TASK.frame, loops=PD_LOOPS),))
    with pytest.raises(InputError, match="Hiding overrides __call__"):
        network(SLEDGE_TASK.plant, ([[0, 0]], [0], "none"), action_map=correction).save("hiding.json")


def test_a_new_kind_of_controller_with_functions_of_two_values_exports():
    class Curved(Controller):
        kind: str = "curved"

        def _check(self):
            pass

        def _law(self, reading, memory):
            a, b = reading
            return array([np.copysign(np.abs(a) ** 0.7, b) + np.hypot(a, b) + np.arctan2(a, b)]), memory

    law = InC(Curved(**frame(cartpole())))
    law.reset()
    assert law([0.3, -0.4]) == pytest.approx([-(0.3**0.7) + 0.5 + np.arctan2(0.3, -0.4)])
