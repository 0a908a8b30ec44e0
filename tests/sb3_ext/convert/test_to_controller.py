"""A trained policy becomes a controller with the same law, or is refused."""

from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from support.commands import command, python
from support.controllers import STATES, outputs
from support.envs import Sledge
from support.exported import Session
from support.reference_runs import plain_run
from support.simple_plants import SLEDGE_TASK
from support.training import CARTPOLE_ID

from gym_lyapunov import InputError, load_task, make_env
from gym_lyapunov.controllers import LQR
from gym_lyapunov.envs.cartpole import CartPoleLyapunovEnv
from gym_lyapunov.export import to_onnx
from gym_lyapunov.plants.cartpole import cartpole
from sb3_ext import APLRPPO, to_controller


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
    (observation, first) = env.reset()
    ended = False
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


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.slow
def test_a_normaliser_is_never_lost(algorithm):
    env = VecNormalize(DummyVecEnv([lambda: gym.make(CARTPOLE_ID)]))
    model = algorithm("MlpPolicy", env, seed=0, **({"n_steps": 64} if algorithm is PPO else {})).learn(64)
    model.save("model")
    env.save("statistics.pkl")
    for new_env in (gym.make(CARTPOLE_ID), VecNormalize(DummyVecEnv([lambda: gym.make(CARTPOLE_ID)]))):
        with pytest.raises(InputError, match="VecNormalize"):
            to_controller(algorithm.load("model", new_env))
    export = ("export", "model.zip", "--env", CARTPOLE_ID, "--to", "c", "--out", "policy")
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
    env = Degrees() if name == "Degrees" else wrapper(gym.make(CARTPOLE_ID))
    APLRPPO("MlpPolicy", env).save("model")
    for model in (PPO("MlpPolicy", env), "model.zip"):
        with pytest.raises(InputError, match=f"trained under {name},"):
            to_controller(model)


def test_a_policy_that_its_layers_do_not_reproduce_is_refused():
    class Halved(ActorCriticPolicy):
        def _predict(self, observation, deterministic=False):
            return super()._predict(observation / 2, deterministic)

    halved = PPO(Halved, CARTPOLE_ID, seed=0)
    torch.nn.init.normal_(halved.policy.action_net.weight, std=0.3)
    with pytest.raises(InputError, match=r"Halved .* its predict differs"):
        to_controller(halved)
    recurrent = RecurrentPPO("MlpLstmPolicy", CARTPOLE_ID, policy_kwargs={"lstm_hidden_size": 2})
    recurrent.save("model")
    for model in (recurrent, "model.zip"):
        with pytest.raises(InputError, match="LSTM"):
            to_controller(model, CARTPOLE_ID)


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


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


@pytest.mark.parametrize("algorithm", [PPO, APLRPPO])
def test_a_wrapper_on_the_users_own_env_is_refused_by_name(algorithm):
    model = algorithm("MlpPolicy", gym.wrappers.RescaleObservation(Sledge(), np.float32(-1), np.float32(1)))
    with pytest.raises(InputError, match="trained under RescaleObservation"):
        to_controller(model, SLEDGE_TASK)
    assert to_controller(model, SLEDGE_TASK, ignore_wrappers=True).kind == "network"
    if algorithm is APLRPPO:
        model.save("model")
        with pytest.raises(InputError, match="trained under RescaleObservation"):
            to_controller("model.zip", SLEDGE_TASK)
    harmless = Bonus(gym.wrappers.RescaleAction(Sledge(), np.float32(-1), np.float32(1)))
    assert to_controller(algorithm("MlpPolicy", harmless), SLEDGE_TASK).kind == "network"
    weaker = Sledge()
    weaker.action_space = gym.spaces.Box(-10, 10, (1,))
    with pytest.raises(InputError, match="trained under RescaleAction"):
        to_controller(
            algorithm("MlpPolicy", gym.wrappers.RescaleAction(weaker, np.float32(-1), np.float32(1))), SLEDGE_TASK
        )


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
