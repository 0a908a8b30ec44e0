"""MaxMinPPO on problems whose optima are known, and on the crane."""

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from support.commands import python
from support.toy_envs import Constant, Split, TwoStates
from support.training import BACKENDS, events, weights

from gym_lyapunov import InputError
from sb3_ext import MaxMinEvalCallback, MaxMinPPO, evaluate_objectives, make_vec_env

SMALL = {"n_steps": 40, "batch_size": 40}


def chance_of_b(model):
    return model.policy.get_distribution(torch.tensor([1])).distribution.probs[0, 1].item()


@pytest.mark.slow
def test_the_return_rule_finds_the_optimum_that_the_papers_rule_misses():
    values = {
        rule: chance_of_b(MaxMinPPO("MlpPolicy", TwoStates(), rule=rule, seed=0).learn(20_000))
        for rule in ("return", "state")
    }
    assert values["return"] > 0.95
    assert values["state"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("settings", "share"),
    [({}, 0.2), ({"satisfaction": [{"bad": 0, "good": 4}, {"bad": 0, "good": 1}]}, 0.5), ({"weight_rate": 0}, 1)],
)
@pytest.mark.slow
def test_continuous_actions_reach_the_known_balance(settings, share):
    env = sb3_vec_env(lambda: Split([4, 1]), 2)
    model = MaxMinPPO(
        "MlpPolicy", env, 1e-3, n_steps=64, batch_size=128, seed=0, policy_kwargs={"log_std_init": -2}, **settings
    ).learn(12_000)
    assert (model.predict(np.zeros(1), deterministic=True)[0][0] + 1) / 2 == pytest.approx(share, abs=0.07)


@BACKENDS
@pytest.mark.parametrize("n_envs", [1, 2, 3])
def test_returns_do_not_broadcast(backend, n_envs):
    model = MaxMinPPO("MlpPolicy", sb3_vec_env(lambda: Constant([1, -2]), n_envs), backend=backend, **SMALL).learn(40)
    assert model.mean_returns.tolist() == [10, -20]
    assert model.ep_info_buffer[0]["r"] == -20
    assert evaluate_objectives(model, model.get_env(), 4).returns.tolist() == [[10, -20]] * 4


@BACKENDS
@pytest.mark.parametrize(("length", "terminates", "values"), [(5, False, [10, 20]), (1, True, [1, 2])])
@pytest.mark.slow
def test_each_critic_bootstraps_only_at_a_time_limit(backend, length, terminates, values):
    settings = {
        "gamma": 0.9,
        "value_learning_rate": 0.1,
        "n_steps": 10,
        "batch_size": 10,
        "policy_kwargs": {"net_arch": []},
    }
    model = MaxMinPPO("MlpPolicy", Constant([1, 2], length, terminates), backend=backend, seed=0, **settings).learn(
        1200
    )
    assert model.policy.predict_values(torch.zeros(1, 1))[0].tolist() == pytest.approx(values, rel=0.02)


@BACKENDS
@pytest.mark.parametrize("rule", ["return", "state"])
def test_an_objective_that_is_always_zero_keeps_everything_finite(backend, rule):
    model = MaxMinPPO("MlpPolicy", Constant([0, 1, 0]), rule=rule, backend=backend, **SMALL).learn(400)
    assert np.isfinite(weights(model)).all()
    assert model.objective_weights.sum() == pytest.approx(1)


def test_envs_without_a_steady_vector_reward_are_refused():
    with pytest.raises(InputError, match=r"only a scalar reward.*SatisfactionReward"):
        MaxMinPPO("MlpPolicy", "Pendulum-v1")
    with pytest.raises(InputError, match="changed its length from 2 to 3"):
        MaxMinPPO("MlpPolicy", Constant([1, 2], faults={7: (0, [1, 2, 3])}), **SMALL).learn(40)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "objectives"),
    [
        (lambda: mo.make("fruit-tree-v0"), 6),
        (lambda: mo.make("fishwood-v0"), 2),
        (lambda: mo.wrappers.LinearReward(mo.make("mo-mountaincarcontinuous-v0"), np.ones(2)), 2),
    ],
)
def test_mo_gymnasium_envs_work_as_they_come(make, objectives):
    model = MaxMinPPO("MlpPolicy", make(), **SMALL).learn(80)
    assert model.rollout_buffer.returns.shape == (40, 1, objectives)
    assert model.backend_in_use == "compiled"
    model.save("model")
    assert MaxMinPPO.load("model").predict(make().reset()[0])[0] in model.action_space


@pytest.mark.slow
def test_evaluation_tells_a_coin_flip_from_a_compromise():
    class CoinFlip(Constant):
        def step(self, action):
            self.reward = self.reward[::-1]
            return super().step(action)

    model = MaxMinPPO("MlpPolicy", Constant([1, 0]), tensorboard_log="tb", **SMALL)
    callback = MaxMinEvalCallback(CoinFlip([1, 0], length=1), 40, 10, "best", "best")
    model.learn(80, callback)
    log = events("tb")
    assert [log.Scalars(f"eval/{tag}")[0].value for tag in ("min_of_means", "mean_of_mins")] == [0.5, 0]
    assert {f"objective_{what}/{i}" for what in ("return", "value_loss", "weight") for i in "01"} <= set(
        log.Tags()["scalars"]
    )
    assert np.load("best/evaluations.npz")["results"].mean() == 0.5
    assert "(1,)" in python(
        "-c", "from sb3_ext import MaxMinPPO; print(MaxMinPPO.load('best/best_model').predict([0])[0].shape)"
    )


@pytest.mark.parametrize(("rate", "score"), [(1e-3, 1), (0, 0)])
@pytest.mark.slow
def test_force_control_meets_the_papers_spec(rate, score):
    settings = {"n_steps": 128, "gamma": 0.97, "weight_floor": 0.5, "policy_kwargs": {"log_std_init": -1}}
    model = MaxMinPPO("MlpPolicy", make_vec_env("OverheadCraneMO-v0", 16, hold=10), rate, seed=0, **settings).learn(
        250_000
    )
    assert evaluate_objectives(model, gym.make("OverheadCraneMO-v0", hold=10), 1).means == pytest.approx(
        [score] * 2, abs=1e-9
    )


def test_stock_ppo_trains_on_the_float_crane():
    model = PPO("MlpPolicy", gym.make("OverheadCrane-v0", hold=50), n_steps=128, seed=0)
    before = weights(model)
    assert np.abs(weights(model.learn(128)) - before).max() > 1e-4
    assert [episode["l"] for episode in model.ep_info_buffer] == [40] * 3


def test_each_action_first_spreads_over_a_fraction_of_its_own_range():
    wide = gym.spaces.Box(np.float32([0, -100]), np.float32([0.01, 100]))
    env = gym.wrappers.TransformAction(gym.make("OverheadCraneMO-v0"), lambda action: action[:1], wide)
    spreads = MaxMinPPO("MlpPolicy", env).policy.log_std.exp().detach().numpy()
    np.testing.assert_allclose(spreads, [0.37 * 0.005, 37], rtol=1e-5)


@pytest.mark.slow
def test_the_plain_call_of_max_min_ppo_solves_the_crane():
    model = MaxMinPPO("MlpPolicy", gym.make("OverheadCraneMO-v0"), seed=0, device="cpu").learn(1_000_000)
    assert evaluate_objectives(model, gym.make("OverheadCraneMO-v0"), episodes=1).means.min() >= 0.8
