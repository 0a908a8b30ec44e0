"""Plants that are typed as transfer functions."""

import json
from pathlib import Path

import control
import numpy as np
import pytest
from support.controllers import briefly
from support.spec_files import typed, write_spec

from gym_lyapunov import InputError, find_operating_point, load_task, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.plants.adapters.transfer_parser import parse
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/(s + 1)4", "could be a power or a factor"),
        ("1/(s 2 + 3 s + 1)", "could be a power or a factor"),
        ("e^-2s 3 / (s + 1)", "where the dead time ends"),
        ("e^-2s (3) / (s + 1)", "where the dead time ends"),
        ("e^-s/2 / (s + 1)", "where the dead time ends"),
        ("e^-3s/2 / (s + 1)", "where the dead time ends"),
        ("2E-2s / (s + 1)^2 + 1 / (s + 2)", "a dead time or a coefficient"),
        ("2e-2s / (5s + 1)^2", r"Write 2 exp\(-2 s\), or 2e-2 \* s"),
    ],
)
def test_an_ambiguous_transfer_function_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        typed(text)


@pytest.mark.parametrize(
    ("text", "numerator", "denominator", "delay"),
    [
        ("1/(s + 1)⁴", [1], [1, 4, 6, 4, 1], 0),
        ("exp(-2 s) 3 / (s + 1)", [3], [1, 1], 2),
        ("3 e^-2s / (s + 1)", [3], [1, 1], 2),
        ("e^-(2s) / (s + 1)", [1], [1, 1], 2),
        ("e^-2s * 3 / (s + 1)", [3], [1, 1], 2),
        ("(2e-2 s + 1) / (1e-3 s (s + 1))", [1, 0.02], [0, 1e-3, 1e-3], 0),
    ],
)
def test_a_clear_one_is_read(text, numerator, denominator, delay):
    found = parse(text, {})
    assert (found.numerator, found.denominator, found.delay) == (numerator, denominator, delay)


def test_a_transfer_function_scores_the_same_in_any_unit_of_time():
    def settling(unit):
        task = typed(
            f"1 / ({unit} s + 1)^4",
            dt=unit / 2,
            horizon=48 * unit,
            objectives=f"{{fast: {{settle: y, band: 0.05, good: {30 * unit}, bad: {40 * unit}}}}}",
            more=f"baselines: {{pi: {{pid: [{{state: y, input: u, kp: 0.3, ki: {0.1 / unit}}}]}}}}",
        )
        return score(task, task.baseline_controllers["pi"]).measures["fast"] / unit

    assert [settling(unit) for unit in (1e-9, 1e-6, 1e-3, 1e4)] == pytest.approx([27] * 4)


def test_a_large_gain_on_a_fast_transfer_function_is_no_runaway():
    task = typed("1e5 / (5e-4 s + 1)^4", dt=5e-5, horizon=0.02)
    assert "y''' scaled" in task.plant.states


def transfer_task(transfer, inputs="{u: [-9, 9]}", output="y", more=""):
    text = f"""
        plant: {{transfer: {transfer}, params: {{K: 2}}, dt: 0.5, inputs: {inputs}}}
        horizon: 40
        scenarios: {{step: {{target: {{{output}: 1}}}}}}
        objectives: {{area: {{iae: {output}, good: 1, bad: 30}}}}
        {more}
    """
    return load_task(write_spec("typed", "", text))


def held(task, u):
    """A controller that only holds these inputs."""
    idle = PID(**task.frame, loops=(Loop(state=next(iter(task.sensed)), input=next(iter(task.plant.inputs))),))
    rest = idle.feedforward.rest.copy()
    rest[0, -len(u) :] = u
    return idle.model_copy(update={"feedforward": idle.feedforward.model_copy(update={"rest": rest})})


@pytest.mark.parametrize(
    "text",
    [
        "K (1 - s) exp(-1.2 s) / (5 s + 1)^2",
        "(2-2*s)*exp(-1.2*s)/(25*s**2+10*s+1)",
        "e^-1.2s * K(1\N{MINUS SIGN}s)/(5s+1)(5s+1)",
        "K (1 - s) / (5 s + 1)^2 exp(-1.2 s)",
        "(2.4 / (5 s + 1)^2 - 0.4 / (1 + 5 s)) e^-1.2s",
        "e^(-s 1.2) * (0.08 - .08s) / (s\N{SUPERSCRIPT TWO} + 4e-1 s + 0.04)",
    ],
)
def test_a_typed_transfer_function_has_its_step_response(text):
    task = transfer_task(json.dumps(text))
    run = simulate(task, held(task, [1]), [0, 0])
    fine = np.arange(401) / 10
    expected = control.step_response(control.tf([-2, 2], [25, 10, 1]), fine).outputs
    np.testing.assert_allclose(run["y"], np.interp(run.t - 1.2, fine, expected), atol=1e-5)
    assert list(task.sensed) == ["y"]


WOOD_BERRY = """{
            top: {reflux: 12.8 exp(-s) / (16.7 s + 1), steam: -18.9 exp(-3 s) / (21 s + 1)},
            bottom: {reflux: 6.6 exp(-7 s) / (10.9 s + 1), steam: -19.4 exp(-3.2 s) / (14.4 s + 1)}}"""


def test_each_element_of_a_transfer_matrix_has_its_own_dead_time():
    task = transfer_task(WOOD_BERRY, "{reflux: [-1, 1], steam: [-1, 1]}", "top", "target: {top: 0, bottom: 0}")
    run = simulate(task, held(task, [0.1, 0.3]), np.zeros(4))

    def step(gain, delay, time):
        return gain * (1 - np.exp(-np.maximum(run.t - delay, 0) / time))

    np.testing.assert_allclose(run["top"], step(1.28, 1, 16.7) + step(-5.67, 3, 21), atol=1e-6)
    np.testing.assert_allclose(run["bottom"], step(0.66, 7, 10.9) + step(-5.82, 3.2, 14.4), atol=1e-6)
    tuned = simulate(task, briefly(tune_lqr, task), scenario="step", horizon=300)
    assert (tuned["top"][-1], tuned["bottom"][-1]) == pytest.approx((1, 0), abs=0.01)


def test_inputs_and_a_load_can_fill_one_integrator():
    row = "{y: {a: exp(-1.2 s) / s, b: 1 / s (2 s + 1), K: -0.1 / s}}"
    task = transfer_task(row, "{a: [-1, 1], b: [-1, 1]}")
    run = simulate(task, held(task, [0.1, 0.3]), np.zeros(2))
    by_a = np.where(
        run.t < 1.2, task.operating_point.u[0] * run.t, task.operating_point.u[0] * 1.2 + 0.1 * (run.t - 1.2)
    )
    np.testing.assert_allclose(run["y"], by_a + 0.3 * (run.t - 2 + 2 * np.exp(-run.t / 2)) - 0.2 * run.t, atol=1e-6)


def test_poles_that_cannot_be_shared_or_would_vanish_are_named():
    with pytest.raises(InputError, match="the pole at s = 0 is typed more often than the plant has it"):
        transfer_task("{y: 1 / s, z: 1 / s (s + 1)}")
    with pytest.raises(InputError, match=r"uncertain: K: in '1 / \(K s \+ 1\)' it makes the coefficient"):
        transfer_task("1 / (K s + 1)", more="uncertain: {K: [0, 3]}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / (s + 1", "cannot be read at its end"),
        ("1 / (1,5 s + 1)", "cannot be read at ','"),
        ("k / (s + 1)", "unknown parameter 'k'"),
        ("s / (s + 1)", "would reach the output directly"),
        ("exp(2 s) / (s + 1)", "dead time is negative"),
        ("exp(-K K s) / (s + 1)", "dead time"),
        ("exp(-300 s) / (s + 1)", "the limit is 500"),
        ("1 / (s + 1)^20 (s + 2)^20", "order is above the limit"),
        ("1 / (0 s)", "needs a finite coefficient"),
        ("1/2 (s + 1) / (s^2 + s + 1)", "not clear how much is below the line"),
        ("2 000 / (s + 1)", "2 and 000 stand side by side"),
        ("(" * 299, "more brackets"),
        ("__import__('os')", "unknown parameter"),
    ],
    ids=range(13),
)
def test_a_bad_transfer_function_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        transfer_task(json.dumps(text))


def test_curves_an_offset_and_an_operating_point_give_the_steady_state_by_hand():
    Path("spec.yaml").write_text("""
plant:
  transfer: {y: 2 / (5 s + 1)}
  operating_point: {u: 10, y: 50}
  curves: {u: [[0, 0], [10, 10], [20, 40]], y: [[0, 0], [50, 50], [150, 100]]}
  params: {load: 1}
  dt: 1
  inputs: {u: {limits: [0, 20], offset: load}}
target: {y: 50}
horizon: 50
scenarios: {step: {target: {y: 56}}}
objectives: {fast: {settle: y, band: 0.1, good: 10, bad: 40}}
""")
    plant = load_task("spec.yaml").plant
    # 56 is 62 before the output's curve, which needs 16 after the input's, and so 12 with the load.
    for y, u in [(56, 11), (50, 9), (46, 7)]:
        assert find_operating_point(plant, {"y": y}).u == pytest.approx([u])
