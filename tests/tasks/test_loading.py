"""Reading a spec, and refusing a bad one with its cause."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
from support.commands import command
from support.spec_files import SLEDGE_SPEC, starter, write_spec

from gym_lyapunov import InputError, load_task
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.plants.crane import crane


@pytest.fixture
def spec():
    return starter("my plant")


def test_the_starter_solves_its_equilibrium(spec):
    task = load_task(spec)
    np.testing.assert_allclose(
        np.r_[task.operating_point.x, task.operating_point.u], [1.2, math.asin(0.4 * 1.2**0.5), 0], atol=1e-12
    )
    assert task.plant.states["valve"] == (0, math.pi / 2)
    assert command("init", "my plant")[0] == 2


def test_built_in_specs_use_the_envs_plants():
    assert [load_task(name).plant.digest for name in ("cartpole", "cartpole-fast")] == [cartpole().digest] * 2
    assert [load_task(name).plant.digest for name in ("crane", "crane-tight")] == [crane().digest] * 2


def essence(task):
    return task.plant.digest, task.case_set.boxes.tolist(), task.scorecard.model_dump(mode="json")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: (
            text.replace("dt: 0.1", "dt: 1e-1")
            .replace("band: 0.02", "band: 2E-2")
            .replace("area: 0.5", "area: 5e-1")
            .encode()
        ),
        lambda text: text.replace("90 deg]", "90°]").replace("[-1, 1]", "[\N{MINUS SIGN}1, '1']").encode(),
        lambda text: (text + "learner:\nbaselines: {}\n").encode(),
    ],
)
def test_a_spec_as_people_save_it_means_the_same(spec, resave):
    clean = essence(load_task(spec))
    spec.write_bytes(resave(spec.read_text()))
    assert essence(load_task(spec)) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon:", "horizn:", "unknown key 'horizn'. Did you mean 'horizon'?"),
        ("horizon: 30", "horizon: 30\nhorizon: 40", 'duplicate key "horizon"'),
        ("horizon: 30", "horizon: 1e9", "horizon: horizon / dt must be between 1 and the limit of 20,000"),
        ("horizon: 30", "", "horizon: Field required"),
        ("level: [0, 2]", "level: [2, 0]", "plant: states.level: the limits [2, 0] are reversed"),
        ("level: [0, 2]", "level: [0, 2,5]", "states.level: expected [low, high], with points for decimals"),
        ("motor: [-1, 1]", "motor: [-.inf, 1]", "inputs.motor: the limits must be finite"),
        ("[0.5, 1.5]", "[0.5, 2.5]", "start: level: [0.5, 2.5] exceeds the limits"),
        ("outflow: 0.1", "outflow: 0.9", "target: the search found no equilibrium with level = 1.2"),
        ("outflow: 0.1", "outflo: 0.1", "unknown parameter 'outflo'. Did you mean 'outflow'?"),
        ("settle: level", "settle: levle", "objectives.fast.settle: unknown state or input 'levle'"),
        ("good: 4, bad: 12", "good: 12, bad: 4", "objectives.fast: good (12) must be"),
        ("band: 0.02, ", "", "needs a band"),
        ("dt: 0.1", "dt: 100 furlongs", "plant: dt: expected a number"),
        ("dt: 0.1", "dt: .nan", "plant: dt"),
        ("{area: [0.4, 0.6]}", "{aera: [0.4, 0.6]}", "uncertain: unknown parameter 'aera'"),
        ("plant.py:dynamics", "plant.py:dynamic", "Did you mean 'dynamics'?"),
        ("plant.py:dynamics", "plants.py:dynamics", "does not exist"),
        ("  dt: 0.1", "\tdt: 0.1", "line 5"),
        ("horizon: 30", "horizon: 30\nlearner: {settings: {gama: 0.9}}", "learner.settings: unknown setting 'gama'"),
        (
            "horizon: 30",
            "horizon: 30\nbaselines: {old: {pid: [{state: lvl, input: motor}]}}",
            "baselines.old: unknown state 'lvl'",
        ),
        ("horizon: 30", "horizon: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("horizon: 30", "horizon: " + "[" * 3000, "nested deeper"),
        ("horizon: 30", "horizon: &a [*a]", "names no finished anchor"),
        ("horizon: 30", "#" * 200_000, "larger than the limit"),
        (
            "horizon: 30",
            "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)),
            "aliases expanded",
        ),
        ("np.sin(valve)", "__import__('math').sin(valve)", "plant: dynamics: a state or input was turned into a float"),
        ("np.sin(valve)", "(1 if valve > 0 else 0)", "Use np.where"),
        (", 0.5 * motor]", "]", "1 values came back for 2 states"),
        ("0.5 * motor", "0 * motor", "plant: inputs.motor: it has no effect on the dynamics"),
        ("0.25 * np.sin(valve)", "0.1 * level**1.5 / 1.2", "plant: the plant cannot be stabilised"),
        ("import numpy as np", "import numpy as", "plant.py failed to load with SyntaxError"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_exits_2_with_the_file_field_and_remedy(spec, old, new, message):
    (file,) = (path for path in (spec, spec.with_name("plant.py")) if old in path.read_text())
    file.write_text(file.read_text().replace(old, new))
    code, output = command("design", spec, "--out", "run")
    assert code == 2
    assert output.startswith(f"Error: {spec}: ")
    assert message in output
    assert not Path("run").exists()


def test_an_edited_plant_or_helper_is_never_stale(spec):
    plant = spec.with_name("plant.py")
    helper = spec.with_name("valve_data.py")
    digests = set()
    plant.write_text(plant.read_text().replace("0.25 *", "FLOW *") + "from valve_data import FLOW\n")
    for flow in (0.25, 0.26):
        helper.write_text(f"FLOW = {flow}\n")
        os.utime(helper, (0, 0))
        digests.add(load_task(spec).plant.digest)
    assert len(digests) == 2


def test_a_spec_can_name_a_function_that_makes_the_plant():
    Path("made.py").write_text(
        "from gym_lyapunov.plants.cartpole import cartpole, dynamics\n"
        "def heavy(): return cartpole(cart_mass=30)\n"
        "def nothing(): pass\n"
    )
    rest = "start: {angle: 1}\nhorizon: 5\nobjectives: {up: {settle: angle, band: 0.1, good: 1, bad: 2}}\n"
    Path("spec.yaml").write_text("plant: made.py:heavy\n" + rest)
    assert load_task("spec.yaml").plant.params["cart_mass"] == 30
    for name, cause in (("nothing", "does not return a Plant"), ("dynamics", "Give its dynamics, dt")):
        Path("spec.yaml").write_text(f"plant: made.py:{name}\n" + rest)
        with pytest.raises(InputError, match=cause):
            load_task("spec.yaml")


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


def test_empty_sections_and_a_functions_own_switch_are_no_slips():
    plant = "def dynamics(x, u, rough=False): return np.array([x[1], u[0] - rough * x[1]])"
    assert load_task(write_spec("job", plant, SLEDGE_SPEC % "params: {rough: true},")).plant.params == {"rough": True}
