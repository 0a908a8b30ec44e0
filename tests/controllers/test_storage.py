"""Controller files: round trips, damage, and the released formats."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.controllers import KINDS, STATES, each_kind, outputs
from support.paths import FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, STORED
from support.reference_runs import plain_run
from support.spec_files import resaved

from gym_lyapunov import InputError, load_controller, simulate
from gym_lyapunov.controllers import LQG, LQR
from gym_lyapunov.plants.crane import crane
from sb3_ext import to_controller


@each_kind
def test_a_saved_controller_runs_the_same_traced_or_not(kind):
    KINDS[kind].save("controller.json")
    loaded = load_controller("controller.json")
    assert loaded == KINDS[kind]
    assert json.loads(Path("controller.json").read_text())["format"] == 5
    run = simulate(crane(), loaded, [1, 0, 0.7, 0], 2.5)
    (x, u) = plain_run(crane(), KINDS[kind], [1, 0, 0.7, 0], 250)
    np.testing.assert_allclose(np.c_[run.x[1:], run.u], np.c_[x[1:], u], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 6}, "Upgrade"),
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


@pytest.mark.parametrize("kind", ["supervisory", "timed"])
def test_sorting_a_files_keys_keeps_its_law(kind):
    controller = KINDS[kind]
    if kind == "timed":
        fields = controller.model_dump()
        card = fields["observer"]["scorecard"]
        card.update(
            objectives={"z": card["objectives"]["position"], "a": card["objectives"]["swing"]}, order=["z", "a"]
        )
        controller = type(controller).model_validate(fields)
    controller.save("law.json")
    loaded = load_controller(resaved("law.json"))
    assert loaded == controller
    np.testing.assert_array_equal(outputs(loaded, STATES[:300] / 20), outputs(controller, STATES[:300] / 20))


def test_a_sorted_file_that_does_not_list_its_order_gets_another_digest():
    file = STORED / "format1/supervisory.json"
    assert load_controller(resaved(file)).digest != load_controller(file).digest


@pytest.mark.parametrize(("file", "inputs"), json.loads((FORMAT_1 / "inputs.json").read_text()).items())
def test_files_of_format_1_open_and_act_as_they_did(file, inputs):
    controller = (to_controller if file.endswith(".zip") else load_controller)(FORMAT_1 / file)
    states = np.array([[0.3, -0.2, 0.1, 0.4], [0.2, 0.1, -0.1, 0.3]])[:, : len(controller.states)]
    assert [controller(state)[0] for state in states] == pytest.approx(inputs, rel=1e-9)


@pytest.mark.parametrize(("file", "inputs"), json.loads((FORMAT_2 / "inputs.json").read_text()).items())
def test_stored_controllers_of_format_2_act_the_same(file, inputs):
    controller = load_controller(FORMAT_2 / file)
    controller.set_target(**{controller.targets[0]: 1.1})
    controller.reset(u=[0.4])
    places = np.arange(len(controller.measured))
    found = [controller(controller.rest_reading[places] + 0.05 * np.sin(step + places))[0] for step in range(8)]
    assert found == pytest.approx(inputs, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["confined.json", "retargeted.json"])
def test_stored_controllers_of_format_3_act_the_same(file):
    controller = load_controller(FORMAT_3 / file)
    rows = json.loads(Path(FORMAT_3 / "inputs.json").read_text())[file]
    for target, y, u in rows:
        if target is not None:
            controller.set_target(volts=target)
        assert controller(np.array(y, dtype=float)) == pytest.approx(u, abs=1e-12)


@pytest.mark.parametrize(
    ("file", "expected"), [(FORMAT_1 / "lqr.json", LQR), (FORMAT_2 / "lqr.json", LQG)], ids=["without", "with"]
)
def test_an_lqr_file_opens_as_lqg_only_with_an_estimator(file, expected):
    stored = json.loads(file.read_text())
    assert (stored["kind"], "estimator" in stored) == ("lqr", expected is LQG)
    controller = load_controller(file)
    assert type(controller) is expected
    controller.save("again.json")
    assert json.loads(Path("again.json").read_text())["kind"] == "lqr"
    assert type(load_controller("again.json")) is expected


def test_a_stored_network_with_filters_acts_the_same():
    controller = load_controller(FORMAT_4 / "filtered.json")
    assert controller.features.filters is not None
    for reading, expected in json.loads((FORMAT_4 / "filtered_inputs.json").read_text()):
        assert controller([reading]) == pytest.approx([expected], abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["mpc.json", "law.json", "path.json", "schedule.json"])
def test_stored_controllers_of_format_5_act_the_same(file):
    controller = load_controller(FORMAT_5 / file)
    controller.reset(u=controller.rest_input)
    for targets, y, u in json.loads((FORMAT_5 / "inputs.json").read_text())[file]:
        controller.set_target(**targets)
        assert controller(y) == pytest.approx(u, rel=1e-7, abs=1e-9)
