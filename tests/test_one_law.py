"""What is scored, proved and exported is what runs."""

import json
import shutil
from pathlib import Path
from typing import Literal

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from support import ROOT, command, double_integrator, settle_task, write_spec
from test_controllers import KINDS
from test_export import STATES, Compiled, needs_c, outputs

from gym_lyapunov import InputError, Plant, certify, load_certificate, load_controller, load_task, make_env, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, Controller, frame
from gym_lyapunov.envs.cartpole import CartPoleLyapunovEnv
from gym_lyapunov.export import to_c
from gym_lyapunov.export.precision import RoundedLaw
from sb3_ext import APLRPPO, to_controller

POLE = "CartPoleLyapunov-v0"
STORED = ROOT / "tests/stored"


def resaved(file, **changes):
    Path("resaved.json").write_text(json.dumps({**json.loads(Path(file).read_text()), **changes}, sort_keys=True))
    return "resaved.json"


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


def test_a_band_on_an_input_is_part_of_the_proof():
    plant = Plant(lambda x, u: u - 100 * x, dt=0.005, states={"x": (-5, 5)}, inputs={"u": (-5, 5)})
    objectives = {name: {"settle": name, "band": 0.02, "good": 1, "bad": 2} for name in "xu"}
    task = settle_task(plant, "x", start={"x": (-1, 1)}, objectives=objectives, horizon=2)
    controllers = [LQR(**{**frame(plant), "rest_input": [bias]}, gain=[[1.0]]) for bias in (0.01, 1.0)]
    assert [certify(task, item, 5, region=False).outcome for item in controllers] == ["proved", "refuted"]


def test_a_controller_is_never_judged_under_limits_that_its_export_lacks():
    wide = LQR.design(double_integrator(limit=6), [10, 1], 1)
    task = settle_task(double_integrator(), "x", start={"x": 1}, baselines={"wide": wide})
    for judge in (score, certify):
        with pytest.raises(InputError, match=r"input limits \[\[-6.0, 6.0\]\] exceed the plant's"):
            judge(task, wide)
    assert (wide([1, 0])[0], task.baseline_controllers["wide"]([1, 0])[0]) == (pytest.approx(-3, abs=0.2), -1)
    assert certify(task, task.baseline_controllers["wide"], region=False).proved


def test_a_certificate_is_tied_to_its_starts_bands_and_target():
    task, controller = (
        settle_task(double_integrator(), "x", start={"x": (-1, 1)}),
        LQR.design(double_integrator(), [1, 1], 1),
    )
    certify(task, controller, region=False).save("proof.json")
    for same in (task, task.plant, double_integrator(), task.changed(start={"x": 0.5})):
        assert load_certificate("proof.json", same, controller).proved
    others = {
        "other starts": task.changed(start={"x": (-3, 3)}),
        "another target": task.changed(target={"x": 0.5}),
        "other settle bands": task.changed(objectives={"idle": {"settle": "u", "band": 0.1, "good": 1, "bad": 2}}),
    }
    for message, other in others.items():
        assert not load_certificate("proof.json").matches(other, controller)
        with pytest.raises(InputError, match=message):
            load_certificate("proof.json", other.plant, controller)


def test_an_edited_certificate_is_refused_as_damaged():
    task = load_task("pendulum")
    certify(task, LQR.design(task.plant, [1, 1], 1), 2, region=False).save("refuted.json")
    old, new = STORED / "format1/certificate.json", STORED / "format2/certificate.json"
    wider = [[[0.1, 0.4], [1.9, 0.5]]]
    edits = [
        ("refuted.json", {"outcome": "proved"}),
        ("refuted.json", {"outcome": "undecided", "summary": "Undecided", "counterexample": None}),
        (new, {"boxes": wider, "start_set": wider}),
        (new, {"distance": [0, 0], "checksum": None, "format": 1}),
        (old, {"boxes": wider}),
        (old, {"outcome": "refuted"}),
    ]
    for file, changes in edits:
        assert load_certificate(resaved(file))
        with pytest.raises(InputError, match="damaged"):
            load_certificate(resaved(file, **changes))


def test_a_certificate_of_format_1_does_not_vouch_for_an_inaccurate_step():
    fast = Plant(lambda x, u: 30 * (u - x), dt=0.1, states={"level": (0, 2), "valve": (0, 2)}, inputs={"u": (-1, 1)})
    old = load_certificate(resaved(STORED / "format1/certificate.json", plant_digest=fast.digest))
    assert "one RK4 step a sample, which is not accurate" in old.difference(fast, None)


def test_a_certificate_of_format_2_belongs_to_its_spec():
    task, controller = load_task(STORED / "format1/spec.yaml"), load_controller(STORED / "format1/tank.json")
    certificate = load_certificate(STORED / "format2/certificate.json", task, controller)
    assert (certificate.proved, certificate.bands) == (True, {"level": 0.02})
    assert certificate.contains([[0.6, task.operating_point.x[1]], [1.99, 1.5]]).tolist() == [True, False]


def test_a_first_memory_that_is_not_affine_gives_no_false_region():
    class Kick(Controller):
        kind: Literal["kick"] = "kick"

        def _check(self):
            pass

        def _initial(self, x):
            return 2000 * x**2

        def _law(self, x, memory):
            return memory - x, 0.9 * memory

    plant = Plant(lambda x, u: u, dt=0.1, states={"x": (-2, 2)}, inputs={"u": (-50, 50)})
    task, controller, starts = settle_task(plant, "x", start={"x": (-1, 1)}), Kick(**frame(plant)), np.c_[-1:1:201j]
    proved = certify(task, controller, 5, region=False).contains(starts)
    kept = simulate(task, controller, starts).within_limits
    assert not kept.all()
    assert kept[proved].all()


@pytest.mark.parametrize(
    ("dynamics", "start"), [(lambda x, u: [x[1], u[0]], {"v": 20}), (lambda x, u: [u[0], -x[1]], {"p": 1500})]
)
def test_a_slow_loop_that_converges_is_not_refuted(dynamics, start):
    plant = Plant(dynamics, dt=0.05, states={"p": (-1e4, 1e4), "v": (-100, 100)}, inputs={"u": (-1, 1)})
    task, controller = settle_task(plant, "p", start=start), LQR.design(plant, [1, 1], 1)
    assert np.abs(simulate(plant, controller, task.case_set.boxes[0, 0], 2000).x[-1]).max() < 1e-9
    assert certify(task, controller, 3, region=False).outcome != "refuted"


@pytest.mark.parametrize(("target", "code"), [(1e6 + 0.0625, 2), (10.0625, 0)])
def test_float32_is_refused_where_it_loses_the_spec(target, code):
    spec = f"""
        plant:
          dynamics: plant.py:dynamics
          dt: 0.05
          states: {{pos: [0, 2e6], vel: [-5, 5]}}
          inputs: {{force: [-1, 1]}}
        target: {{pos: {target}}}
        start: {{pos: [{target - 1}, {target + 1}]}}
        horizon: 10
        objectives: {{fast: {{settle: pos, band: 0.02, good: 4, bad: 8}}}}
    """
    task = load_task(file := write_spec("own", "def dynamics(x, u): return [x[1], u[0]]", spec))
    LQR.design(task.plant, [10, 1], 1, task.operating_point).save("lqr.json")
    assert command("export", "lqr.json", "--to", "c", "--out", "double")[0] == 0
    for flags in (["c", "--single"], ["c", "--single", "--spec", file], ["onnx", "--spec", file]):
        status, output = command("export", "lqr.json", "--out", "single", "--to", *flags)
        assert (status, "resolves pos only to 0.062" in output) == (code, code == 2)
    assert bool(list(Path().glob("single*"))) == (code == 0)


@needs_c
def test_the_replay_in_float32_errs_as_the_c_code_does():
    far = LQR(**{**dict(KINDS["lqr"]), "rest_state": [1000.03, 0, 0, 0]})
    to_c(far, "single", single=True)
    states = far.rest_state + np.random.default_rng(0).normal(size=(200, 4)) / 9
    in_c, replayed = (
        outputs(Compiled("single", np.float32), states),
        RoundedLaw(far, True).law(states, states[:, :0])[0],
    )
    assert np.abs(in_c - replayed).max() < 3e-7
    assert np.abs(in_c - outputs(far, states)).max() > 3e-5


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.slow
def test_a_normaliser_is_never_lost(algorithm):
    env = VecNormalize(DummyVecEnv([lambda: gym.make(POLE)]))
    model = algorithm("MlpPolicy", env, seed=0, **({"n_steps": 64} if algorithm is PPO else {})).learn(64)
    model.save("model")
    env.save("statistics.pkl")
    for new_env in (gym.make(POLE), VecNormalize(DummyVecEnv([lambda: gym.make(POLE)]))):
        with pytest.raises(InputError, match="VecNormalize"):
            to_controller(algorithm.load("model", new_env))
    export = ("export", "model.zip", "--env", POLE, "--to", "c", "--out", "policy")
    code, output = command(*export)
    assert (code, "--normaliser" in output) == (2, True)
    assert command(*export, "--normaliser", "statistics.pkl")[0] == 0
    assert to_controller(model).digest in Path("policy.h").read_text()
    assert command("evaluate", "cartpole", "model.zip", "--normaliser", "none")[0] == 0


class Degrees(CartPoleLyapunovEnv):
    def step(self, action):
        observation, *rest = super().step(action)
        return np.degrees(observation), *rest


@pytest.mark.parametrize("name", ["DegreesEnv", "Monitor", "Degrees"])
def test_a_wrapper_or_a_subclass_is_refused_whatever_its_name(name):
    wrapper = type(name, (gym.ObservationWrapper,), {"observation": lambda self, seen: np.degrees(seen)})
    env = Degrees() if name == "Degrees" else wrapper(gym.make(POLE))
    APLRPPO("MlpPolicy", env).save("model")
    for model in (PPO("MlpPolicy", env), "model.zip"):
        with pytest.raises(InputError, match=f"trained under {name},"):
            to_controller(model)


def test_a_policy_that_its_layers_do_not_reproduce_is_refused():
    class Halved(ActorCriticPolicy):
        def _predict(self, observation, deterministic=False):
            return super()._predict(observation / 2, deterministic)

    halved = PPO(Halved, POLE, seed=0)
    torch.nn.init.normal_(halved.policy.action_net.weight, std=0.3)
    with pytest.raises(InputError, match=r"Halved .* its predict differs"):
        to_controller(halved)
    recurrent = RecurrentPPO("MlpLstmPolicy", POLE, policy_kwargs={"lstm_hidden_size": 2})
    recurrent.save("model")
    for model in (recurrent, "model.zip"):
        with pytest.raises(InputError, match="LSTM"):
            to_controller(model, POLE)


@pytest.mark.parametrize("wired", ["base", "hold"])
@pytest.mark.slow
def test_a_stock_file_keeps_the_wiring_of_its_env(wired):
    task = load_task("cartpole-fast")
    env = make_env(task, **{wired: LQR.design(task.plant, [100, 1], 1e-3) if wired == "base" else 3})
    model = PPO("MlpPolicy", env, seed=0)
    model.save("model")
    assert to_controller("model.zip", task) == to_controller(model) != to_controller(model, make_env(task))
    with pytest.raises(InputError, match="another `base`, `hold`"):
        to_controller(PPO.load("model", make_env(task)))

    del model.observation_space.gym_lyapunov_wiring  # as in a file from the first release
    model.save("old")
    code, output = command("evaluate", "cartpole-fast", "old.zip")
    assert (code, "--env LyapunovTask-v0" in output) == (2, True)
    assert command("evaluate", "cartpole-fast", "old.zip", "--env", "LyapunovTask-v0")[0] == 0


@pytest.mark.parametrize("make", [gym.make, lambda env_id: gym.make_vec(env_id, 3)], ids=["single", "vector"])
def test_np_random_works_as_on_gymnasiums_own_envs(make):
    env, starts = make(POLE), []
    first = env.reset()[0]
    np.testing.assert_array_equal(env.reset(seed=env.unwrapped.np_random_seed)[0], first)
    for seed in (0, 0, 1):
        env.unwrapped.np_random = np.random.default_rng(seed)
        starts.append([env.reset()[0].tolist() for _ in range(2)])
    assert starts[0] == starts[1] != starts[2]
    assert starts[0][0] != starts[0][1]


def test_a_damaged_zip_is_named():
    shutil.copy(STORED / "format1/aplr.zip", "model.zip")
    whole = Path("model.zip").read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-9000] + bytes(100) + whole[-8900:]):
        Path("model.zip").write_bytes(content)
        code, output = command("evaluate", "cartpole", "model.zip")
        assert (code, "model.zip is not a readable SB3 model" in output) == (2, True)
        with pytest.raises(InputError, match="not a readable SB3 model"):
            APLRPPO.load("model")
