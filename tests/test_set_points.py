"""Set-points and take-over, the same in Python, C and ONNX; and scikit-fuzzy systems as controllers."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from real_loops import KINDS, InC, briefly, by_hand, controller_of, vessel_task
from skfuzzy.control import ControlSystemSimulation
from support import ROOT, double_integrator, fuzzy_pd, settle_task, starter

from gym_lyapunov import InputError, Plant, load_controller, load_task, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import PID, FuzzySystem, Loop, frame
from gym_lyapunov.export import to_onnx
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr

needs_c = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")
each_kind = pytest.mark.parametrize("kind", KINDS)


class InOnnx:
    def __init__(self, controller):
        self.session = onnxruntime.InferenceSession(*to_onnx(controller, "law"))

    def reset(self, u=None):
        if u is None:
            self.feed = {port.name: np.zeros((1, port.shape[1])) for port in self.session.get_inputs()[1:]}
        else:
            self.feed["take_over"] = np.array([u], dtype=np.float32)

    def set_target(self, **targets):
        self.feed["target"] = np.array([list(targets.values())], dtype=np.float32)

    def __call__(self, y):
        u, *memory = self.session.run(None, {"state": np.array([y], dtype=np.float32), **self.feed})
        self.feed.pop("take_over", None)
        self.feed.update(zip(["memory"], memory, strict=False))
        return u[0]


def operated(controller, rest, name, late_target=True):
    """Its inputs through resets, take-overs and moves of the target."""
    rng, inputs = np.random.default_rng(0), []
    for call in range(240):
        if call % 80 == 0:
            controller.reset()
        if call % 20 == 5:
            controller.set_target(**{name: float(np.float32(rng.uniform(0.5, 2)))})
        if call % 40 == 10:
            controller.reset(u=[np.float32(rng.uniform(0, 1))])
        if call % 80 == 10 and late_target:
            controller.set_target(**{name: 1.25})
        inputs.append(controller((rest + rng.normal(size=len(rest)) * 0.1 * (1 + call % 7)).astype(np.float32)))
    return np.array(inputs)


REST = np.array([1, 0.35, 1])


@needs_c
@each_kind
@pytest.mark.slow
def test_c_gives_what_python_does(kind):
    controller = controller_of(kind)
    expected, compiled = operated(controller, REST, "pressure"), InC(controller)
    np.testing.assert_allclose(operated(compiled, REST, "pressure"), expected, atol=1e-11)
    np.testing.assert_allclose(by_hand(compiled, "sweep", 0.7), by_hand(controller, "sweep", 0.7), atol=1e-9)
    last = compiled(REST)
    compiled.set_target(pressure=np.nan)
    assert (compiled(REST), compiled.status) == (last, 1)


@needs_c
def test_c_of_integral_action_gives_what_python_does():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"x */": (-9, 9)}, inputs={"u": (-2, 2)})
    tuned = briefly(tune_lqr, settle_task(plant, "x */", band=0.002, target={"x */": 1}, start={"x */": 0}))
    assert tuned.integral is not None
    expected = operated(tuned, np.ones(1), "x */")
    np.testing.assert_allclose(operated(InC(tuned), np.ones(1), "x */"), expected, atol=1e-11)
    np.testing.assert_allclose(operated(InC(tuned, "single", True), np.ones(1), "x */"), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["cascade", "lqr", "correction"])
@pytest.mark.slow
def test_onnx_gives_what_python_does(kind):
    controller = controller_of(kind)
    model = InOnnx(controller)
    expected = operated(controller, REST, "pressure", late_target=False)
    np.testing.assert_allclose(operated(model, REST, "pressure", late_target=False), expected, atol=1e-5)
    last = model(REST)
    model.set_target(pressure=np.inf)
    assert model(REST) == pytest.approx(last)


@each_kind
def test_a_take_over_has_no_bump_and_the_file_gives_the_same_controller(kind):
    controller_of(kind).save("law.json")
    controller = load_controller("law.json")
    assert controller == controller_of(kind)
    for y in ([1.5, 0.55, 0.8], [1.1, 0.2, 1.3]):
        controller.set_target(pressure=1.5)
        controller.reset(u=[0.55])
        assert controller(y) == pytest.approx([0.55], abs=1e-12)
    if kind in ("pid", "cascade", "lqr"):  # at rest on its target, it stays there
        controller.reset(u=[0.55])
        np.testing.assert_allclose([controller([1.5, 0.55, 0.8]) for _ in range(50)], 0.55, atol=0.01)


def test_bad_calls_are_refused_and_lose_nothing():
    controller = controller_of("pid").model_copy()
    controller.reset()
    controller.set_target(pressure=2)
    twin = controller.model_copy()
    for call, message in [
        (lambda: controller.set_target(presure=1), "Did you mean 'pressure'"),
        (lambda: controller.set_target(pressure=np.nan), "pressure must be a finite number"),
        (lambda: controller([1, np.nan, 1]), "y must be finite"),
        (lambda: controller.reset(u=[1, 2]), "u must have shape"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert controller(REST) == twin(REST)


@needs_c
def test_the_gains_in_the_c_of_a_pid_can_be_retuned_in_place():
    plant = double_integrator(limit=100)
    first, second = (
        PID(**frame(plant), loops=(Loop(state="x", input="u", kp=2.5, ki=ki, kd=1.5),)) for ki in (0, 0.75)
    )
    InC(first)
    edited = Path("law.c").read_text().replace(".ki = 0.0,", ".ki = 0.75,")
    InC(second, "other")
    assert edited.replace("law.h", "other.h").splitlines()[1:] == Path("other.c").read_text().splitlines()[1:]


@pytest.mark.parametrize("points", [3, 9, 101])
def test_a_scikit_fuzzy_controller_gives_what_scikit_fuzzy_does(points):
    system, plant = fuzzy_pd(points), double_integrator(limit=9)
    controller, reference = (
        FuzzySystem.of(system, frame(plant), {"e": "x", "de": "v", "push": "u"}),
        ControlSystemSimulation(system),
    )
    for e, de in np.random.default_rng(0).uniform(-1.2, 1.2, (25, 2)) * [1, 4]:
        reference.inputs({"e": e, "de": de})
        reference.compute()
        assert controller([e, de])[0] == pytest.approx(reference.output["push"], abs=1e-9)


def test_a_scikit_fuzzy_system_is_a_baseline_in_a_spec():
    spec = starter()
    Path("tank/rules.py").write_text("from support import ROOT, fuzzy_pd\nsystem = fuzzy_pd()\n")
    ports = "{e: {error: level}, de: {rate: level}, push: motor}"
    spec.write_text(
        f"{spec.read_text()}\nbaselines: {{mine: {{skfuzzy: {{system: 'rules.py:system', ports: {ports}}}}}}}\n"
    )
    task = load_task(spec)
    run = simulate(task, task.baseline_controllers["mine"], [1.0, task.operating_point.x[1]])
    assert run["motor"][0] > 0
    assert score(task, task.baseline_controllers["mine"]).n_cases == 260
    with pytest.raises(InputError, match=r"baselines.mine: ports.e: unknown sensor 'e'"):
        vessel_task().changed(baselines={"mine": fuzzy_pd()})


STORED = ROOT / "tests/stored/format2"


@pytest.mark.parametrize(("file", "inputs"), json.loads((STORED / "inputs.json").read_text()).items())
def test_stored_controllers_of_format_2_act_the_same(file, inputs):
    controller = load_controller(STORED / file)
    controller.set_target(**{controller.targets[0]: 1.1})
    controller.reset(u=[0.4])
    places = np.arange(len(controller.measured))
    found = [controller(controller.rest_reading[places] + 0.05 * np.sin(step + places))[0] for step in range(8)]
    assert found == pytest.approx(inputs, abs=1e-12)
