"""MaxMinFuzzyAC on the crane's supervisor."""

import gymnasium as gym
import numpy as np
import pytest
from support.toy_envs import Split
from support.training import weights

from gym_lyapunov import load_task, simulate
from sb3_ext import MaxMinFuzzyAC, to_controller

SUPERVISOR = gym.make("OverheadCraneSupervisor-v0")


def fuzzy_runs(weight, seeds, trials=50, **settings):
    settings = {"initial_weight": weight, "stop_when_satisfied": True, **settings}
    return [
        MaxMinFuzzyAC("FuzzyPolicy", SUPERVISOR, seed=seed, **settings).learn(2000 * trials) for seed in range(seeds)
    ]


@pytest.mark.parametrize("weight", [0.9, 0.1])
@pytest.mark.slow
def test_the_fuzzy_learner_succeeds_and_its_controls_fail(weight):
    models = fuzzy_runs(weight, 20)
    assert all(model.satisfied for model in models)
    assert np.median([model.failed_trials for model in models]) <= 5
    run = simulate(load_task("crane"), to_controller(models[0]), [1, 0, 0.7, 0])
    assert max(run.metrics("x", 0.05)["settle"], run.metrics("theta", np.radians(2.9))["settle"]) <= 12
    for control in ({"td_error": "negated"}, {"learning_rate": 0}):
        assert not any(model.satisfied for model in fuzzy_runs(weight, 5, **control))
    assert sum(model.satisfied for model in fuzzy_runs(weight, 10, 10, td_error="random")) <= 3


def test_the_fuzzy_learner_warms_up_stops_and_revives():
    (model,) = fuzzy_runs(0.9, 1, trials=1)
    assert model.weights == pytest.approx(0.9)
    assert model.policy.critics.min() < 0
    assert model.trials[0]["mode"] == "warm-up"
    model.learn(100_000, reset_num_timesteps=False)
    frozen = weights(model)
    model.stop_when_satisfied = False
    np.testing.assert_array_equal(weights(model.learn(6000, reset_num_timesteps=False)), frozen)
    failed = model.failed_trials
    model.stop_when_satisfied = True
    model.set_env(gym.make("OverheadCraneSupervisor-v0", length=2))
    model.learn(200_000, reset_num_timesteps=False)
    assert model.failed_trials > failed
    assert model.satisfied
    assert model.rule_table().splitlines()[1].split() == [
        "-1",
        "-0.7",
        f"{model.weights[0, 0]:.2f}",
        f"{1 - model.weights[0, 0]:.2f}",
    ]


@pytest.mark.parametrize(("bad", "share"), [((0, -1000), 1), ((-10, 0), 0)])
def test_satisfaction_scaling_decides_which_critic_leads(bad, share):
    """The raw values differ a hundredfold. The objective whose `bad` lies far below is nearly satisfied anyway."""
    satisfaction = [{"bad": low, "good": good} for low, good in zip(bad, (1.2, 120), strict=True)]
    settings = {
        "inputs": {0: (-1, 1)},
        "decision_steps": 1,
        "exploration": 0.5,
        "warmup_trials": 200,
        "desired_level": 1,
    }
    model = MaxMinFuzzyAC("FuzzyPolicy", Split([1, 100]), satisfaction=satisfaction, seed=0, **settings).learn(1500)
    assert model.weights[1] == pytest.approx(share, abs=0.25)
