"""Margins hold over whole ranges, with each input and each dead time off on its own."""

import control
import numpy as np
import pytest
import scipy
from awkward import COLUMN_GAIN, column, crank, heater_with_an_offset, long_dead_time, settle, titration, typed
from real_loops import briefly
from scipy.integrate import solve_ivp

from gym_lyapunov import Plant, Task, load_task, simulate
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop
from gym_lyapunov.report import wording
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.tuner import tune_pid


def pi(task, kp, ki):
    (signal,), (name,) = task.target, task.plant.inputs
    return PID(**task.frame, loops=(Loop(state=signal, input=name, kp=kp, ki=ki),))


def held_and_delayed(a, b, dt, delays):
    """The sampled plant, with each input delayed by its own seconds (Astrom and Wittenmark's formulas)."""
    (n, m), slots = b.shape, int(max(delays) / dt) + 1

    def after(seconds):
        return scipy.linalg.expm(np.block([[a, b], [np.zeros((m, n + m))]]) * seconds)[:n]

    by_age = np.zeros((n, slots + 1, m))
    for place, delay in enumerate(delays):
        age, part = int(delay / dt), delay / dt % 1
        newer = after(dt * (1 - part))
        by_age[:, age, place] = newer[:, n + place]
        by_age[:, age + 1, place] = newer[:, :n] @ after(dt * part)[:, n + place]
    whole = np.eye(n + slots * m, k=-m)
    whole[: n + m] = 0
    whole[:n] = np.hstack([after(dt)[:, :n], by_age[:, 1:].reshape(n, -1)])
    return control.ss(whole, np.vstack([by_age[:, 0], np.eye(slots * m, m)]), np.eye(n, len(whole)), 0, dt)


def linearised(controller):
    """By central differences of its law, with the sign for negative feedback."""
    reading, n = controller.rest_reading, len(controller.measured)
    memory = controller.take_over(reading, controller.rest_input)

    def law(change):
        u, following = controller.law(reading + np.r_[change[-n:], reading[n:] * 0], memory + change[:-n])
        return np.r_[following, -u]

    slopes = np.transpose([law(step) - law(-step) for step in 1e-6 * np.eye(len(memory) + n)]) / 2e-6
    k = len(memory)
    return control.ss(slopes[:k, :k], slopes[:k, k:], slopes[k:, :k], slopes[k:, k:], controller.dt)


def is_stable(controller, plant):
    return np.abs(control.feedback(linearised(controller) * plant, np.eye(plant.ninputs)).poles()).max() < 1


def disk_margin(controller, plant):
    """The least at any input, with the other loops closed."""
    loop, frequencies = linearised(controller) * plant, np.geomspace(1e-3, np.pi / plant.dt * (1 - 1e-6), 400)
    others = [1 - own for own in np.eye(plant.ninputs)]
    each = [control.feedback(loop, np.diag(closed))[place, place] for place, closed in enumerate(others)]
    return min(control.disk_margins(one, frequencies)[1] for one in each)


def drawn_loop(kind, rng):
    """A task; its plant's (a, b) as a function of the uncertain p; and its dead times."""
    size = 2 if kind == "two inputs" else 1
    a = -np.diag(rng.uniform(0.2, 1, size))
    b = np.eye(size) * rng.uniform(0.5, 2) + rng.uniform(-0.7, 0.7, (size, size)) * (size - 1)
    delays = rng.uniform(*((1, 3) if kind == "dead time" else (0.1, 0.5)), size)
    peak, height = rng.uniform(0.2, 0.8), rng.uniform(0.7, 1.5) * (kind == "inner peak")

    def gain(p):
        return 1 + 0.2 * p + height * np.exp(-(((p - peak) / 0.12) ** 2))

    plant = Plant(
        lambda x, u, p, load: a @ x + gain(p) * b @ u + load,
        dt=0.1,
        params={"p": 0.0, "load": 0.0},
        states={f"x{place}": (-20, 20) for place in range(size)},
        inputs={f"u{place}": {"limits": (-30, 30), "delay": delay} for place, delay in enumerate(delays)},
    )
    task = Task(
        plant,
        target=dict.fromkeys(plant.states, 0),
        uncertain={"p": (0, 1)},
        horizon=40,
        scenarios={"upset": {"params": {"load": 0.3}}},
        objectives={name: {"iae": name, "good": 0, "bad": 8} for name in plant.states},
    )
    return task, lambda p: (a, gain(p) * b), delays


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["dead time", "two inputs", "inner peak"])
def test_python_control_agrees_wherever_a_controller_is_said_to_have_its_margins(kind, seed):
    rng = np.random.default_rng([seed, len(kind), ord(kind[0])])
    task, matrices, delays = drawn_loop(kind, rng)
    tuned = [briefly(tune, task) for tune in (tune_pid, tune_lqr)]
    unchecked = briefly(tune_lqr, task.with_margins("none"))
    assert [check_margins(task, each).met for each in (*tuned, unchecked)] == [True, True, False]
    for controller in tuned:
        printed = check_margins(task, controller).linear.disk_gain_db
        for p in rng.random(6):
            a, b = matrices(p)
            assert disk_margin(controller, held_and_delayed(a, b, 0.1, delays)) >= max(printed, 6) - 0.02
            gains, factors = (1 + size * rng.choice([-1, 1, rng.uniform(-1, 1)], len(b)) for size in (0.1, 0.2))
            assert is_stable(controller, held_and_delayed(a, b * gains, 0.1, delays))
            assert is_stable(controller, held_and_delayed(a, b, 0.1, delays * factors))


@pytest.mark.slow
def test_a_tuned_predictor_stands_every_dead_time_within_a_fifth():
    task, lag = long_dead_time(), (np.array([[-0.1]]), np.array([[0.1]]))

    def stands(controller):
        return [is_stable(controller, held_and_delayed(*lag, 0.25, [delay])) for delay in np.linspace(8, 12, 33)]

    fragile = tune_lqr(task.with_margins(type(task.margins)(delay_error=0))).controller
    check = check_margins(task, fragile)
    assert (all(stands(fragile)), check.lacking) == (False, ["delay_error"])
    assert "with the dead time of u at" in wording.lacking(task, check)[0]
    assert all(stands(tune_lqr(task).controller))


@pytest.mark.slow
def test_each_input_errs_on_its_own():
    task, a = column(), np.exp(-0.5 / 75)
    controller = tune_lqr(task).controller
    assert check_margins(task, controller).met
    for gains in ([0.9, 1.1], [1.1, 0.9]):  # the second run takes over with the target already moved
        controller.reset(u=[0, 0])
        controller([0, 0])
        controller.set_target(top=1)
        xs, queue = [np.zeros(2)], [np.zeros(2)] * 2
        for _ in range(1500):
            queue.append(controller(xs[-1]))
            xs.append(a * xs[-1] + (1 - a) * COLUMN_GAIN @ (gains * queue.pop(0)))
        assert np.abs(xs).max() < 10
        assert xs[-1] == pytest.approx([1, 0], abs=0.05)


def test_opposite_gain_errors_are_seen_where_each_loop_alone_has_endless_margins():
    """Doyle's spinning satellite is unstable for gains of 1.1 and 0.9."""
    a, c = np.array([[0, 20], [-20, 0]]), np.array([[1, 20], [-20, 1]])
    wide = (-1e6, 1e6)
    plant = Plant(lambda x, u: a @ x + u, dt=5e-4, states={"p": wide, "q": wide}, inputs={"u": wide, "v": wide})
    task = Task(plant, start={"p": 1}, horizon=3, objectives={"small": {"peak": "p", "good": 5, "bad": 9}})
    check = check_margins(task, LQR(**task.frame, gain=c))
    assert check.linear.disk_gain_db > 6
    assert check.lacking == ["input_error"]
    assert sorted(check.failed_run.gains.values()) == [0.9, 1.1]


def test_the_worst_parameter_may_lie_inside_its_range():
    task = crank()
    controller = pi(task, 4.5, 2.25)
    found = check_margins(task, controller).linear
    assert np.degrees(found.point["angle"]) == pytest.approx(90, abs=1)
    at_the_peak = held_and_delayed(np.array([[-0.5]]), np.array([[0.5]]), 0.05, [0.3 + 1e-9])
    assert found.disk_gain_db == pytest.approx(disk_margin(controller, at_the_peak), abs=0.01)


@pytest.mark.parametrize(("start", "end"), [(5.5, (5.5, 8.5)), (5.5, 8.2)])
def test_the_worst_set_point_may_lie_on_the_way(start, end):
    task = titration(start, end)
    found = check_margins(task, pi(task, 2, 0.1)).linear
    assert found.point["ph"] == pytest.approx(7, abs=0.05)
    at_neutral = titration(7, 7.001)
    assert found.gain_db == pytest.approx(check_margins(at_neutral, pi(at_neutral, 2, 0.1)).linear.gain_db, abs=0.01)


@pytest.mark.slow
def test_tuning_meets_the_margins_at_a_peak_inside_the_range():
    at_the_peak = held_and_delayed(np.array([[-0.5]]), np.array([[0.5]]), 0.05, [0.3 + 1e-9])
    for tune in (tune_pid, tune_lqr):
        assert disk_margin(tune(crank()).controller, at_the_peak) >= 6


@pytest.mark.slow
def test_an_offset_under_the_input_error_calls_for_integral_action():
    task = heater_with_an_offset()
    feedforward_alone = pi(task, 0.01, 0)
    assert "input_error" in check_margins(task, feedforward_alone).lacking
    controller = tune_lqr(task).controller
    weaker = task.changed(plant=task.plant.with_params(gain=0.81))
    assert abs(simulate(weaker, controller, scenario="warm")["temperature"][-1] - 70) < 0.2


@pytest.mark.parametrize("place", ["input", "sensor", "element"])
@pytest.mark.parametrize("error", [-0.2, 0.2])
def test_a_run_under_a_delay_error_is_that_of_the_plant_with_that_dead_time(place, error):
    from gym_lyapunov.analysis.margins.model_errors import ModelErrors

    def task_with(factor):
        delays = {name: 0.37 * (factor if name == place else 1) for name in ("element", "input", "sensor")}
        with open("late.yaml", "w") as file:
            file.write(f"""
                plant:
                  transfer: {{y: exp(-{delays["element"]} s) / (s + 1)^2}}
                  dt: 0.1
                  inputs: {{u: {{limits: [-5, 5], delay: {delays["input"]}}}}}
                sensors: {{y: {{delay: {delays["sensor"]}}}}}
                target: {{y: 0}}
                horizon: 12
                scenarios: {{step: {{target: {{y: 1}}}}}}
                objectives: {{area: {{iae: y, good: 0, bad: 9}}}}
            """)
        return load_task("late.yaml")

    task, erring = task_with(1), task_with(1 + error)
    controller, mismatch = pi(task, 0.6, 0.35), ModelErrors(task, 0).mismatch
    errors = np.r_[0, 3.7 * error * (np.array(["input", "element", "sensor"]) == place)]
    found = Scorer.under(task, controller, mismatch).run(task.case_set.boxes[:, 0], errors=errors).measures.item()
    assert found == pytest.approx(score(erring, controller).measures["area"], rel=1e-4)
    assert found != pytest.approx(score(task, controller).measures["area"], rel=1e-3)


def test_a_spike_between_the_samples_counts_under_a_delay_error():
    """The two inputs cancel, unless one arrives before the other."""
    late = {"limits": (-60, 60), "delay": 1}
    plant = Plant(
        lambda x, u: np.array([u[0] - x[0], u[0] - u[1] - x[1]]),
        dt=1,
        states={"x": (-99, 99), "difference": (-0.1, 0.1)},
        inputs={"first": late, "second": late},
    )
    task = Task(plant, start={"x": 9}, horizon=30, objectives={"fast": settle("x", 0.5, 5, 20)})
    task = task.with_margins(type(task.margins)(input_error=0))
    check = check_margins(task, LQR(**task.frame, gain=[[0.1, 0], [0.1, 0]]))
    assert check.lacking == ["delay_error"]
    assert solve_ivp(lambda _, x: 0.9 - x, (0, 0.4), [0]).y[0, -1] > 0.1


def test_without_a_dead_time_nothing_is_said_of_one():
    assert "dead time" not in wording.asked(typed("1 / (s + 1)^2"))
    assert "each dead time by 20%" in wording.asked(typed("exp(-s) / (s + 1)^2"))


def test_the_worst_signs_of_many_input_errors_are_found():
    """Only one of the 256 corners, and its opposite, take the imbalance past its limit."""
    signs, names = np.array([1, -1, -1, 1, 1, 1, -1, 1]), list("abcdefgh")
    plant = Plant(
        lambda x, u: np.r_[u - x[:8], signs @ (x[:8] - 1) - x[8]],
        dt=0.1,
        states={**dict.fromkeys(names, (-5, 5)), "imbalance": (-0.37, 0.37)},
        inputs={f"into_{name}": (0, 3) for name in names},
    )
    objectives = {"area": {"iae": "a", "good": 1, "bad": 5}}
    task = Task(plant, target=dict.fromkeys(names, 1), start={"a": 1.05}, horizon=10, objectives=objectives)
    loops = tuple(Loop(state=name, input=f"into_{name}", kp=1) for name in names)
    gains = check_margins(task, PID(**task.frame, loops=loops)).failed_run.gains
    assert abs(np.sign(np.array(list(gains.values())) - 1) @ signs) == 8


def test_short_dead_times_of_a_discrete_plant_err_by_a_whole_sample():
    inputs = {"u": {"limits": (-5, 5), "delay": 4}}
    plant = Plant(lambda x, u: 0.9 * x + 0.1 * u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs=inputs)
    task = Task(plant, start={"x": 1}, horizon=200, objectives={"fast": settle("x", 0.05, 50, 200)})
    edge = PID(**task.frame, loops=(Loop(state="x", input="u", kp=3.7),))
    assert [failure.dead_times for failure in check_margins(task, edge).failures if failure.dead_times] == [{"u": 5}]


def test_scores_of_zero_under_the_errors_still_differ():
    task = crank().changed(objectives={"fast": settle("speed", 0.05, 0.01, 0.02)})
    slow, fast = (check_margins(task, pi(task, gain, gain / 2)).score_under_errors for gain in (0.5, 2))
    assert -1 < slow < fast < 0
