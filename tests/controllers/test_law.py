"""A user's law is written in plain NumPy, and a slip in it is refused with its cause."""

from typing import Literal

import numpy as np
import pytest
from support.simple_plants import SLEDGE_TASK

from gym_lyapunov import LQR, Controller, InputError, Numbers, load_controller, score


def controller_with(**hooks):
    kind = {"__annotations__": {"kind": Literal["slip"]}, "kind": "slip", "__module__": __name__}
    return type("Slip", (Controller,), {**kind, **hooks})(**SLEDGE_TASK.frame)


def test_plain_arrays_and_lists_of_signals_can_be_traced():
    def law(self, reading, memory):
        return self.limit(np.array([-2 * reading[0] - 2 * reading[1]])), [reading[0]]

    own = controller_with(_law=law, _initial=lambda self, reading: [reading[0]])
    assert score(SLEDGE_TASK, own).measures == score(SLEDGE_TASK, LQR(**SLEDGE_TASK.frame, gain=[[2, 2]])).measures


def relay(self, reading, memory):
    return np.array([-1.0 if reading[0] > 0 else 1.0]), memory


def integrating_on_itself(self, reading, memory):
    self._total = getattr(self, "_total", 0) + reading[0]
    return np.array([-self._total]), memory


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"_law": integrating_on_itself}, r"keeps a signal in self\._total"),
        (
            {"_law": lambda self, reading, memory: -reading[:1]},
            r"A reading is \(x, v\), and _law returns \(u, memory\)",
        ),
        ({"_law": relay}, r"Slip: a branch.*test_law.py, line \d+ .*np.where"),
        (
            {"_law": lambda self, reading, memory: (-reading, memory)},
            "gives 2 values for the inputs, but the plant has 1",
        ),
        ({"_law": lambda self, reading, memory: (-reading[:1], reading)}, "_law gives a memory of length 2, but"),
        (
            {"_law": lambda self, reading, memory: (-reading[:1], memory), "_take_over": lambda self, reading, u: u},
            "_take_over gives a memory of length 1, but _initial gives one of length 0",
        ),
    ],
)
def test_a_slip_is_refused_with_its_cause(hooks, message):
    with pytest.raises(InputError, match=message):
        score(SLEDGE_TASK, controller_with(**hooks))


def test_an_array_field_is_stored_if_it_is_declared_as_numbers():
    class Bare(Controller):
        kind: Literal["bare_array"] = "bare_array"
        k: np.ndarray

        def _law(self, reading, memory):
            return -self.k @ reading, memory

    class Declared(Bare):
        kind: Literal["declared_array"] = "declared_array"
        k: Numbers

    with pytest.raises(InputError, match=r"Declare an array as gym_lyapunov\.Numbers"):
        Bare(**SLEDGE_TASK.frame, k=np.ones((1, 2))).save("own.json")
    Declared(**SLEDGE_TASK.frame, k=[[1, 2]]).save("own.json")
    assert load_controller("own.json")([1, 1]) == [-3]
