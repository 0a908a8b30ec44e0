import ctypes
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from real_loops import InC
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from support import command, plain_run
from test_controllers import KINDS, each_kind

from gym_lyapunov import InputError, make_env
from gym_lyapunov.controllers import LQR, Controller, frame
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.plants.crane import crane
from gym_lyapunov.symbolic import array
from sb3_ext import APLRPPO, to_controller

needs_c = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")
STATES = (np.random.default_rng(0).normal(size=(1000, 4)) * np.geomspace(1e-3, 20, 1000)[:, None]).astype(np.float32)
np.random.default_rng(1).shuffle(STATES)


class Compiled:
    def __init__(self, stem, dtype=np.float64):
        flags = [
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-Wdouble-promotion",
            "-pedantic",
            "-Werror",
            "-O2",
            "-shared",
            "-fPIC",
        ]
        subprocess.run(["cc", *flags, f"{stem}.c", "-o", f"{stem}.so", "-lm"], check=True)
        self.library, self.memory, self.dtype = (
            ctypes.CDLL(str(Path(f"{stem}.so").resolve())),
            (ctypes.c_double * 64)(),
            dtype,
        )

    def reset(self):
        self.library.controller_reset(self.memory)

    def __call__(self, x):
        x, u = np.array(x, dtype=self.dtype), np.zeros(1, dtype=self.dtype)
        self.status = self.library.controller_step(self.memory, x.ctypes, u.ctypes)
        return u.astype(float)


class Session:
    def __init__(self, file):
        self.session = onnxruntime.InferenceSession(file)

    def reset(self):
        self.memory = {port.name: np.zeros((1, port.shape[1])) for port in self.session.get_inputs()[1:]}

    def __call__(self, x):
        u, *memory = self.session.run(None, {"state": np.array([x], dtype=np.float32), **self.memory})
        self.memory = {"memory": memory[0]} if memory else {"last_input": u}
        return u[0]


def outputs(controller, states):
    controller.reset()
    return np.array([controller(state) for state in states])


def assert_same_and_safe(exported, controller, tolerance):
    expected = outputs(controller, STATES)
    assert np.abs(expected).max() > 1.99
    assert np.abs(expected).min() < 1
    np.testing.assert_allclose(outputs(exported, STATES), expected, atol=tolerance * 4, rtol=0)
    broken = np.insert(STATES[:6], [0, 3], [[0, np.nan, 0, 0], [np.inf, 0, 0, 0]], axis=0)
    rest_then_last = np.insert(expected[:6], [0, 3], [[0], expected[2]], axis=0)
    np.testing.assert_allclose(outputs(exported, broken), rest_then_last, atol=tolerance * 4)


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


@each_kind
@pytest.mark.slow
def test_onnx_matches_python(kind):
    assert_same_and_safe(Session(*to_onnx(KINDS[kind], "model")), KINDS[kind], 1e-6)


def test_onnx_takes_batches_in_single_precision():
    session = onnxruntime.InferenceSession(*to_onnx(KINDS["network"], "model.onnx", single=True))
    np.testing.assert_allclose(session.run(None, {"state": STATES})[0], outputs(KINDS["network"], STATES), atol=4e-5)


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


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (PPO, {"n_steps": 64}),
        (PPO, {"n_steps": 64, "use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (SAC, {"learning_starts": 60}),
        (SAC, {"learning_starts": 60, "use_sde": True}),
        (TD3, {"learning_starts": 60}),
        (APLRPPO, {"n_steps": 64}),
    ],
)
@pytest.mark.slow
def test_a_policy_under_vec_normalize_becomes_a_controller_that_needs_no_side_file(algorithm, settings):
    env = VecNormalize(make_vec_env("CartPoleLyapunov-v0"))
    model = algorithm("MlpPolicy", env, seed=0, **settings).learn(64)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter *= 2
    states = env.obs_rms.mean + np.r_[STATES[:100, :2], [[50, 0]]] * np.sqrt(env.obs_rms.var)
    expected = 850 * model.predict(env.normalize_obs(states), deterministic=True)[0]
    model.save("model"), env.save("statistics.pkl")
    if algorithm is not APLRPPO:
        with pytest.raises(InputError, match="trained under VecNormalize"):
            to_controller("model.zip", cartpole())
    from_file = (
        to_controller("model.zip") if algorithm is APLRPPO else to_controller("model.zip", cartpole(), "statistics.pkl")
    )
    for controller in (to_controller(model), from_file):
        np.testing.assert_allclose(outputs(controller, states), expected, atol=1700e-5)
    np.testing.assert_allclose(outputs(Session(*to_onnx(from_file, "policy")), states), expected, atol=1700e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("OverheadCrane-v0", hold=4, t_min=0.1, t_max=2, horizon=1),
        lambda: gym.make("OverheadCraneSupervisor-v0", horizon=1),
        lambda: make_env("pendulum", base=LQR.design(make_env("pendulum").unwrapped.model.plant, [1, 1], 1), episode=1),
    ],
)
def test_a_converted_policy_reproduces_its_episode(make):
    env = make()
    model = PPO("MlpPolicy", env, seed=0)
    torch.nn.init.normal_(model.policy.action_net.weight, std=0.3)
    (observation, first), ended = env.reset(), False
    while not ended:
        observation, _, ended, _, info = env.step(model.predict(observation, deterministic=True)[0])
    plant = env.unwrapped.model.plant
    np.testing.assert_allclose(
        plain_run(plant, to_controller(model), first["state"], round(1 / plant.dt))[0][-1], info["state"], atol=1e-4
    )


def test_what_cannot_be_built_in_is_refused():
    with pytest.raises(InputError, match="VecFrameStack"):
        to_controller(PPO("MlpPolicy", VecFrameStack(make_vec_env("CartPoleLyapunov-v0"), 2)))
    with pytest.raises(InputError, match="which plant"):
        to_controller(PPO("MlpPolicy", "Pendulum-v1"))
    with pytest.raises(InputError, match="tanh or ReLU"):
        to_controller(PPO("MlpPolicy", "CartPoleLyapunov-v0", policy_kwargs={"activation_fn": torch.nn.ELU}))


@pytest.mark.parametrize("make", [lambda: gym.make("CartPoleLyapunov-v0"), lambda: make_env("cartpole")])
def test_a_stock_file_and_a_spec_tell_raw_states_from_scaled_ones(make):
    model = PPO("MlpPolicy", env := make(), seed=0)
    model.save("model")
    expected = 850 * model.predict(env.reset(options={"state": [0.5, -2]})[0], deterministic=True)[0]
    assert to_controller("model.zip", "cartpole")([0.5, -2]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_stock_crane_file_needs_its_env_named():
    PPO("MlpPolicy", "OverheadCraneSupervisor-v0").save("model")
    code, output = command("evaluate", "crane", "model.zip")
    assert code == 2
    assert "--env" in output
    code, output = command("evaluate", "crane", "model.zip", "--env", "OverheadCraneSupervisor-v0")
    assert code == 0
    assert "1.000 (6.1" in output


def test_only_the_models_own_normaliser_and_wrappers_count():
    model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=64).learn(64)
    model.save("model"), Path("other").mkdir()
    VecNormalize(make_vec_env("CartPoleLyapunov-v0")).save("other/vecnormalize.pkl")
    assert to_controller("model.zip") == to_controller(model)
    assert to_controller(model).normaliser is None
    scaled = partial(gym.wrappers.TransformObservation, func=np.tanh, observation_space=None)
    env = make_vec_env(
        "CartPoleLyapunov-v0", wrapper_class=scaled, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    )
    with closing(env), pytest.raises(InputError, match="TransformObservation"):
        to_controller(PPO("MlpPolicy", env))


def test_a_new_kind_of_controller_with_functions_of_two_values_exports():
    class Curved(Controller):
        kind: str = "curved"

        def _check(self):
            pass

        def _law(self, reading, memory):
            a, b = reading
            return array([np.copysign(np.abs(a) ** 0.7, b) + np.hypot(a, b) + np.arctan2(a, b)]), memory

    law = InC(Curved(**frame(cartpole())))
    law.reset()
    assert law([0.3, -0.4]) == pytest.approx([-(0.3**0.7) + 0.5 + np.arctan2(0.3, -0.4)])
