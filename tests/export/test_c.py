"""The exported C gives what Python does."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support.commands import command
from support.controllers import KINDS, PD_LOOPS, STATES, briefly, each_kind, outputs
from support.exported import Compiled, InC, Session, assert_same_and_safe, needs_c, operated
from support.hard_plants import boost
from support.reference_runs import plain_run
from support.simple_plants import SLEDGE_TASK, double_integrator, settle_task
from support.vessel import EQUILIBRIUM_READING, by_hand, controller_of, each_vessel_kind

from gym_lyapunov import LQG, KalmanFilter, Plant, load_controller
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.plants.crane import crane
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr


@needs_c
@each_kind
@pytest.mark.slow
def test_c_matches_python_in_open_and_closed_loop(kind):
    to_c(KINDS[kind], "double"), to_c(KINDS[kind], "single", single=True)
    assert_same_and_safe(double := Compiled("double"), KINDS[kind], 1e-12)
    assert_same_and_safe(Compiled("single", np.float32), KINDS[kind], 1e-4)
    runs = [plain_run(crane(), controller, [1, 0, 0.7, 0], 300)[0] for controller in (double, KINDS[kind])]
    np.testing.assert_allclose(*runs, atol=1e-9)
    assert double.status == 0
    last = double([0.1, 0, 0, 0])
    assert (double([np.nan] * 4), double.status) == (last, 1)


@needs_c
def test_names_stay_comments_and_other_files_are_left_alone():
    names = ("a */ oops /*", "θ\n#error x", "??/", "\\")
    LQR(**{**dict(KINDS["lqr"]), "states": names}).save("odd.json")
    assert [command("export", "odd.json", "--to", "c", "--out", "out/odd")[0] for _ in range(2)] == [0, 0]
    np.testing.assert_allclose(outputs(Compiled("out/odd"), STATES[:9]), outputs(KINDS["lqr"], STATES[:9]))
    Path("main.c").write_text("int main(void) { return 0; }")
    for bad in (["--out", "main"], ["--out", 'a"b'], ["--out", "ok", "--prefix", "1; x"]):
        assert command("export", "odd.json", "--to", "c", *bad)[0] == 2
    assert Path("main.c").read_text().startswith("int main")
    assert not Path("main.h").exists()


@needs_c
@each_vessel_kind
@pytest.mark.slow
def test_c_gives_what_python_does(kind):
    controller = controller_of(kind)
    expected = operated(controller, EQUILIBRIUM_READING, "pressure")
    compiled = InC(controller)
    np.testing.assert_allclose(operated(compiled, EQUILIBRIUM_READING, "pressure"), expected, atol=1e-11)
    np.testing.assert_allclose(by_hand(compiled, "sweep", 0.7), by_hand(controller, "sweep", 0.7), atol=1e-9)
    last = compiled(EQUILIBRIUM_READING)
    compiled.set_target(pressure=np.nan)
    assert (compiled(EQUILIBRIUM_READING), compiled.status) == (last, 1)


@needs_c
def test_c_of_integral_action_gives_what_python_does():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"x */": (-9, 9)}, inputs={"u": (-2, 2)})
    tuned = briefly(tune_lqr, settle_task(plant, "x */", band=0.002, target={"x */": 1}, start={"x */": 0}))
    assert tuned.integral is not None
    expected = operated(tuned, np.ones(1), "x */")
    np.testing.assert_allclose(operated(InC(tuned), np.ones(1), "x */"), expected, atol=1e-11)
    np.testing.assert_allclose(operated(InC(tuned, "single", True), np.ones(1), "x */"), expected, atol=1e-4)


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


@needs_c
@pytest.mark.parametrize("safe", [None, 0.0])
def test_a_bad_reading_gives_the_safe_input_or_else_the_last(safe):
    task = boost() if safe is None else boost(safe=safe)
    controller = PID(**task.frame, loops=(Loop(state="volts", input="duty", kp=0.02, ki=5),))
    controller.save("pi.json")
    in_onnx = Session(to_onnx(controller, "law")[0])
    in_onnx.reset()
    for law in (InC(controller), in_onnx, *([] if safe is None else [load_controller("pi.json")])):
        last = law([2.0, 27.0])[0]
        assert last < controller.rest_input[0] - 0.05
        assert [law([2.0, bad])[0] for bad in (np.nan, np.inf)] == pytest.approx([last if safe is None else safe] * 2)


@pytest.mark.parametrize(("to", "file"), [("c", "law.c"), ("c", "law.h"), ("onnx", "law.onnx")])
def test_an_edited_export_is_never_replaced(to, file):
    PID(**SLEDGE_TASK.frame, loops=PD_LOOPS).save("pd.json")
    export = "export", "pd.json", "--to", to, "--out", "law"
    assert [command(*export)[0] for _ in range(2)] == [0, 0]
    if to == "c":  # as version control may leave it
        Path(file).write_bytes(Path(file).read_bytes().replace(b"\n", b"\r\n"))
        assert command(*export)[0] == 0
        Path(file).write_text(Path(file).read_text() + "/* retuned on the rig */\n")
    else:
        model = onnx.load(file)
        helper.set_model_props(model, {"note": json.dumps("retuned on the rig")})
        onnx.save(model, file)
    code, output = command(*export)
    assert (code, "was edited" in output, b"retuned" in Path(file).read_bytes()) == (2, True, True)


@needs_c
def test_a_schedule_of_one_point_and_a_predictor_of_zeros_compile():
    lag = frame(Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)}))
    matrices = {"a": [[[0]]], "b": [[[1]]], "c": [[[1]]], "gain": [[[0.5]]], "start": [[[1]]], "take_over": [[[1, 0]]]}
    predictor = {"holding": np.zeros((1, 2, 0)), "ahead": [[[0]]], "pending": [[[1, 0]]]}
    estimator = KalmanFilter(delays=[2], largest_moves=[0], **matrices, **predictor)
    pid = PID(**lag, loops=[Loop(state="y", input="u", kp=1, ki=1, schedule=[(2, 3, 1)])])
    for stem, controller in {"pid": pid, "lqg": LQG(**lag, gain=[[0.5]], estimator=estimator)}.items():
        compiled = InC(controller, stem)
        for law in (compiled, controller):
            law.reset(u=[0.3])
        for y in (0.1, 0.2, -0.1):
            assert compiled([y]) == pytest.approx(controller([y]))
