"""Input is read as it was meant, or refused with its cause."""

import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward import typed
from skfuzzy import control
from support import ENVIRONMENT, ROOT, command, starter, write_spec

from gym_lyapunov import InputError, Plant, Task, load_task, make_env
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.envs.suite import JOBS
from gym_lyapunov.fuzzy import Mamdani
from gym_lyapunov.plants.adapters.rational import parse
from gym_lyapunov.wrappers import LyapunovFuzzyReward, SatisfactionReward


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


@pytest.mark.slow
def test_the_report_shows_each_function_as_it_was_read_and_any_console_gets_the_verdict():
    baseline = "baselines: {pi: {pid: [{state: y, input: u, kp: 0.2, ki: 0.1}]}}"
    typed(
        "2 e^-0.5s / (s + 1)^2",
        objectives="{calm: {overshoot: y, good: 0.2, bad: 0.5}}",
        more=f"units: {{y: μm}}\n{baseline}",
    )
    line = [sys.executable, "-m", "gym_lyapunov", "design", "typed.yaml", "--only=pi", "--proof-budget=0", "--out=run"]
    done = subprocess.run(line, capture_output=True, env={**ENVIRONMENT, "PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, b"Use pi" in done.stdout) == (0, True)
    assert "2 exp(-0.5 s) / (s^2 + 2 s + 1)" in Path("run/report.html").read_text(encoding="utf-8")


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


def test_a_state_that_is_too_vast_to_tell_from_a_runaway_is_refused():
    plant = Plant(lambda x, u: 1e18 * u - x, dt=0.1, states={"count": (0, np.inf)}, inputs={"feed": (0, 9)})
    with pytest.raises(InputError, match=r"count reaches about.*other units"):
        Task(
            plant,
            target={"count": 1e18},
            start={"count": 0},
            horizon=9,
            objectives={"a": {"iae": "count", "good": 0, "bad": 1e19}},
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon:", "scenarios:\n  fill:\nhorizon:", "scenarios.fill: it has no value"),
        ("horizon:", "sensors: {level: {noise: }}\nhorizon:", "sensors.level.noise: it has no value"),
        ("horizon:", "margins: {gain: }\nhorizon:", "margins.gain: it has no value"),
        ("area: 0.5", "area: true", "params.area: expected a number, not True"),
        ("dt: 0.1", "dt: 30 deg", "dt: expected a time"),
    ],
)
def test_a_slip_in_a_spec_is_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        load_task(starter("tank", (old, new)))


SLEDGE = """
plant: {dynamics: "plant.py:dynamics", %s dt: 0.05, states: {x: [-5, 5], v: [-9, 9]}, inputs: {u: [-9, 9]}}
sensors: {x: , v: }
uncertain:
start: {x: 1}
horizon: 10
objectives: {fast: {settle: x, band: 0.02, good: 1.5, bad: 6}}
"""


def test_empty_sections_and_a_functions_own_switch_are_no_slips():
    plant = "def dynamics(x, u, rough=False): return np.array([x[1], u[0] - rough * x[1]])"
    assert load_task(write_spec("job", plant, SLEDGE % "params: {rough: true},")).plant.params == {"rough": True}


def test_a_plant_in_casadi_gets_one_line_with_the_cause():
    plant = "import casadi as ca\ndef dynamics(x, u): return ca.vertcat(x[1], u[0] - ca.sin(x[0]))"
    code, output = command("design", write_spec("job", plant, SLEDGE % ""))
    assert (code, len(output.splitlines()), "written with CasADi" in output) == (2, 1, True)


@pytest.mark.parametrize(
    ("make", "name", "remedy"),
    [
        (lambda: gym.make("CartPoleLyapunov-v0"), "length", r"gym.make\(ID, length="),
        (lambda: gym.make("CartPoleLyapunov-v0"), "penalty", r"gym.make\(ID, penalty="),
        (lambda: gym.make("OverheadCrane-v0"), "state", "options"),
        (lambda: gym.make("Heater-v0"), "room", "the spec's params"),
        (lambda: gym.make_vec("CartPoleLyapunov-v0", 2), "gravity", "gravity="),
    ],
)
def test_an_attribute_that_could_not_act_is_refused_with_its_keyword(make, name, remedy):
    env = make()
    with pytest.raises(InputError, match=remedy):
        setattr(env.unwrapped, name, 2.0)
    if hasattr(env, "set_wrapper_attr"):
        with pytest.raises(InputError, match=remedy):
            env.set_wrapper_attr(name, 2.0)
    env.unwrapped.own_note = "stays possible"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(f"{job.env}-v0" for job in JOBS.values()), "CartPoleLyapunov-v0", "own", "vector"])
def test_a_pickled_env_goes_on_as_the_original_does(name):
    makers = {"own": lambda: make_env(starter()), "vector": lambda: gym.make_vec("Heater-v0", 2)}
    env = makers.get(name, lambda: gym.make(name))()
    env.reset(seed=0)
    assert env.spec is not None
    twin, action = pickle.loads(pickle.dumps(env)), np.full(env.action_space.shape, 0.01, "f")
    for _ in range(2):
        np.testing.assert_array_equal(twin.step(action)[0], env.step(action)[0])
        np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


@pytest.mark.parametrize(
    ("accumulate", "conjunction"), [(lambda *each: np.sum(each), np.fmin), (np.fmax, lambda *each: np.prod(each))]
)
def test_a_fuzzy_join_that_takes_only_numbers_gives_what_scikit_fuzzy_does(accumulate, conjunction):
    grid, names = np.linspace(-1, 1, 41), ["n", "z", "p"]
    e, d, out = control.Antecedent(grid, "e"), control.Antecedent(grid, "d"), control.Consequent(grid, "out")
    for variable in (e, d, out):
        variable.automf(names=names)
    out.accumulation_method = accumulate
    system = control.ControlSystem(
        [
            control.Rule(e[names[i]] & d[names[j]], out[names[np.clip(i + j - 1, 0, 2)]], and_func=conjunction)
            for i, j in np.ndindex(3, 3)
        ]
    )
    theirs = control.ControlSystemSimulation(system)
    theirs.inputs({"e": 0.3, "d": -0.6})
    theirs.compute()
    assert Mamdani(system, ["e", "d"])([0.3, -0.6]) == pytest.approx(theirs.output["out"])


def test_a_missing_task_and_a_table_of_the_wrong_size_are_refused_when_the_env_is_built():
    with pytest.raises(InputError, match="needs its task"):
        gym.make("LyapunovTask-v0")
    with pytest.raises(InputError, match=r"2 inputs.*`state`"):
        LyapunovFuzzyReward(gym.make("CartPole-v1"), P=np.eye(4))


def test_the_satisfaction_reward_takes_a_dict_observation():
    base, settings = gym.make("Pendulum-v1"), {"bands": [0.1, 0.5], "t_min": 3, "t_max": 8}
    nested = gym.wrappers.TransformObservation(base, lambda x: {"x": x}, gym.spaces.Dict(x=base.observation_space))
    env = SatisfactionReward(nested, state=lambda seen: seen["x"][1:], **settings)
    flat = SatisfactionReward(gym.make("Pendulum-v1"), state=lambda seen: seen[1:], **settings)
    (seen, reward, *_), (expected, paid, *_) = (each.reset(seed=0) and each.step([1.0]) for each in (env, flat))
    assert seen in env.observation_space
    assert ([*seen["x"], *seen["progress"]], reward) == (list(expected), paid)


@pytest.mark.parametrize(("package", "floor"), [("tensorboard", (2, 21)), ("typer", (0, 18))])
def test_no_release_that_crashes_beside_our_other_dependencies_is_allowed(package, floor):
    """The floors were found by running each release beside NumPy 2, setuptools 84 and click 8.5."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (version,) = (match[1] for each in wanted if (match := re.fullmatch(rf"{package}>=([\d.]+)", each)))
    assert tuple(map(int, version.split("."))) >= floor
