import operator
from pathlib import Path

import mpmath as mp
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import benchmark_pendulum, command, double_integrator, network, settle_task

from gym_lyapunov import InputError, Plant, certify, load_certificate, load_task, simulate
from gym_lyapunov.controllers import LQR, PID, ActionMap, Loop, frame
from gym_lyapunov.symbolic import Op, trace
from gym_lyapunov.verify import derivatives, forms, intervals

C = 0.3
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
    return result, derivatives.slopes(op, a, b, C, result)


ends = st.one_of(st.floats(-1, 1), st.floats(-40, 40), st.sampled_from([0.0, 1.0, np.pi / 2, np.pi, 1e-200]))
spans = st.tuples(ends, st.sampled_from([0, 1e-12, 1e-3, 0.4, 7])).map(lambda pair: (pair[0], pair[0] + pair[1]))


@given(spans, spans, st.floats(0, 1))
@pytest.mark.slow
def test_every_interval_operation_and_slope_encloses_mpmath(a, b, share):
    assert set(EXACT) == set(Op)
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

    rng, traced = np.random.default_rng(seed), trace(function, 2)
    centre, directions = rng.normal(size=2) / 2, rng.normal(size=(2, 3)) * 10 ** rng.uniform(-3, -0.5)
    result, out = forms.make_forms(traced.tape.n_registers, 3, 3), traced.tape.outputs
    forms.evaluate(traced.tape, result, centre, directions, np.array([[-np.inf] * 2, [np.inf] * 2]))
    xi = np.clip(rng.uniform(-1.3, 1.3, (3000, 3)), -1, 1)
    values = traced(centre + xi @ directions.T)
    left, slack = values - xi @ result.middles[out].T, np.abs(xi) @ result.radii[out].T
    assert (result.status[out] != forms.UNDEFINED).all()
    assert ((values >= result.ranges[out, 0]) & (values <= result.ranges[out, 1])).all()
    assert ((left + slack >= result.centres[out, 0]) & (left - slack <= result.centres[out, 1])).all()


PENDULUM = benchmark_pendulum()
REGULATOR = LQR.design(PENDULUM.plant, [1, 1], 1)


def assert_all_converge(task, controller, certificate, samples, seconds):
    points = np.random.default_rng(0).uniform(*task.plant.state_limits, (4 * samples, task.plant.n_states))
    points = points[certificate.contains(points)][:samples]
    assert len(points) > samples / 20
    for chunk in np.array_split(points, 10):
        run = simulate(task, controller, chunk, seconds)
        assert run.within_limits.all()
        assert np.abs(run.x[:, -1] - task.operating_point.x).max() < 1e-3


@pytest.mark.slow
def test_saturated_lqr_on_the_benchmark_pendulum():
    certificate = certify(PENDULUM, REGULATOR)
    assert certificate.proved
    assert 220 <= certificate.volume <= 233.9
    assert certificate.distance.max() < 1e-12
    assert_all_converge(PENDULUM, REGULATOR, certificate, 100_000, 10)
    certificate.save("lqr.json")
    loaded = load_certificate("lqr.json", PENDULUM.plant, REGULATOR)
    assert (loaded.contains([2.5, -6]), loaded.contains([11, 11]), loaded.contains([np.nan, 0])) == (True, False, False)
    for other in (
        {"plant": PENDULUM.plant.with_params(mass=0.16)},
        {"controller": LQR.design(PENDULUM.plant, [1, 2], 1)},
    ):
        with pytest.raises(InputError, match=f"another {next(iter(other))}"):
            load_certificate("lqr.json", **other)


def corrected(*layers):
    return network(PENDULUM.plant, *layers, action_map=ActionMap(mode="correct", parts=(REGULATOR,)))


@pytest.mark.parametrize(
    "controller",
    [
        PID(**frame(PENDULUM.plant), loops=(Loop(state="angle", input="torque", kp=2, ki=1, kd=0.3, filter=0.01),)),
        corrected(([[1, 0.2], [-0.5, 0.4]], [0.3, -0.2], "tanh"), ([[-0.03, 0.02]], [0], "none")).centred(),
    ],
    ids=["pid", "network"],
)
@pytest.mark.slow
def test_controllers_with_memory_or_a_network_are_proved_soundly(controller):
    task = PENDULUM.changed(start={"angle": (-0.3, 0.3)})
    assert certify(task, controller, region=False).proved
    assert_all_converge(task, controller, certify(task, controller, budget=4), 5000, 25)


def test_a_harmless_offset_is_proved_and_stated():
    offset = corrected(([[0, 0]], [0.001], "none"))
    certificate, rests = certify(PENDULUM, offset, region=False), simulate(PENDULUM, offset, [0, 0], 30).x[-1, 0]
    assert certificate.proved
    assert 0.001 < abs(rests) <= certificate.distance[0] < 1.001 * abs(rests)


def test_the_crane_from_a_box_under_lqr_and_from_its_start_under_fuzzy_control():
    task = load_task("crane")
    assert certify(task, task.baseline_controllers["blend_50_50"]).proved
    box = task.changed(
        start={"x": (0.98, 1.02), "x_dot": (-0.01, 0.01), "theta": (0.68, 0.72), "theta_dot": (-0.01, 0.01)}
    )
    certificate = certify(box, LQR.design(task.plant, np.ones(4), 1))
    assert certificate.proved
    assert certificate.contains([[1.01, 0, 0.69, 0], [0, 0, 0, 0], [3, 0, 0, 0]]).tolist() == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("controller", "how"),
    [
        (LQR(**frame(PENDULUM.plant), gain=-REGULATOR.gain), "exceeds a state limit"),
        (corrected(([[0, 300]], [0], "tanh"), ([[-0.0004]], [0], "none")), "never comes to rest"),
        (corrected(([[0, 0]], [0.02], "none")), "outside the band"),
    ],
    ids=["unstable gain", "small limit cycle", "steady offset"],
)
def test_loops_that_must_fail_are_refuted(controller, how):
    certificate = certify(PENDULUM, controller, budget=2)
    assert certificate.outcome == "refuted"
    assert how in certificate.summary
    assert not certificate.contains([0, 0])
    run = simulate(PENDULUM, controller, certificate.counterexample, 60)
    assert not run.within_limits or np.abs(run.x[-20:]).max() > 1e-3


@pytest.mark.slow
def test_a_narrow_spike_that_sampling_misses_is_never_proved():
    plant, place, width = double_integrator(0.1, limit=500), 0.4321987, 1e-7
    gain = LQR.design(plant, [1, 1], 1)
    hinges = ([[1 / width, 0]] * 3, -place / width + np.array([1, 0, -1]), "relu")
    task = settle_task(plant, "x", start={"x": (-1, 1)})
    spiked, clean = (
        network(plant, hinges, ([[h, -2 * h, h]], [0], "none"), action_map=ActionMap(mode="correct", parts=(gain,)))
        for h in (1, 0)
    )
    assert not simulate(task, spiked, [place, 0]).within_limits
    assert simulate(task, spiked, np.c_[-1:1:999j, np.zeros(999)]).within_limits.all()
    certificate = certify(task, spiked, budget=4)
    assert not certificate.proved
    assert not certificate.contains([place, 0])
    assert certificate.contains([0.1, 0])
    assert certify(task, clean, region=False).proved


@pytest.mark.parametrize(
    ("extra", "opening", "words"),
    [
        (lambda x: 1e-3 * np.arctan2(x[0], 5 + x[1]) * np.hypot(1, x[1]), "Proved", "converges to the target"),
        (lambda x: -1e-12 * np.sign(x[1]), "Undecided", "Smooth any jump"),
    ],
)
def test_rare_operations_are_proved_and_jumps_at_rest_are_undecided(extra, opening, words):
    plant = Plant(
        lambda x, u: [x[1], u[0] + extra(x)], dt=0.05, states=double_integrator().states, inputs={"u": (-1, 1)}
    )
    task = settle_task(plant, "x", start={"x": 1})
    certificate = certify(task, LQR.design(plant, [1, 1], 1), budget=2, region=False)
    assert certificate.summary.startswith(opening)
    assert words in certificate.summary


def test_a_spent_budget_is_undecided():
    certificate = certify(PENDULUM, REGULATOR, budget=1e-6)
    assert certificate.outcome == "undecided"
    assert "Raise the budget" in certificate.summary
    assert certificate.share < 1


def test_the_command_exits_by_outcome_and_overwrites_only_its_own_files():
    for name in ("cartpole", "pendulum"):
        LQR.design(load_task(name).plant, [100, 1], 1e-3).save(f"{name}.json")
    for name, expected in (("cartpole", 0), ("pendulum", 1)):
        code, output = command("certify", name, f"{name}.json", "--out", "proof.json", "--no-region")
        assert code == expected
        assert ("Proved: from every start" in output) == (code == 0)
        assert load_certificate("proof.json").proved == (code == 0)
    before = Path("cartpole.json").read_text()
    assert command("certify", "cartpole", "cartpole.json", "--out", "cartpole.json")[0] == 2
    assert Path("cartpole.json").read_text() == before
    assert command("certify", "crane", "cartpole.json")[0] == 2


def test_an_offset_in_a_state_without_a_band_is_no_proof_either():
    plant = Plant(lambda x, u: u - x, dt=0.1, states=dict.fromkeys("ab", (-5, 5)), inputs=dict.fromkeys("pq", (-2, 2)))
    objectives = {
        "fast": {"settle": "a", "band": 0.1, "good": 1, "bad": 5},
        "small": {"rms": "b", "good": 0.1, "bad": 0.5},
    }
    task = settle_task(plant, "a", start={"a": 1}, objectives=objectives)
    outcomes = [
        certify(task, network(plant, (np.zeros((2, 2)), [0, bias], "none")), region=False).outcome for bias in (0, 0.7)
    ]
    assert outcomes == ["proved", "refuted"]


def test_a_loop_whose_rest_input_is_on_its_limit_is_not_refuted():
    def pole(x, u):
        return np.array([x[1], u[0] - 0.2 * x[1] + np.sin(x[0])])

    plant = Plant(pole, dt=0.1, method="euler", states={"y": (-3, 3), "v": (-4, 4)}, inputs={"q": (-3, 3)})
    task, loop = (
        settle_task(plant, "y", start={"y": (-0.5, 0.5)}),
        Loop(state="y", input="q", rate="v", kp=20, ki=2, kd=5),
    )
    controller = PID(**{**frame(plant), "rest_input": [-3.0]}, loops=(loop,))
    assert certify(task, controller, region=False).proved
