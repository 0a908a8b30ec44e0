import json
import os
import signal
import threading
import time
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import resumable
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import ROOT, python, scalars, weights
from toys import Constant

from gym_lyapunov import InputError, NonFiniteError, load_certificate, load_controller, load_task
from sb3_ext import APLRPPO, MaxMinFuzzyAC, MaxMinPPO, load_model, make_vec_env, to_controller

BACKENDS = pytest.mark.parametrize("backend", ["torch", "compiled"])
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}


@pytest.mark.slow
def test_killed_and_resumed_in_a_new_process_equals_an_unbroken_run():
    python(resumable.__file__, "aplr", int(signal.SIGTERM), code=-signal.SIGTERM)
    for name in list(resumable.RUNS)[1:]:
        with pytest.raises(KeyboardInterrupt):
            resumable.fresh(name).learn(resumable.STEPS, resumable.Signal(signal.SIGINT))
    assert "not exact" not in python(resumable.__file__, "resume")
    for name in resumable.RUNS:
        unbroken, stopped, finished = (
            resumable.fresh(name).learn(resumable.STEPS),
            *(load_model(f"{name}_{end}.zip") for end in ("stopped", "finished")),
        )
        assert 333 <= stopped.num_timesteps < finished.num_timesteps == resumable.STEPS
        np.testing.assert_array_equal(weights(finished), weights(unbroken), err_msg=name)


@pytest.mark.parametrize("name", resumable.RUNS)
def test_a_checkpoint_from_the_middle_of_a_rollout_resumes_exactly(name):
    unbroken = resumable.fresh(name).learn(resumable.STEPS, CheckpointCallback(500, "."))
    np.testing.assert_array_equal(
        weights(resumable.resumed(name, f"rl_model_{500 * unbroken.n_envs}_steps")), weights(unbroken)
    )


@BACKENDS
@pytest.mark.slow
def test_two_halves_equal_the_whole_with_weights_and_normaliser(backend):
    def env():
        return VecNormalize(make_vec_env("OverheadCraneMO-v0", 8, **{**resumable.CRANE, "horizon": 0.7}))

    whole, half = (
        MaxMinPPO("MlpPolicy", env(), n_steps=64, seed=0, backend=backend).learn(steps) for steps in (4096, 2048)
    )
    half.save("half")
    np.random.seed(99), torch.manual_seed(99)
    both = MaxMinPPO.load("half", env()).learn(2048, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(both), weights(whole))
    assert both.objective_weights.tolist() == whole.objective_weights.tolist() != [0.5, 0.5]
    np.testing.assert_array_equal(both.get_env().obs_rms.var, whole.get_env().obs_rms.var)
    with pytest.raises(InputError, match="Wrap the env in VecNormalize"):
        MaxMinPPO.load("half", env().venv).learn(1)


def test_an_env_with_hidden_state_resumes_with_a_warning():
    env = Constant(1.0)
    env.engine = threading.Lock()
    APLRPPO("MlpPolicy", env, **SMALL).learn(16).save("model")
    with pytest.warns(UserWarning, match="not exact: Constant.engine"):
        assert APLRPPO.load("model", env).learn(16, reset_num_timesteps=False).num_timesteps == 32


@BACKENDS
def test_both_rates_survive_and_stock_ppo_reads_the_file(backend):
    model = APLRPPO("MlpPolicy", "Pendulum-v1", 1e-4, value_learning_rate=1e-3, backend=backend, **SMALL).learn(16)
    model.save("m_lr0.001")
    APLRPPO.load("m_lr0.001", gym.make("Pendulum-v1"), tensorboard_log="tb").learn(16)
    assert scalars("tb", "train/learning_rate") + scalars("tb", "train/value_learning_rate") == pytest.approx(
        [1e-4, 1e-3]
    )
    np.testing.assert_array_equal(weights(PPO.load("m_lr0.001.zip")), weights(model))
    with pytest.raises(InputError, match="Did you mean 'gamma'"):
        APLRPPO.load("m_lr0.001", gama=0.9)


@BACKENDS
@pytest.mark.parametrize(
    ("algorithm", "normal", "fault", "what"),
    [
        (APLRPPO, 1.0, (0, np.nan), "a reward"),
        (APLRPPO, 1.0, (np.inf, 1.0), "an observation"),
        (MaxMinPPO, [1, 2], (0, [1, np.nan]), "a reward"),
    ],
)
def test_one_bad_value_names_its_env_and_step_before_any_weight_changes(backend, algorithm, normal, fault, what):
    faults = iter([{}, {5: fault}])
    model = algorithm(
        "MlpPolicy", sb3_vec_env(lambda: Constant(normal, faults=next(faults)), 2), backend=backend, **SMALL
    )
    before = weights(model)
    with pytest.raises(NonFiniteError, match=f"env 1 gave {what} that is not finite at step 10"):
        model.learn(64)
    np.testing.assert_array_equal(weights(model), before)


def test_bad_values_inside_the_kernels_and_the_fuzzy_learner():
    model = APLRPPO("MlpPolicy", gym.make("CartPoleLyapunov-v0", fuzzy_weight=1e300), backend="compiled", **SMALL)
    before = weights(model)
    with pytest.raises(NonFiniteError, match=r"env 0 .* at step 1\."):
        model.learn(64)
    np.testing.assert_array_equal(weights(model), before)
    fuzzy = MaxMinFuzzyAC("FuzzyPolicy", Constant([1, 2], faults={7: (0, [np.nan, 0])}), inputs={0: (-1, 1)})
    with pytest.raises(NonFiniteError, match="at step 7"):
        fuzzy.learn(64)
    assert np.isfinite(weights(fuzzy)).all()


@BACKENDS
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflowing_gradient_never_reaches_the_weights(backend):
    model = APLRPPO("MlpPolicy", Constant(1e30), backend=backend, **SMALL)
    before = weights(model)
    with pytest.raises(NonFiniteError, match="gradient"):
        model.learn(16)
    np.testing.assert_array_equal(weights(model), before)


def test_a_failed_save_leaves_the_earlier_file_whole():
    model = APLRPPO("MlpPolicy", "Pendulum-v1", **SMALL)
    model.save("model")
    good, model.lock = Path("model.zip").read_bytes(), threading.Lock()
    with pytest.raises(TypeError):
        model.save("model")
    del model.lock
    torch.nn.init.constant_(model.policy.value_net.bias, np.nan)
    with pytest.raises(NonFiniteError, match="not saved"):
        model.save("model")
    assert Path("model.zip").read_bytes() == good
    assert os.listdir() == ["model.zip"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_twenty_kills_during_saves_leave_twenty_loadable_files():
    model, caught_writing = APLRPPO("MlpPolicy", "Pendulum-v1", **SMALL).learn(16), 0
    for attempt in range(20):
        model.save(path := Path(str(attempt), "model.zip"))
        if not (child := os.fork()):
            try:
                for _ in range(1000):
                    model.save(path)
            finally:
                os._exit(1)
        time.sleep(0.05 + 0.003 * attempt)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        caught_writing += len(os.listdir(path.parent)) > 1
        np.testing.assert_array_equal(weights(APLRPPO.load(path)), weights(model))
    assert caught_writing


def test_a_model_records_how_it_was_made_and_notices_other_physics():
    APLRPPO("MlpPolicy", gym.make("CartPoleLyapunov-v0", length=0.7), seed=3, **SMALL).learn(16).save("model")
    record = json.loads(zipfile.ZipFile("model.zip").read("data"))["provenance"]
    assert (record["env"]["id"], record["env"]["kwargs"], record["seed"]) == ("CartPoleLyapunov-v0", {"length": 0.7}, 3)
    assert record["versions"]["torch"] == torch.__version__
    with pytest.warns(UserWarning, match="trained on CartPoleLyapunov-v0 {'length': 0.7}"):
        APLRPPO.load("model", gym.make("CartPoleLyapunov-v0"))


STORED = ROOT / "tests/stored/format1"


@pytest.mark.parametrize(("file", "inputs"), json.loads((STORED / "inputs.json").read_text()).items())
def test_files_of_format_1_open_and_act_as_they_did(file, inputs):
    controller = (to_controller if file.endswith(".zip") else load_controller)(STORED / file)
    states = np.array([[0.3, -0.2, 0.1, 0.4], [0.2, 0.1, -0.1, 0.3]])[:, : len(controller.states)]
    assert [controller(state)[0] for state in states] == pytest.approx(inputs, rel=1e-9)


@pytest.mark.parametrize("name", ["aplr", "maxmin", "fuzzy"])
@pytest.mark.filterwarnings("error:.*not exact")
def test_models_of_format_1_resume_as_if_unbroken(name):
    """The files may come from another CPU, whose rounding differs. A resume with other random numbers is far off."""
    algorithm, make, settings = resumable.RUNS[name]
    small = {} if name == "fuzzy" else {"policy_kwargs": {"net_arch": [4]}}
    if name == "maxmin":  # the defaults with which the file was made
        small = {"policy_kwargs": {"net_arch": [4], "log_std_init": 0}, "weight_floor": 0.02}
    unbroken = algorithm("MlpPolicy", make(), seed=5, **settings, **small).learn(resumable.STEPS)

    def difference(model):
        return max(np.abs(weights(model) - weights(unbroken)).max(), np.abs(model._last_obs - unbroken._last_obs).max())

    assert difference(resumable.resumed(name, STORED / f"{name}.zip")) < 1e-4
    assert difference(algorithm.load(STORED / f"{name}.zip", make(), seed=6).resume()) > 1e-2


def test_a_spec_and_certificate_of_format_1_still_belong_together():
    task, controller = load_task(STORED / "spec.yaml"), load_controller(STORED / "tank.json")
    certificate = load_certificate(STORED / "certificate.json", task.plant, controller)
    assert certificate.proved
    assert certificate.contains([[0.6, 0.5], [1.99, 1.5]]).tolist() == [True, False]


def test_a_fresh_normaliser_gets_the_saved_limits_and_a_new_seed_counts():
    APLRPPO("MlpPolicy", VecNormalize(make_vec_env("CartPoleLyapunov-v0"), clip_obs=2), **SMALL).learn(16).save("model")
    envs = [VecNormalize(make_vec_env("CartPoleLyapunov-v0")) for _ in range(2)]
    runs = [
        weights(APLRPPO.load("model", env, seed=seed).learn(16, reset_num_timesteps=False))
        for seed, env in enumerate(envs)
    ]
    assert envs[0].clip_obs == 2
    assert not np.array_equal(*runs)
