"""What is judged is what ships."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from awkward import boost, typed
from onnx import TensorProto, helper
from real_loops import InC, briefly
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize
from support import command, network, python
from test_export import Session, needs_c
from test_onnx_import import TASK, random, save

from gym_lyapunov import LQG, InputError, certify, load_controller, load_task
from gym_lyapunov.controllers import LQR, PID, ActionMap, Controller, Loop
from gym_lyapunov.envs.suite import tuned_file
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.pipeline import design
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from sb3_ext import APLRPPO, to_controller

LOOPS = (Loop(state="x", input="u", kp=2, kd=2, rate="v"),)


class DeadBand(PID):
    def _law(self, reading, memory):
        return super()._law(np.where(np.abs(reading) < 0.5, 0.0, reading), memory)


class Spring(Controller):
    kind: Literal["spring"] = "spring"

    def _check(self):
        pass

    def _law(self, reading, memory):
        return -np.tanh(reading[:1]) * 4 - 3 * reading[1:], memory


@needs_c
def test_a_subclass_is_exported_and_certified_by_its_own_law_and_never_stored_as_its_parent():
    own, stock = (kind(**TASK.frame, loops=LOOPS) for kind in (DeadBand, PID))
    assert own != stock
    assert [InC(own)([x, 0])[0] for x in (0.3, 1)] == [0, -2]
    assert (certify(TASK, own, 2, region=False).proved, certify(TASK, stock, 2, region=False).proved) == (False, True)
    with pytest.raises(InputError, match=r"DeadBand has a law or fields of its own.*kind"):
        own.save("own.json")
    with pytest.raises(InputError, match=r"baselines\.own: DeadBand"):
        design(TASK.changed(baselines={"own": own}), "run", only="own")


def test_a_subclass_with_its_parents_law_is_its_parent_and_one_that_hides_its_law_is_refused():
    class Plain(PID):
        def describe(self):
            return "PD"

    class Doubled(PID):
        def __call__(self, y):
            return 2 * super().__call__(y)

    Plain(**TASK.frame, loops=LOOPS).save("plain.json")
    assert load_controller("plain.json") == PID(**TASK.frame, loops=LOOPS)
    with pytest.raises(InputError, match="Doubled overrides __call__"):
        to_c(Doubled(**TASK.frame, loops=LOOPS), "doubled")


@pytest.mark.slow
def test_a_new_kind_is_compared_recommended_and_stored():
    spring = Spring(**TASK.frame)
    found = design(TASK.changed(baselines={"mine": spring}), "run", only="mine", proof_budget=0)
    assert (found.recommended, load_controller("run/controllers/mine.json")) == ("mine", spring)


@pytest.mark.slow
def test_a_subclass_keeps_its_law_and_its_fields_inside_another_controller():
    class Halved(LQG):
        def _law(self, reading, memory):
            u, memory = super()._law(reading, memory)
            return u / 2, memory

    class Noted(PID):
        note: str = ""

    class Hiding(PID):
        def __call__(self, y):
            return 2 * super().__call__(y)

    base = Halved(**dict(load_controller(tuned_file("buck"))))
    reading, memory = base.rest_reading, base.initial(base.rest_reading)
    assert base.corrected(reading, memory, np.zeros(1))[0] == pytest.approx(base.law(reading, memory)[0])
    with pytest.raises(InputError, match="Noted has a law or fields of its own"):
        Noted(**TASK.frame, loops=LOOPS, note="mine").save("noted.json")
    correction = ActionMap(mode="correct", parts=(Hiding(**TASK.frame, loops=LOOPS),))
    with pytest.raises(InputError, match="Hiding overrides __call__"):
        network(TASK.plant, ([[0, 0]], [0], "none"), action_map=correction).save("hiding.json")


def test_a_saved_baseline_ships_with_the_target_that_it_was_judged_on():
    old = typed("1 / (s + 1)^2")
    PID(**old.frame, loops=(Loop(state="y", input="u", kp=1, ki=0.6),)).save("pi.json")
    text = Path("typed.yaml").read_text().replace("target: {y: 0}", "target: {y: 2}")
    Path("new.yaml").write_text(f"{text}\nbaselines: {{saved: {{file: pi.json}}}}")
    assert command("design", "new.yaml", "--only", "saved", "--proof-budget", 0, "--out", "run")[0] == 0
    assert command("export", "pi.json", "--to", "c", "--spec", "new.yaml", "--out", "own")[0] == 0
    to_c(load_controller("pi.json"), "api", task=load_task("new.yaml"))
    for header in ("run/export/saved.h", "own.h", "api.h"):
        assert 'the target of "y", 2.0 after a reset' in Path(header).read_text()
    controller, y, v = load_controller("run/controllers/saved.json"), 0.0, 0.0
    for _ in range(400):
        u = controller([y])[0]
        for _ in range(10):
            y, v = y + 0.01 * v, v + 0.01 * (u - y - 2 * v)
    assert y == pytest.approx(2, abs=1e-3)
    code, output = command("certify", "new.yaml", "pi.json")
    assert (code, "holds y = 0, and the spec's target is 2" in output) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [False, True])
def test_a_controller_of_a_reduced_model_is_judged_on_the_full_one(tuned):
    reduced = typed("exp(-1.5 s) / (2.5 s + 1)")
    by_hand = PID(**reduced.frame, loops=(Loop(state="y", input="u", kp=0.6, ki=0.24),)).without_feedforward()
    (briefly(tune_lqr, reduced) if tuned else by_hand).save("reduced.json")
    full = typed("1 / (s + 1)^4")
    code, output = command("evaluate", "typed.yaml", "reduced.json")
    assert (code, "gain margin" in output) == (0, True)
    assert command("export", "reduced.json", "--to", "c", "--single", "--spec", "typed.yaml", "--out", "law")[0] == 0
    if not tuned:
        same = PID(**full.frame, loops=by_hand.loops).without_feedforward()
        assert certify(full, by_hand, 5).bounds == certify(full, same, 5).bounds is not None


class Sledge(gym.Env):
    observation_space = gym.spaces.Box(-10, 10, (2,))
    action_space = gym.spaces.Box(-50, 50, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(2, "f"), {}

    def step(self, action):
        return np.zeros(2, "f"), 0.0, False, False, {}


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


@pytest.mark.parametrize("algorithm", [PPO, APLRPPO])
def test_a_wrapper_on_the_users_own_env_is_refused_by_name(algorithm):
    model = algorithm("MlpPolicy", gym.wrappers.RescaleObservation(Sledge(), np.float32(-1), np.float32(1)))
    with pytest.raises(InputError, match="trained under RescaleObservation"):
        to_controller(model, TASK)
    assert to_controller(model, TASK, ignore_wrappers=True).kind == "network"
    if algorithm is APLRPPO:
        model.save("model")
        with pytest.raises(InputError, match="trained under RescaleObservation"):
            to_controller("model.zip", TASK)
    harmless = Bonus(gym.wrappers.RescaleAction(Sledge(), np.float32(-1), np.float32(1)))
    assert to_controller(algorithm("MlpPolicy", harmless), TASK).kind == "network"
    weaker = Sledge()
    weaker.action_space = gym.spaces.Box(-10, 10, (1,))
    with pytest.raises(InputError, match="trained under RescaleAction"):
        to_controller(algorithm("MlpPolicy", gym.wrappers.RescaleAction(weaker, np.float32(-1), np.float32(1))), TASK)


@pytest.mark.slow
def test_a_checkpoint_of_a_plain_zoo_run_never_gets_the_statistics_of_its_end():
    Path("ppo.yml").write_text(
        "CartPoleLyapunov-v0: {policy: MlpPolicy, n_timesteps: 256, n_steps: 64, normalize: true, callback: "
        "[stable_baselines3.common.callbacks.CheckpointCallback: "
        "{save_freq: 128, save_path: own, save_vecnormalize: true}]}"
    )
    flags = "--env CartPoleLyapunov-v0 --gym-packages gym_lyapunov --conf-file ppo.yml --save-freq 128 --eval-freq -1"
    python("-m", "rl_zoo3.train", "--algo", "ppo", *flags.split())
    run = Path("logs/ppo/CartPoleLyapunov-v0_1")
    with pytest.raises(InputError, match="only the VecNormalize statistics of the run's end"):
        to_controller(run / "rl_model_128_steps.zip")
    assert to_controller(run / "CartPoleLyapunov-v0.zip").normaliser is not None
    own = to_controller("own/rl_model_128_steps.zip", "CartPoleLyapunov-v0")
    saved = VecNormalize.load("own/rl_model_vecnormalize_128_steps.pkl", PPO("MlpPolicy", "CartPoleLyapunov-v0").env)
    assert own.normaliser.mean == pytest.approx(saved.obs_rms.mean)


class Deterministic(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, x):
        return self.policy(x, deterministic=True)


def exported(module, rows=1):
    torch.onnx.export(module.eval(), torch.zeros(rows, 2), "net.onnx", dynamo=False)
    return "net.onnx"


def mlp(activation, *tail):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 8), activation, torch.nn.Linear(8, 1), *tail)


def with_side_file(location="net.onnx.data"):
    onnx.save(
        onnx.load(exported(mlp(torch.nn.ReLU()))),
        "net.onnx",
        save_as_external_data=True,
        location=location,
        size_threshold=0,
    )
    return "net.onnx"


def with_scaler():
    model = onnx.load(save([("Identity", [], {}), ("MatMul", [random(2, 1)], {})]))
    scaler = helper.make_node("Scaler", ["v0"], ["v1"], domain="ai.onnx.ml", offset=[1.0, -2.0], scale=[0.5, 1.5])
    model.graph.node[0].CopyFrom(scaler)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, "net.onnx")
    return "net.onnx"


def with_truncated_weights():
    model = onnx.load(save([("MatMul", [[[2.9], [1.9]]], {})]))
    model.graph.node[0].input[1] = "whole"
    model.graph.node.insert(0, helper.make_node("Cast", ["integers"], ["whole"], to=TensorProto.FLOAT))
    model.graph.node.insert(0, helper.make_node("Cast", ["c0_0"], ["integers"], to=TensorProto.INT32))
    onnx.save(model, "net.onnx")
    return "net.onnx"


COMMON_EXPORTS = {
    "sb3": lambda: exported(Deterministic(PPO("MlpPolicy", Sledge(), seed=0).policy)),
    "clip": lambda: exported(mlp(torch.nn.ReLU(), torch.nn.Hardtanh(-0.2, 0.3))),
    "wide clip": lambda: exported(mlp(torch.nn.Hardtanh(-1e14, 1e14), torch.nn.Hardtanh(-11, 0.3))),
    "elu": lambda: exported(mlp(torch.nn.ELU(0.7))),
    "leaky": lambda: exported(mlp(torch.nn.LeakyReLU(0.2))),
    "batch": lambda: exported(mlp(torch.nn.Tanh()), rows=4),
    "side file": with_side_file,
    "scaler": with_scaler,
    "cast": with_truncated_weights,
}


@needs_c
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", COMMON_EXPORTS)
def test_a_common_export_is_read_as_onnxruntime_runs_it_and_ships_so(form):
    controller, session = TASK.read_controller(COMMON_EXPORTS[form]()), onnxruntime.InferenceSession("net.onnx")
    (port,), points = session.get_inputs(), np.float32(3 * random(30, 2))
    expected = [session.run(None, {port.name: np.tile(x, (port.shape[0], 1))})[0][0] for x in points]
    assert np.ptp(expected) > 1e-3
    again = Session(to_onnx(controller, "again")[0])
    again.reset()
    for law in (controller, InC(controller), again):
        np.testing.assert_allclose([law(x) for x in points], expected, atol=2e-5)


def test_a_side_file_is_read_only_from_the_models_own_folder():
    model = onnx.load(with_side_file(), load_external_data=False)
    Path("inner").mkdir()
    shutil.copy("net.onnx", "inner")
    with pytest.raises(InputError, match="which is missing"):
        TASK.read_controller("inner/net.onnx")
    Path("inner/net.onnx.data").symlink_to("../net.onnx.data")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../net.onnx.data"
    Path("inner/outward.onnx").write_bytes(model.SerializeToString())
    for file in ("inner/net.onnx", "inner/outward.onnx"):
        with pytest.raises(InputError, match="only a file in the model's own folder"):
            TASK.read_controller(file)


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ([("Conv", [random(1, 1, 2)], {"auto_pad": "SAME_LOWER"})], (1, 1, 2)),
        ([("Dropout", [0.5, np.array(1)], {}), ("MatMul", [random(2, 1)], {})], (1, 2)),
    ],
)
def test_an_import_that_differs_from_the_reference_evaluator_is_refused(steps, shape):
    with pytest.raises(InputError, match="reference evaluator"):
        TASK.read_controller(save(steps, shape))


def test_a_constant_that_would_fill_the_memory_is_refused_at_once():
    with pytest.raises(InputError, match="more values than the limit"):
        TASK.read_controller(save([("Expand", [np.array([10**10, 2])], {})]))


@pytest.mark.filterwarnings("ignore")
def test_a_squashed_actor_is_refused_with_its_scale():
    actor = SAC("MlpPolicy", Sledge(), policy_kwargs={"net_arch": [4]}, buffer_size=1).actor
    with pytest.raises(InputError, match=r"squashed.*multiplying by \[50.0\] and adding \[0.0\]"):
        TASK.read_controller(exported(Deterministic(actor)))
    for ending in ([torch.nn.Sigmoid()], [torch.nn.Tanh(), torch.nn.Hardtanh(-0.999, 0.999)]):
        with pytest.raises(InputError, match="squashed"):
            TASK.read_controller(exported(torch.nn.Sequential(torch.nn.Linear(2, 1), *ending)))


HEATER_LOOP = """
#include <math.h>
#include <stdio.h>
#include "law.h"
int main(void) { /* two hours at 1 kHz, in a room of -10 degrees */
    controller_state state; double x = 40, a = exp(-0.001 / 175); float y, u;
    controller_reset(&state);
    for (long k = 0; k < 7200000; ++k) {
        y = (float)x; controller_step(&state, &y, &u); x = a * x + (1 - a) * (-10 + 0.9 * u);
    }
    printf("%g", x - 40);
}
"""


def slow_controller(kind):
    from support import network

    frame = {**load_task("heater").frame, "dt": 0.001}
    pid = PID(**frame, loops=(Loop(state="temperature", input="power", kp=3, ki=0.017),))
    if kind == "estimator":
        a, one = np.exp(-0.001 / 175), [[[1.0]]]
        b = 0.9 * (1 - a)
        estimator = {
            "delays": [0],
            "largest_moves": [0],
            "a": [[[a, b], [0, 1]]],
            "b": [[[b], [0]]],
            "c": [[[1, 0]]],
            "gain": [[[3e-5], [6e-5]]],
            "start": [[[1], [0]]],
            "take_over": [[[1, 0], [0, -1]]],
            "holding": [[[0], [-1]]],
            "ahead": one,
            "pending": np.zeros((1, 1, 0)),
        }
        return LQG(**frame, gain=[[2.0]], estimator=estimator)
    correction = ActionMap(mode="correct", parts=(pid,))
    return (
        pid
        if kind == "pid"
        else network(load_task("heater").plant, ([[0.0]], [0.01], "none"), **frame, action_map=correction)
    )


@needs_c
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pid", "estimator", "correction"])
def test_a_slow_integrator_ends_on_its_target_in_single_precision(kind):
    to_c(slow_controller(kind), "law", single=True)
    Path("main.c").write_text(HEATER_LOOP)
    subprocess.run(["cc", "-O2", "main.c", "law.c", "-lm", "-o", "loop"], check=True)
    assert abs(float(subprocess.run(["./loop"], capture_output=True, check=True).stdout)) < 1e-4


def test_a_small_error_adds_up_in_a_single_precision_onnx_model():
    session = onnxruntime.InferenceSession(to_onnx(slow_controller("pid"), "law", single=True)[0])
    memory = np.zeros((1, session.get_inputs()[1].shape[1]), "f")
    feed = {"state": np.float32([[39.95]]), "take_over": np.float32([[60]])}
    for _ in range(3000):
        u, memory = session.run(None, {**feed, "memory": memory})
        feed.pop("take_over", None)
    assert u.item() == pytest.approx(60 + 0.017 * 3 * 0.05, abs=2e-5)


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


def test_a_safe_input_lies_within_the_limits_and_is_built_into_a_baseline():
    with pytest.raises(InputError, match=r"inputs\.duty: safe: 1 lies outside"):
        boost(safe=1)
    older = LQR(**boost().frame, gain=[[0.01, 0.01]])
    assert boost(safe=0).changed(baselines={"older": older}).baseline_controllers["older"]([np.nan, 24.0]) == [0]


@pytest.mark.parametrize(("to", "file"), [("c", "law.c"), ("c", "law.h"), ("onnx", "law.onnx")])
def test_an_edited_export_is_never_replaced(to, file):
    PID(**TASK.frame, loops=LOOPS).save("pd.json")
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
