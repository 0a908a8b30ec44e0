"""Plants as people already have them run as they are, or the message gives the place and the edit."""

import functools
import itertools
import random
import time

import control
import numpy as np
import pytest
from support import command, settle_task, write_spec

from gym_lyapunov import InputError, Plant, Task, certify, linearize, load_task
from gym_lyapunov.controllers import LQR
from sb3_ext import design

LIMITS = {"dt": 0.1, "states": {"p": (-2, 2), "v": (-2, 2)}, "inputs": {"push": (-1, 1)}}
FREE = {"dt": 0.05, "method": "discrete", "states": {"x": (-np.inf, np.inf)}, "inputs": {"u": (-10, 10)}}


class Spring:
    stiffness = 3.0

    def __call__(self, y, u):
        return np.array([y[1], u[0] - self.stiffness * y[0] - y[1]])

    def for_solve_ivp(self, t, y, force):
        return self(y, [force])


def decorated(function):
    return lambda *arguments, **keywords: function(*arguments, **keywords)


@pytest.mark.parametrize(
    ("dynamics", "params"),
    [
        (lambda y, t, force: [y[1], force - 3 * y[0] - y[1]], {}),
        (lambda y, t, k, force: [y[1], force - k * y[0] - y[1]], {"k": 3}),
        (lambda t, y, u, k=3: [y[1], u[0] - k * y[0] - y[1]], {}),
        (lambda t, y, k=3, push=0.0: np.array([y[1], push - k * y[0] - y[1]]), {}),
        (lambda t, x, u, params: [x[1], u[0] - params["k"] * x[0] - x[1]], {"k": 3}),
        (lambda y, force: np.array([y[1], force - 3 * y[0] - y[1]]), {}),
        (lambda y, t, k=3, u=0.0: [y[1], u - k * y[0] - y[1]], {}),
        (lambda t, y, *rest: [y[1], rest[0] - np.polyval([3, 0], y[0]) - y[1]], {}),
        (lambda x, u, t=0: [x[1], u[0] - 3 * x[0] - x[1]], {}),
        (Spring(), {}),
        (Spring().for_solve_ivp, {}),
        (decorated(Spring()), {}),
        (functools.partial(lambda k, y, u: [y[1], u[0] - k * y[0] - y[1]], 3), {}),
        (control.tf([2], [2, 2, 6]), {}),
    ],
)
def test_every_way_to_write_a_spring_gives_the_same_plant(dynamics, params):
    sampled = control.c2d(control.ss([[0, 1], [-3, -1]], [[0], [1]], [1, 0], 0), 0.1)
    model = linearize(Plant(dynamics, params=params, **LIMITS))
    a, b = model.A, model.B
    np.testing.assert_allclose(np.c_[a, b], np.c_[sampled.A, sampled.B], atol=1e-5)


def test_inputs_may_be_arguments_of_their_own():
    plant = Plant(
        lambda y, t, right, left: [y[0] + 2 * left + 3 * right],
        dt=1,
        method="discrete",
        states={"y": (-9, 9)},
        inputs={"left": (-1, 1), "right": (-1, 1)},
    )
    assert plant.step([0.0], [1.0, 10.0]) == [32]


@pytest.mark.parametrize("system", [control.tf([2, -1, 3], [1, 2, 3, 1]), control.tf([1, 0.5], [2, -1, 0.3, 0.1], 0.1)])
def test_a_transfer_functions_first_state_is_its_output(system):
    plant = Plant(system, dt=0.1, states=dict.fromkeys("abc", (-99, 99)), inputs={"u": (-1, 1)})
    x = list(itertools.accumulate(range(40), lambda x, _: plant.step(x, [1.0]), initial=np.zeros(3)))
    np.testing.assert_allclose(np.array(x)[:, 0], control.step_response(system, np.arange(41) / 10).outputs, atol=1e-5)


def test_a_kettle_in_odeints_order_settles_in_22_seconds_or_the_error_names_t():
    plant = "def dynamics(y, t, power):\n    return np.array([(20.0 - y[0]) / 100.0 + power / 1000.0])"
    spec = """
        plant: {dynamics: "plant.py:dynamics", dt: 1, states: {temp: [0, 100]}, inputs: {watts: [0, 2000]}}
        target: {temp: 60}
        start: {temp: 20}
        horizon: 900
        objectives: {quick: {settle: temp, band: 1, good: 30, bad: 500}}
    """
    row = design(write_spec("a", plant, spec), only="lqr", proof_budget=0).result["controllers"]["lqr"]
    assert (row["measures"]["quick"], row["min_satisfaction"]) == (22, 1)
    with pytest.raises(InputError, match=r"plant.py, line 2: `t` is taken for the time.*\(power\) out of params"):
        load_task(write_spec("b", plant, spec.replace("dt: 1,", "dt: 1, params: {power: 400},")))


@pytest.mark.parametrize(
    ("line", "edit"),
    [
        ("a = (1.0, 2.0)[int(u[0])]", "make the whole number a parameter"),
        ("a = np.where(x[0] > 1 and x[1] > 0, 0.0, u[0])", "& for `and`"),
        ("a = np.where(0 < x[0] < 1, 0.0, u[0])", "(low < a) & (a < high)"),
        ("a = u[0] if x[0] > 0 else 0", "np.where(condition, yes, no)"),
        ("a = max(x[0], u[0])", "np.maximum"),
        ("a = math.cos(x[0]) + u[0]", "np.sin in place of math.sin"),
        ("a = math.cos(u)", "np.sin in place of math.sin"),
        ("a = float(u[0])", "Leave the conversion out"),
        ("a = np.asarray(x, dtype=float)[0]", "Leave the conversion out"),
        ("dx[0] = x[1]", "np.zeros_like(x)"),
        ("a = round(x[0])", "np.floor"),
        ("a = np.linalg.solve(np.array([[x[0], 1], [2, 3]]), np.ones(2))[0]", "gym_lyapunov.symbolic.array"),
        ("a = special.erf(x[0])", "elementary functions"),
        ("a, b, c = x", "numbers of states and inputs"),
        ("a = gain * u[0]", "give it under params"),
    ],
)
def test_what_cannot_be_traced_gets_the_file_the_line_and_the_edit(line, edit):
    plant = "import math\nfrom scipy import special\ndef dynamics(x, u):\n"
    plant += f"    dx = np.zeros(2)\n    {line}\n    return [x[1], a]"
    spec = 'plant: {dynamics: "plant.py:dynamics", dt: 1, states: {p: [-2, 2], v: [-2, 2]}, inputs: {u: [-1, 1]}}'
    code, output = command("design", write_spec("own", plant, spec))
    assert code == 2
    assert f"plant.py, line 6 (`{line}`)" in output
    assert edit in output


def test_a_class_and_an_attribute_get_their_edit():
    with pytest.raises(InputError, match=r"test_dynamics.py, line \d+: Spring is a class.*Spring\(\)"):
        Plant(Spring, **LIMITS)
    with pytest.raises(
        InputError, match=r"stiffness is an attribute.*test_dynamics.py, line \d+, take it as a keyword"
    ):
        settle_task(Plant(Spring(), **LIMITS), "p", start={"p": 1}, uncertain={"stiffness": (2, 4)})


def clipped_in_place(x, u):
    drag = 2 * x
    np.clip(drag, -3, 3, out=drag)
    return 3 * x - drag + u


@pytest.mark.parametrize(
    "dynamics",
    [
        clipped_in_place,
        lambda x, u: np.divide(u, x, out=np.ones_like(x), where=x > 2),
        lambda x, u: ((x > 2) + (x > 3)) * 4.0 + u,
        lambda x, u: (x > 2) + np.True_ + u,
        lambda x, u: np.sum(np.hstack([x, u]) > 2) + (x > 2) * 1.0 + (x > 3) + u,
    ],
)
def test_a_trace_has_numpys_meaning(dynamics):
    plant = Plant(dynamics, **FREE)
    for x, u in itertools.product([[-5.0], [2.5], [5.0]], [[1.0], [7.0]]):
        assert plant.step(x, u) == pytest.approx(dynamics(np.array(x), np.array(u)))


@pytest.mark.parametrize(
    "hiding", [lambda a: np.sqrt(a) ** 2, lambda a: np.maximum(np.sqrt(a), 0), lambda a: 0 * np.log(a)]
)
def test_a_nan_that_the_trace_would_hide_is_refused(hiding):
    with pytest.raises(InputError, match="NumPy gives NaN at x = -"):
        Plant(lambda x, u: hiding(x + 4) + u, **FREE)


def impure_terms():
    calls, rng, begun = itertools.count(), np.random.default_rng(0), time.time()
    return {
        "kick": lambda: 1.0 * (rng.random() < 0.01),
        "rare global kick": lambda: 1.0 * (np.random.rand() < 1e-9),
        "rare stdlib kick": lambda: 1.0 * (random.random() < 1e-9),
        "counter": lambda: 1.0 * (next(calls) > 500),
        "slow clock": lambda: 1e-12 * time.time(),
        "timer": lambda: 1.0 * (time.time() > begun + 1e6),
    }


@pytest.mark.parametrize("name", impure_terms())
def test_noise_and_memory_are_refused(name):
    term = impure_terms()[name]
    with pytest.raises(InputError, match="no noise or memory"):
        Plant(lambda x, u: u - x + term(), **FREE)


@pytest.mark.parametrize(
    "dynamics",
    [
        control.nlsys(lambda t, x, u, p: (0.5 * t - 1) * x + u, None, states=1, inputs=1, dt=0.05),
        lambda t, y, u: u - y + (1 if t > 5 else 0),
        lambda y, t, u: u - y + np.sin(t),
        lambda x, u, t=0.0: u - x + np.sin(t),
    ],
)
def test_a_time_varying_plant_is_refused(dynamics):
    with pytest.raises(InputError, match="depends on the time `t`"):
        Plant(dynamics, **FREE)


def test_python_controls_labels_and_parameters_are_checked():
    def system(states):
        return control.nlsys(
            lambda t, x, u, p: [x[1], u[0] - p["k"] * x[0] - p.get("c", 1) * x[1]],
            states=states,
            inputs=1,
            params={"k": 2},
        )

    with pytest.raises(InputError, match=r"the system's states are \['v', 'p'\]"):
        Plant(system(["v", "p"]), **LIMITS)
    with pytest.raises(InputError, match="unknown parameter 'K'"):
        Plant(system(["p", "v"]), params={"K": 9}, **LIMITS)
    assert Plant(system(["p", "v"]), params={"c": 2}, **LIMITS).params == {"k": 2, "c": 2}
    lag = control.nlsys(lambda t, x, u, p: u - x, None, states=1, inputs=1, name="lag")
    with pytest.raises(InputError, match="InterconnectedSystem cannot be traced"):
        Plant(control.series(lag, lag.copy("other")), **LIMITS)


def test_a_range_or_an_input_without_effect_is_named():
    plant = Plant(lambda x, u, mass: [x[1], u[0]], params={"mass": 1.0}, **LIMITS)
    with pytest.raises(InputError, match="uncertain: mass: it has no effect"):
        settle_task(plant, "p", start={"p": 1}, uncertain={"mass": (0.5, 20)})
    plant = Plant(lambda x, u: [x[1], u[0]], **{**LIMITS, "inputs": {"push": (-1, 1), "brake": (0, 1)}})
    with pytest.raises(InputError, match=r"inputs\.brake: it has no effect"):
        settle_task(plant, "p", start={"p": 1})


@pytest.mark.parametrize("power", [np.sqrt, lambda a: a**0.5, lambda a: np.sqrt(2 * a) / 2**0.5, lambda a: a**1.5])
@pytest.mark.slow
def test_an_overflow_weir_written_with_maximum_is_as_good_as_with_where(power):
    def proof(overflow):
        plant = Plant(
            lambda x, u: u - 0.5 * np.sqrt(x) - overflow(x), dt=0.1, states={"h": (0, 3)}, inputs={"flow": (0, 2)}
        )
        objectives = {"fast": {"settle": "h", "band": 0.02, "good": 2, "bad": 8}}
        task = Task(plant, target={"h": 1}, start={"h": (0.5, 1.5)}, horizon=10, objectives=objectives)
        return task.operating_point.u[0], certify(
            task, LQR.design(task.plant, 1, 1, task.operating_point), region=False
        ).outcome

    assert proof(lambda h: power(np.maximum(h - 2, 0))) == (pytest.approx(0.5), "proved")
    assert proof(lambda h: np.where(h > 2, power(h - 2), 0)) == (pytest.approx(0.5), "proved")


def test_a_weight_of_zero_on_a_drifting_state_names_q():
    with pytest.raises(InputError, match=r"Q leaves a drifting .* Give p a weight"):
        LQR.design(Plant(lambda x, u: [x[1], u[0]], **LIMITS), Q=[0, 1], R=1)


def test_time_that_a_nominal_zero_hides_and_an_input_in_doubt_are_refused():
    plant = Plant(lambda t, x, u, ripple: [x[1], u + ripple * np.cos(t)], params={"ripple": 0}, **LIMITS)
    with pytest.raises(InputError, match="depends on the time"):
        settle_task(plant, "p", start={"p": 1}, uncertain={"ripple": (0, 0.1)})
    with pytest.raises(InputError, match="any of drain, flow could be the input"):
        Plant(lambda y, t, drain=0.5, flow=0.0: [y[1], flow - drain * y[0]], **LIMITS)
