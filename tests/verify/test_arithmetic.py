"""Intervals, affine forms and flowpipes enclose the true values."""

import operator

import mpmath as mp
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from gym_lyapunov.symbolic import Op, trace
from gym_lyapunov.symbolic.tape import LOOP_OPS
from gym_lyapunov.verify import derivatives, forms, intervals
from gym_lyapunov.verify.flow import GOING
from gym_lyapunov.verify.flowpipe import Flowpipe, Metric
from gym_lyapunov.verify.zonotope import Zonotope, image

C = 0.3
ends = st.one_of(st.floats(-1, 1), st.floats(-40, 40), st.sampled_from([0.0, 1.0, np.pi / 2, np.pi, 1e-200]))
spans = st.tuples(ends, st.sampled_from([0, 1e-12, 1e-3, 0.4, 7])).map(lambda pair: (pair[0], pair[0] + pair[1]))
EXACT = {
    **{
        Op[name.upper()]: getattr(mp, name)
        for name in [
            "sin",
            "cos",
            "tan",
            "tanh",
            "exp",
            "log",
            "log1p",
            "expm1",
            "sqrt",
            "sign",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "asinh",
            "acosh",
            "atanh",
            "floor",
            "ceil",
            "fabs",
        ]
    },
    Op.SHIFT: lambda a: a + C,
    Op.SCALE: lambda a: a * C,
    Op.SQ: lambda a: a * a,
    Op.INV: lambda a: 1 / a,
    Op.CONST: lambda a: C,
    Op.NOT: lambda a: a == 0,
}
EXACT = {op: lambda a, b, f=f: f(a) for op, f in EXACT.items()} | {
    **{Op[name.upper()]: getattr(operator, name) for name in ["add", "sub", "mul", "lt", "le", "eq", "ne", "pow"]},
    Op.DIV: operator.truediv,
    Op.ATAN2: mp.atan2,
    Op.HYPOT: mp.hypot,
    Op.FMOD: lambda a, b: mp.sign(a) * mp.fmod(abs(a), abs(b)),
    Op.COPYSIGN: lambda a, b: -abs(a) if b < 0 else abs(a),
    Op.FMIN: min,
    Op.FMAX: max,
    Op.ADD_SCALED: lambda a, b: a * C + b,
    Op.AND: lambda a, b: bool(a and b),
    Op.OR: lambda a, b: bool(a or b),
    Op.IF_ELSE_ZERO: lambda a, b: b if a else 0,
}


@numba.njit
def bounds(op, a, b):
    result = intervals.enclose(op, a, b, C)
    return result, derivatives.partial_derivatives(op, a, b, C, result)


@given(spans, spans, st.floats(0, 1))
@pytest.mark.slow
def test_every_interval_operation_and_derivative_encloses_mpmath(a, b, share):
    assert set(EXACT) == set(Op) - {Op.LOOKUP, *LOOP_OPS}  # a lookup has its own test, and loops are not proved
    with mp.workprec(2500):
        xs, ys = ([mp.mpf(low), low + (mp.mpf(high) - low) * share, mp.mpf(high)] for low, high in (a, b))
        for op, exact in EXACT.items():
            (low, high), slopes = bounds(int(op), a, b)
            if not np.isfinite([low, high]).all():
                assert op.name in "DIV INV POW LOG LOG1P SQRT TAN ASIN ACOS ACOSH ATANH FMOD"
                continue
            values = [mp.mpf(exact(x, y) * 1) for x, y in zip(xs, ys[::-1], strict=True)]
            assert all(low <= value <= high for value in values), op
            if np.isfinite(slopes).all() and low < high:
                moves = [
                    [mp.mpf(s) * (points[2] - points[0]) for s in slope]
                    for slope, points in zip(slopes, (xs, ys[::-1]), strict=True)
                ]
                assert sum(map(min, moves)) <= values[2] - values[0] <= sum(map(max, moves)), op


@pytest.mark.parametrize("seed", range(10))
def test_forms_enclose_a_function_with_kinks_and_jumps(seed):
    def function(x):
        a, b = x
        return (
            np.clip(3 * a - b, -1, 1) * np.sin(b),
            np.where(a > 0.2, np.sqrt(abs(a)), b * b) / (2 + np.tanh(a * b)),
            np.sign(a - b) + a,
        )

    rng = np.random.default_rng(seed)
    traced = trace(function, 2)
    centre = rng.normal(size=2) / 2
    directions = rng.normal(size=(2, 3)) * 10 ** rng.uniform(-3, -0.5)
    result = forms.make_forms(traced.tape.n_registers, 3, 3)
    out = traced.tape.outputs
    forms.evaluate(traced.tape, result, centre, directions, np.array([[-np.inf] * 2, [np.inf] * 2]))
    xi = np.clip(rng.uniform(-1.3, 1.3, (3000, 3)), -1, 1)
    values = traced(centre + xi @ directions.T)
    left = values - xi @ result.middles[out].T
    slack = np.abs(xi) @ result.radii[out].T
    assert (result.status[out] != forms.UNDEFINED).all()
    assert ((values >= result.ranges[out, 0]) & (values <= result.ranges[out, 1])).all()
    assert ((left + slack >= result.centres[out, 0]) & (left - slack <= result.centres[out, 1])).all()


def holds(zonotope, fixed, point):
    """Whether the set has this point for these values of its first symbols, by a linear program."""
    left = point - zonotope.centre - zonotope.generators[:, : len(fixed)] @ fixed
    columns = np.hstack([zonotope.generators[:, len(fixed) :], np.diag(zonotope.slack + 1e-12)])
    size = np.abs(columns).sum(axis=1, keepdims=True)
    return linprog(np.zeros(columns.shape[1]), A_eq=columns / size, b_eq=left / size[:, 0], bounds=(-1, 1)).success


def rough(x):
    a, b, c = x
    clipped = np.clip(3 * a - b, -1, 1)
    return (
        clipped * np.sin(b) + abs(c) - np.cos(a * c),
        np.where(a > 0.2, np.sqrt(abs(a)), b * b) / (2 + np.tanh(a * b)) + clipped,
        np.floor(5 * a) / 5 - np.exp(c) * np.log(3 + b) + np.sign(a - b),
        np.arctan2(a, 4 + b) + np.hypot(b, c) + (4 + c) ** 1.3,
    )


@pytest.mark.parametrize("seed", range(20))
def test_affine_forms_hold_a_function_with_kinks_and_jumps(seed):
    rng = np.random.default_rng(seed)
    traced = trace(rough, 3)
    given = Zonotope.of(rng.normal(size=3) / 3, rng.uniform(-1, 1, (3, 4)) * 10 ** rng.uniform(-5, -0.6))
    found = image(traced.tape, given, 64)
    xi = np.clip(rng.uniform(-1.3, 1.3, (2000, 4)), -1, 1)
    values = traced(given.centre + xi @ given.generators.T)
    assert ((found.ranges[0] <= values) & (values <= found.ranges[1])).all()
    left = np.abs(values - found.centre - xi @ found.generators[:, :4].T)
    assert (left <= np.abs(found.generators[:, 4:]).sum(axis=1) + found.slack + 1e-14).all()
    assert all(holds(found, *pair) for pair in zip(xi[:8], values, strict=False))


@pytest.mark.parametrize("seed", range(4))
def test_a_flowpipe_holds_each_run_of_a_loop_with_a_parameter_through_many_reductions(seed):
    def step(x, p, time):
        pushed = np.clip(-2 * x[0] - x[1], -0.5, 0.5) + 0.01 * np.floor(x[0] / 0.01 + 0.5) - x[0]
        following = x + 0.1 * np.array([x[1] * p[0], (pushed + 0.3 * np.sin(x[0]) * p[0]) / p[0], x[0] * x[1] - x[2]])
        return following, following, following

    rng = np.random.default_rng(seed)
    traced = trace(step, 3, 1, 1)
    eye = np.eye(3)
    box = Zonotope.box(np.r_[rng.uniform(-0.5, 0.5, 3), 1] + np.outer([-1, 1], [0.01, 0.01, 0.01, 0.04]))
    limits = np.outer([-9.0, 9.0], np.ones(3))
    metric = Metric(eye, eye, np.ones(3))
    pipe = Flowpipe(traced.tape, limits, metric, box.rows(slice(3)), box.rows(slice(3, 4)), np.inf)
    xi = np.clip(rng.uniform(-1.5, 1.5, (12, 4)), -1, 1)
    points = box.centre + xi @ box.generators.T
    for steps in (1, 2, 9, 30, 80):
        assert pipe.advance(steps) == GOING
        for _ in range(steps):
            points[:, :3] = traced(points, np.zeros((12, 1)))[:, :3]
        assert all(holds(pipe.now, *pair) for pair in zip(xi, points[:, :3], strict=True))
    assert np.abs(pipe.now.generators).sum(axis=1).max() < 0.05
