import itertools
import json
from pathlib import Path

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import double_integrator, network, plain_run

from gym_lyapunov import InputError, linearize, load_controller, load_task, simulate
from gym_lyapunov.analysis.pareto import dominates, pareto_front
from gym_lyapunov.controllers import LQR, PID, ActionMap, Features, Loop, Supervisory, frame
from gym_lyapunov.controllers.network import Normaliser
from gym_lyapunov.envs import crane_subcontrollers
from gym_lyapunov.linear.riccati import riccati_gains
from gym_lyapunov.loop import step_metrics
from gym_lyapunov.objectives import Objective
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.plants.crane import crane


def every_kind():
    plant, rng = crane(), np.random.default_rng(0)
    loops = (
        Loop(state="x", input="force", kp=2, ki=0.5, kd=3, filter=0.02),
        Loop(state="theta", rate="theta_dot", input="force", kp=4, kd=1),
    )
    pid, experts = PID(**frame(plant), loops=loops), crane_subcontrollers(plant)

    def layers(*sizes, kind):
        return [
            (rng.normal(size=(b, a)) / 2, rng.normal(size=b) / 9, kind if b > 1 else "none")
            for a, b in itertools.pairwise(sizes)
        ]

    timed = Features.raw(4, load_task("crane-tight").changed(horizon=2).scorecard)
    return {
        "pid": pid,
        "lqr": LQR.design(plant, np.ones(4), 1),
        "fuzzy": experts[0],
        "supervisory": Supervisory.over(
            [experts[0], pid], rng.uniform(0.1, 1, (3, 3, 2)), {"x": (-1, 1), "theta": (-0.7, 0.7)}
        ),
        "network": network(
            plant, *layers(4, 16, 8, 1, kind="tanh"), normaliser=Normaliser(mean=[0.1] * 4, std=[0.3] * 4, clip=5)
        ),
        "correction": network(plant, *layers(4, 8, 1, kind="relu"), action_map=ActionMap(mode="correct", parts=(pid,))),
        "timed": network(
            plant,
            *layers(7, 8, 1, kind="tanh"),
            features=timed,
            hold=3,
            action_map=ActionMap(mode="blend", parts=experts),
        ),
    }


KINDS = every_kind()
each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_a_saved_controller_runs_the_same_traced_or_not(kind):
    KINDS[kind].save("controller.json")
    loaded = load_controller("controller.json")
    assert loaded == KINDS[kind]
    assert json.loads(Path("controller.json").read_text())["format"] == 3
    run, (x, u) = simulate(crane(), loaded, [1, 0, 0.7, 0], 2.5), plain_run(crane(), KINDS[kind], [1, 0, 0.7, 0], 250)
    np.testing.assert_allclose(np.c_[run.x[1:], run.u], np.c_[x[1:], u], atol=1e-9)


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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "Upgrade"),
        ({"gain": [[1, 2]]}, "gain must have shape"),
        ({"kind": "lqg"}, "Did you mean 'lqr'"),
        ({"dt": -1}, "dt"),
    ],
)
def test_a_damaged_file_is_refused(change, message):
    KINDS["lqr"].save("lqr.json")
    Path("lqr.json").write_text(json.dumps({**json.loads(Path("lqr.json").read_text()), **change}))
    with pytest.raises(InputError, match=f"lqr.json: .*{message}"):
        load_controller("lqr.json")


def test_lqr_against_python_control_and_the_known_limit():
    np.testing.assert_allclose(
        KINDS["lqr"].gain, control.dlqr(linearize(crane()).to_control(), np.eye(4), 1)[0], rtol=1e-7
    )
    np.testing.assert_allclose(KINDS["lqr"].gain, [[0.986, 1.825, 1.829, 0.993]], atol=1e-3)
    np.testing.assert_allclose(LQR.design(double_integrator(1e-4), np.eye(2), 1).gain, [[1, 3**0.5]], atol=1e-3)


def pole_pid(kp, ki, kd):
    return PID(**frame(cartpole()), loops=(Loop(state="angle", rate="rate", input="force", kp=-kp, ki=-ki, kd=-kd),))


@pytest.mark.parametrize(("gains", "times"), [((500, 1, 100), (0.75, 0.40)), ((1100, 0, 140), (0.35, 0.20))])
def test_cartpole_golden_settling_times(gains, times):
    run = simulate(cartpole(), pole_pid(*gains), np.radians([[60, 0], [-20, 0]]), 5)
    assert run.metrics("angle", 0.1)["settle"] == pytest.approx(times)
    assert run.within_limits.all()


def test_an_input_bias_leaves_an_offset_unless_there_is_an_integrator():
    offsets = [
        simulate(cartpole(), pole_pid(500, ki, 100), [0, 0], 30, bias=10).metrics("angle", 0.1)["offset"]
        for ki in (0, 300)
    ]
    assert offsets == [pytest.approx(-0.0319, abs=1e-4), pytest.approx(0, abs=1e-8)]


def test_the_integrator_does_not_wind_up():
    pid = PID(**frame(double_integrator()), loops=(Loop(state="x", input="u", kp=1, ki=1),))
    assert [pid([-5, 0])[0] for _ in range(2000)][-1] == 1
    assert pid([0.5, 0])[0] == pytest.approx(0.5)  # wound up, it would stay saturated for 1,000 s


def test_delay_and_noise():
    plant = double_integrator(limit=100)
    late = simulate(plant, LQR.design(plant, [1, 1], 1), [1, 0], 1, delay=2)
    np.testing.assert_allclose(np.diff(late["v"]) / 0.05, [0, 0, *late["u"][:-2]], atol=1e-12)
    noisy = simulate(plant, LQR(**frame(plant), gain=[[1, 0]]), [0, 0], 100, noise=[0.01, 0])
    noise = -noisy["u"] - noisy["x"][:-1]
    assert np.abs(noise).max() <= 0.01
    assert noise.std() == pytest.approx(0.01 / 3**0.5, rel=0.05)


def test_step_metrics():
    t = np.arange(0, 20, 0.001)
    _, y = control.step_response(control.tf(1, [1, 1, 1]), t)
    ours, theirs = step_metrics(y, 0.001, 0.02, target=1), control.step_info(y, t, final_output=1)
    assert ours["overshoot"] == pytest.approx(np.exp(-np.pi / 3**0.5), abs=1e-6)
    assert (ours["settle"], ours["peak"]) == (pytest.approx(theirs["SettlingTime"], abs=0.002), 1)
    assert ours["rms"] == pytest.approx((1 / 20) ** 0.5, rel=1e-3)
    assert step_metrics(np.exp(-t[::50]), 0.05, 0.1)["overshoot"] == 0
    assert step_metrics(t[::50], 0.05, 0.1)["settle"] == np.inf
    rate = step_metrics([850, -850] * 5, 0.05, 1)["rate"]
    assert rate == 34_000
    assert Objective(rate="force", good=5000, bad=20_000).satisfaction(rate) == 0


def test_pareto():
    assert dominates([1, 2], [1, 1])
    assert not dominates([1, 1], [1, 1])
    assert not dominates([2, 0], [1, 1])
    assert pareto_front([[1, 3], [2, 2], [1, 2], [3, 0], [2, 2]]).tolist() == [0, 1, 3, 4]
    assert pareto_front([[[2, 2], [2, 2]], [[1, 1], [3, 0]], [[1, 1], [1, 1]]]).tolist() == [0, 1]


def test_a_stack_of_riccati_equations_against_python_control():
    model = linearize(crane())
    a, b = model.A, model.B
    q = 10 ** np.random.default_rng(0).uniform(-4, 4, (20, 4, 1)) * np.eye(4)
    expected = [control.dlqr(a, b, each, 2)[0] for each in q]
    np.testing.assert_allclose(riccati_gains(a, b, q, np.full((20, 1, 1), 2.0)), expected, rtol=1e-6, atol=1e-8)
