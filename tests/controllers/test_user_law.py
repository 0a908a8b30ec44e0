"""A law in plain NumPy: what it reads, how it takes over, its file, and its errors."""

import shutil

import numpy as np
import pytest
from support.exported import InC, InOnnx, needs_c, operated
from support.own_laws import PI, lag_with

from gym_lyapunov import InputError, UserLaw, check_margins, load_controller, load_task, score

GIVEN = "{mine: {law: laws.py:law, memory: 1, gains: {kp: 1.5, ki: 2}}}"


def test_a_pi_law_scores_and_has_the_margins_of_the_same_pid():
    task = lag_with(GIVEN[:-1] + ", same: {pid: [{state: y, input: u, kp: 1.5, ki: 2}]}}")
    law, pid = task.baseline_controllers.values()
    assert 0 < score(task, law).min_satisfaction == score(task, pid).min_satisfaction < 1
    assert check_margins(task, law).linear.disk_peak == pytest.approx(check_margins(task, pid).linear.disk_peak)


def test_its_file_needs_no_source_and_its_memory_starts_at_zero():
    lag_with(GIVEN).baseline_controllers["mine"].save("law.json")
    shutil.rmtree("job")
    controller = load_controller("law.json")
    assert [controller([1.0]).item() for _ in range(2)] == pytest.approx([1.5, 1.7])


def rate_limited(y, r, memory, kp):
    """At a memory of zero, both of its limits act."""
    integral, filtered, last = memory
    wanted = integral + kp * (0.5 * r[0] - filtered)
    u = np.clip(np.clip(wanted, last - 0.1, last + 0.1), 1, 100)
    return u, [integral + 0.01 * (r[0] - y[0] + u - wanted), filtered + 0.2 * (y[0] - filtered), u]


def cubic(y, r, memory, kp):
    integral, filtered = memory
    return integral + kp * (filtered / 40) ** 3, [integral + r[0] - y[0], 0.5 * (y[0] + filtered)]


def integral_before_its_filter(y, r, memory, kp):
    filtered = memory[1] + 0.1 * (y[0] - memory[1])
    return kp * (r[0] - filtered + memory[0]), [memory[0] + r[0] - filtered, filtered]


def proportional(y, r, memory, kp):
    return kp * (r[0] - memory[0]), 0.5 * (y + memory)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (rate_limited, [35 - 7 * (22.5 - 45), 45, 35]),
        (cubic, [35 - 7 * (45 / 40) ** 3, 45]),
        (proportional, [45]),  # no filter is bent to match the input
    ],
)
def test_it_takes_over_at_another_point_and_with_other_gains(function, expected):
    controller = UserLaw.of(function, load_task("heater").frame, len(expected), {"kp": 2})
    retuned = controller.model_copy(update={"gains": {"kp": 7.0}})
    assert retuned.take_over(np.array([45.0, 45.0]), np.array([35.0])) == pytest.approx(expected)


def test_off_its_target_a_filter_still_starts_on_its_signal():
    controller = UserLaw.of(integral_before_its_filter, load_task("heater").frame, 2, {"kp": 2})
    assert controller.take_over(np.array([38.0, 40.0]), np.array([30.0])) == pytest.approx([13, 38])


def test_a_range_about_zero_does_not_hide_an_integrator():
    law = "def law(y, r, memory, ki): return ki * memory, memory + r - y"
    task = lag_with("{mine: {law: laws.py:law, memory: 1, gains: {ki: [-5, 5]}, tune: true}}", law)
    assert task.baseline_controllers["mine"].integrators == (0,)


@needs_c
def test_where_it_gives_no_number_the_input_is_safe_and_the_memory_stays():
    def law(y, r, memory):
        return memory, memory + np.sqrt(50 - y)

    controller = UserLaw.of(law, load_task("heater").frame, 1).model_copy(update={"safe_input": (7.0,)})
    for each in (controller, InC(controller)):
        each.reset()
        assert [each([y]).item() for y in (46, 51, 49, 49)] == [0, 7, 2, 3]


def test_it_gets_the_rate_and_the_acceleration_that_it_asks_for():
    def law(y, r, memory, acceleration, rate):
        return r + 2 * rate + 3 * acceleration, None

    controller = UserLaw.of(law, load_task("heater").frame)
    controller.set_target(temperature=(30, 5, 7))
    assert controller([0.0]).item() == 61
    controller.set_target(temperature=30)
    assert controller([0.0]).item() == 30


@pytest.mark.slow
@needs_c
@pytest.mark.parametrize(("exported", "tolerance"), [(InC, 1e-12), (InOnnx, 1e-5)])
def test_its_exports_act_alike(exported, tolerance):
    controller = lag_with(GIVEN).baseline_controllers["mine"]
    runs = [operated(each, np.ones(1), "y", late_target=False) for each in (controller, exported(controller))]
    np.testing.assert_allclose(*runs, atol=tolerance)


@pytest.mark.parametrize(
    ("baseline", "law", "message"),
    [
        (GIVEN, PI.replace("np.clip(wanted, -6, 6)", "min(wanted, 6)"), r"laws.py, line 7 .*np.minimum"),
        (GIVEN, PI.replace("r[0] - y[0]", "math.sin(y[0])"), r"laws.py, line 5 .*np.sin"),
        (GIVEN, PI.replace("0.1 * ki", "0.1"), "gains.ki: it has no effect"),
        (GIVEN, PI.replace(" + memory[0]\n", "\n"), "gains.ki: it has no effect"),
        (GIVEN, PI.replace("kp * error", "error / memory[0]"), "do not divide by it"),
        (GIVEN, PI.replace("return u, ", "return "), "return u, memory"),
        (GIVEN, PI.replace("return u, ", "return [u, u], "), r"2 values for u, but the inputs are \(u\)"),
        (GIVEN.replace("memory: 1", "memory: 2"), PI, "memory: it is 2, but the law returns a memory of length 1"),
        (GIVEN.replace("memory: 1, ", ""), PI, "memory has 0 entries"),
        (GIVEN, PI.replace("r[0] - y[0]", "r[0] - y[0] + np.random.randn()"), "keeps state or draws noise"),
        (
            GIVEN,
            "past = [0]" + PI.replace("    u = ", "    past[0] = wanted = past[0] + wanted\n    u = "),
            "keeps state",
        ),
        (GIVEN, PI.replace("r, memory, kp", "r, kp"), "a gain among its first three arguments"),
        (GIVEN.replace("ki: 2", "ki: [1, 2, 3]"), PI, "ki: a gain is one number"),
        (GIVEN.replace("kp:", "kpp:"), PI, "Did you mean 'kp'"),
        (GIVEN.replace(", ki: 2", ""), PI, "'ki'.* List each gain under gains"),
        (GIVEN.replace("ki: 2", "ki: [1, 3]"), PI, "gains.ki: a range is for tuning"),
        (GIVEN.replace("ki: 2}", "ki: 0}, tune: true"), PI, "gains.ki: a first guess of 0"),
        ("{mine: {lqr: {Q: 1, R: 1}, tune: true}}", PI, "tune: only a law or a pid or a skfuzzy"),
    ],
)
def test_a_slip_is_named(baseline, law, message):
    with pytest.raises(InputError, match=f"baselines.mine.*{message}"):
        lag_with(baseline, law)
