"""The tape's interpreter, and the layout of its vectors."""

from typing import NamedTuple

import numpy as np
import pytest

from gym_lyapunov.symbolic import Layout, Op, trace
from gym_lyapunov.symbolic.lookup import LookupTable
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.symbolic.tape import LOOP_OPS


@pytest.mark.parametrize("lanes", [1, 5, 300])
def test_compiled_interpreter_agrees_with_casadi_on_every_operation(lanes):
    def everything(x):
        a, b = x
        unary = "sin cos tan tanh exp log log1p sqrt sign arcsin arccos arctan sinh cosh arcsinh arctanh expm1 abs"
        binary = "minimum maximum power arctan2 fmod hypot copysign less less_equal equal not_equal divide subtract add"
        logic = [
            (a < b) & (a > 0.3),
            (a < b) | (a > 0.7),
            np.where(a < b, a, 3),
            np.floor(9 * a),
            np.ceil(9 * a),
            np.arccosh(1 + a),
        ]
        others = [1 / a, a * b, a * a, 3 * a + b, a - 2, np.tanh(60 * a - 30), LookupTable([3, 1, 4, 1, 5])(7 * a - 1)]
        return [
            *(getattr(np, f)(a) for f in unary.split()),
            *(getattr(np, f)(a, b) for f in binary.split()),
            *logic,
            *others,
        ]

    traced = trace(everything, 2)
    points = np.random.default_rng(0).uniform(0.05, 0.95, (lanes, 2))
    assert set(traced.tape.code[:, 0]) == set(Op) - set(LOOP_OPS)
    np.testing.assert_allclose(record(traced, points, 1, traced.n_out)[:, 0], traced(points), rtol=1e-13)


def test_a_layout_names_the_parts_of_a_vector():
    class Parts(NamedTuple):
        a: np.ndarray
        empty: np.ndarray
        b: np.ndarray

    layout = Layout(Parts, a=2, empty=0, b=1)
    rows = np.arange(6).reshape(2, 3)
    parts = layout.split(rows)
    assert [part.tolist() for part in parts] == [[[0, 1], [3, 4]], [[], []], [[2], [5]]]
    assert layout.join(parts).tolist() == rows.tolist()
    assert layout.places("b", "a").tolist() == [2, 0, 1]
