"""MaxMinAPG: what it learns against known optima and a control, and its life as an SB3 model."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    LogEveryNTimesteps,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.vec_env import VecNormalize
from support.commands import command
from support.paths import FORMAT_1, SUITE_V0
from support.training import events, weights

from gym_lyapunov import InputError, Plant, Task, load_task, make_env
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, frame
from gym_lyapunov.pipeline.methods import Candidate, DesignContext
from gym_lyapunov.progress import silent
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from sb3_ext import MaxMinAPG, MaxMinPPO, load_model, make_vec_env, to_controller
from sb3_ext.workflows.learning import Learned


def integrator_task(**changes):
    """x' = x + u from 1. Settling in n samples needs a peak of 0.9 / n, so the best is 0.8: n = 3, and 0.3."""
    plant = Plant(lambda x, u: x + u, dt=1, method="discrete", states={"x": (-4, 4)}, inputs={"u": (-3, 3)})
    objectives = {
        "fast": {"settle": "x", "band": 0.1, "good": 1, "bad": 11},
        "gentle": {"peak": "u", "good": 0.2, "bad": 1.2},
    }
    return Task(plant, horizon=40, start={"x": 1}, objectives=objectives, **changes)


def corrected(task, gain=0.25):
    base = LQR(**frame(task.plant), gain=[[gain]])
    return base, make_env(task, base=base, gate=True)


@pytest.mark.parametrize(("gradient", "gains"), [("plain", True), ("negated", False)])
def test_it_finds_the_known_balance_and_its_negated_gradient_does_not(gradient, gains):
    task = integrator_task()
    base, env = corrected(task)
    learned = to_controller(MaxMinAPG("MlpPolicy", env, gradient=gradient, n_runs=4, seed=0).learn(60_000))
    assert score(task, base).min_satisfaction == 0.2
    assert score(task, learned).min_satisfaction == 0.8 if gains else score(task, learned).min_satisfaction <= 0.2
    assert check_margins(task, learned).linear.disk_peak == pytest.approx(check_margins(task, base).linear.disk_peak)


def test_a_checkpoint_resumes_exactly_and_the_logs_reach_tensorboard():
    def env():
        return make_vec_env("LyapunovTask-v0", 2, task="cartpole-fast", input_error=0.1)

    whole = MaxMinAPG("MlpPolicy", env(), n_runs=8, seed=1, tensorboard_log="logs")
    whole.learn(40_000, CheckpointCallback(7_000, "saved", "model"))
    (first, second) = sorted(Path("saved").iterdir())
    resumed = MaxMinAPG.load(first, env(), tensorboard_log=None).resume()
    assert (resumed.num_timesteps, resumed.level) == (whole.num_timesteps, whole.level)
    np.testing.assert_array_equal(weights(resumed), weights(whole))
    assert not np.array_equal(weights(load_model(second)), weights(whole))
    observation = np.full(5, 0.1, dtype=np.float32)
    assert whole.predict(observation)[0] == resumed.predict(observation, deterministic=True)[0]
    assert {"train/level", "train/loss", "objective_satisfaction/far"} <= set(
        events("logs/MaxMinAPG_1").Tags()["scalars"]
    )


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        (lambda: gym.make("Pendulum-v1"), {}, "no traced model. Use MaxMinPPO"),
        (lambda: gym.make("CartPole-v1"), {}, "no traced model. Use MaxMinPPO"),
        (lambda: VecNormalize(make_vec_env("OverheadCrane-v0")), {}, "cannot differentiate through VecNormalize"),
        (lambda: gym.wrappers.RescaleAction(gym.make("OverheadCrane-v0"), 0, 1), {}, "through RescaleAction"),
        (lambda: "OverheadCrane-v0", {"policy_kwargs": {"net_arch": [256, 256]}}, "the limit of MaxMinAPG is 20,000"),
        (lambda: "OverheadCrane-v0", {"n_runs": 0}, "n_runs"),
    ],
)
def test_what_it_cannot_differentiate_is_refused(env, keywords, message):
    with pytest.raises(InputError, match=message):
        MaxMinAPG("MlpPolicy", env(), **keywords)


@pytest.mark.slow
def test_from_lqr_it_reaches_the_cart_poles_performance_bound():
    task = load_task("cartpole-fast").changed(margins="none")
    base = tune_lqr(task)
    start = Candidate(base.controller, base.merit, score=score(task, base.controller).min_satisfaction)
    learned = Learned().fit(task, DesignContext(0, None, silent), {"lqr": start})
    assert start.score < 0.9
    assert score(task, learned.controller).measures == {"far": 0.3, "near": 0.1}


def test_a_spec_that_gives_ppos_settings_keeps_ppo():
    assert integrator_task().learner.algorithm == "maxmin_apg"
    assert integrator_task(learner={"settings": {"gamma": 0.9}}).learner.algorithm == "maxmin_ppo"


@pytest.mark.slow
def test_it_runs_in_a_study():
    arm = "{algo: maxmin_apg, env: LyapunovTask-v0, env_kwargs: {task: cartpole}, n_timesteps: 3e5, eval_episodes: 2}"
    Path("study.yaml").write_text(f"seeds: 1\narms: {{gradient: {arm}}}")
    code, output = command("study", "study.yaml", "--out", "study", "--workers", 1)
    assert code == 0, output
    assert "final return" in output


def test_stock_callbacks_have_their_turns_or_are_refused(capsys):
    class Rollouts(BaseCallback):
        ended = 0

        def _on_step(self):
            return True

        def _on_rollout_end(self):
            self.ended += 1

    model = MaxMinAPG("MlpPolicy", "CartPoleLyapunov-v0", verbose=1)
    rollouts = Rollouts()
    model.learn(5000, [LogEveryNTimesteps(2000), rollouts], log_interval=None)
    assert rollouts.ended == model._n_updates > 1
    assert "limit_violations" in capsys.readouterr().out
    with pytest.raises(InputError, match="no episodes"):
        model.learn(5000, StopTrainingOnMaxEpisodes(3))


def test_a_model_goes_on_with_other_objectives_and_opens_only_as_its_own_class(capsys):
    task = load_task("cartpole-fast")
    MaxMinAPG("MlpPolicy", make_env(task, progress=False)).learn(1000).save("apg.zip")
    first, objective = next(iter(task.objectives.items()))
    fewer = make_env(task.with_plant(task.plant, {first: objective}), progress=False)
    with pytest.warns(UserWarning, match="has changed"):
        assert MaxMinAPG.load("apg.zip", fewer, verbose=1).learn(1000).objectives == [first]
    with pytest.raises(InputError, match="no model of MaxMinPPO"):
        MaxMinPPO.load("apg.zip")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_of_format_1_loads_and_trains_on():
    """The file pickles classes of `gym_lyapunov.synthesis.runs`. SB3 only warns of one that it cannot find."""
    model = MaxMinAPG.load(
        FORMAT_1 / "apg.zip", env=make_env(SUITE_V0 / "lane.yaml", base=SUITE_V0 / "lane.json", vector=True)
    )
    steps_before = model.num_timesteps
    weights_before = weights(model)
    assert steps_before >= 20_000
    with pytest.warns(UserWarning, match="goes on with new episodes"):  # its env's id has been withdrawn
        model.learn(20_000, reset_num_timesteps=False)
    assert model.num_timesteps >= steps_before + 20_000
    assert np.isfinite(weights(model)).all()
    assert (weights(model) != weights_before).any()
