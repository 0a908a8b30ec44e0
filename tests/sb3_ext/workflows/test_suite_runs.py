"""Learning a job of the suite, and keeping, scoring and exporting what was learned."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecFrameStack
from support.commands import command
from support.exported import InC, InOnnx, needs_c

from gym_lyapunov import InputError, check_margins, load_task, score, score_policy
from gym_lyapunov.envs.suite import JOBS
from gym_lyapunov.files import read_yaml
from sb3_ext import APLRPPO, BestScoreCallback, MaxMinPPO, load_model, make_vec_env, to_controller
from sb3_ext.workflows.hyperparams import CONFIGS
from sb3_ext.workflows.study.plan import load_plan


@pytest.mark.parametrize("algo", ["aplr_ppo", "maxmin_ppo", "maxmin_ppo_tuned", "ppo", "sac"])
def test_the_shipped_configs_follow_one_rule_on_every_job(algo):
    configs = read_yaml(CONFIGS / f"{algo}.yml")
    shared = []
    for name, job in JOBS.items():
        config = configs[f"{job.env}{'MO' * algo.startswith('maxmin')}-v1"]
        steps = load_task(name).steps
        assert config["gamma"] == pytest.approx(1 - 1 / (0.3 * steps), abs=1e-4)
        assert config["env_kwargs"]["max_episode_steps"] == int(0.4 * steps)
        shared.append({**config, "gamma": None, "env_kwargs": {**config["env_kwargs"], "max_episode_steps": None}})
    assert all(config == shared[0] for config in shared)


@pytest.mark.slow
@needs_c
def test_the_motor_is_learned_from_scratch_but_not_without_memory_and_its_policy_exports():
    results = {}
    for memory in (True, False):
        keywords = {"memory": memory, "true_state": True, "corners": 0.2, "max_episode_steps": 120}
        model = APLRPPO(
            "MlpPolicy",
            make_vec_env("MotorPosition-v1", 64, **keywords),
            1e-3,
            n_steps=64,
            batch_size=512,
            n_epochs=4,
            value_learning_rate=2e-3,
            policy_kwargs={"log_std_init": -1, "actor_inputs": "sensed"},
            backend="compiled",
            seed=0,
        )
        results[memory] = (
            model,
            score_policy("MotorPosition-v1", model.learn(800_000, BestScoreCallback(4)), **keywords),
        )
    model, result = results[True]
    assert result.mean > result.references["pid"].mean + 0.2
    assert result.mean > results[False][1].mean + 0.2

    controller = to_controller(model)
    task = load_task("motor")
    assert score(task, controller).measures["stiff"] == pytest.approx(result.measures["stiff"], rel=0.05)
    assert check_margins(task, controller).linear is not None
    in_c = InC(controller)
    for y in 0.01 * np.sin(np.arange(50.0)):
        assert in_c([y]) == pytest.approx(controller([y]), abs=1e-9)


def test_a_run_that_ruins_its_base_ends_with_the_policy_that_it_began_with():
    env = make_vec_env("DeadTimeMO-v1", 4, base="tuned")
    model = MaxMinPPO("MlpPolicy", env, 0.1, n_steps=64, backend="torch", seed=0)
    before = score_policy("DeadTime-v1", model, base="tuned").score
    callback = BestScoreCallback(2, "best")
    model.learn(1024, callback)
    assert callback.history[-1][1] < before - 0.1
    assert score_policy("DeadTime-v1", model, base="tuned").score == before
    assert score_policy("DeadTime-v1", load_model("best/best_model.zip"), base="tuned").score == before


def test_an_actor_that_reads_the_true_state_is_no_controller():
    with pytest.raises(InputError, match="observes the true state"):
        to_controller(PPO("MlpPolicy", make_vec_env("DeadTime-v1", true_state=True)))


@pytest.mark.slow
def test_evaluate_scores_a_zoo_run_with_stacked_and_normalised_frames():
    settings = "frame_stack:3", "normalize:True", "n_envs:2"
    code, output = command("zoo", "train", "--algo", "ppo", "--env", "DeadTime-v1", "-n", 256, "-params", *settings)
    assert code == 0, output
    code, output = command("evaluate", "DeadTime-v1", "logs/ppo/DeadTime-v1_1/best_model.zip")
    assert code == 0, output
    assert all(text in output for text in ("best_model.zip", "tuned PID", "tuned LQR", "robust"))


@pytest.mark.slow
def test_a_study_takes_any_algorithm_and_keeps_its_models():
    Path("study.yaml").write_text("""
        seeds: 1
        defaults: {env: DeadTime-v1, n_timesteps: 64, eval_episodes: 1}
        arms:
          by path: {algo: "sb3_contrib:TQC", learning_starts: 32, buffer_size: 64, policy_kwargs: {net_arch: [8]}}
          recurrent: {algo: ppo_lstm, policy: MlpLstmPolicy, n_steps: 64, policy_kwargs: {lstm_hidden_size: 8}}
          stacked: {algo: ppo, shipped: true, n_envs: 1, batch_size: 64, frame_stack: 4, normalize: true}
    """)
    code, output = command("study", "study.yaml", "--out", "study", "--workers", 1)
    assert code == 0, output
    assert "dead-time: pid" in output
    rows = list(csv.DictReader(Path("study/runs.csv").read_text().splitlines()))
    files = [next(Path("study/models").glob(f"{row['arm'][:2]}*/seed-0.zip")) for row in rows]
    for row, file in zip(rows, files, strict=True):
        code, output = command("evaluate", "DeadTime-v1", file, *["--normaliser", "none"] * (row["arm"] == "by path"))
        assert code == 0, output
        assert f"{float(row['worst area']):.3g}"[:-1] in output


def test_a_resumed_run_still_ends_with_the_best_policy_from_before_its_checkpoint():
    def env():
        return make_vec_env("DeadTime-v1", 4, base="tuned")

    model = APLRPPO("MlpPolicy", env(), 0.1, aplr=False, n_steps=64, backend="torch", seed=0)
    before = score_policy("DeadTime-v1", model, base="tuned").score
    model.learn(1024, [BestScoreCallback(4), CheckpointCallback(192, ".")])
    resumed = APLRPPO.load("rl_model_768_steps.zip", env=env())
    assert score_policy("DeadTime-v1", resumed, base="tuned").score < before
    resumed.resume(BestScoreCallback(4))
    assert score_policy("DeadTime-v1", resumed, base="tuned").score == before


def test_the_callback_refuses_a_wrapper_that_it_would_not_score():
    env = gym.wrappers.RescaleAction(gym.make("DeadTime-v1"), 0, 1)
    with pytest.raises(InputError, match="cannot score under RescaleAction"):
        PPO("MlpPolicy", env).learn(1, BestScoreCallback())


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: make_vec_env("DeadTime-v1", true_state=True), "reads the true state"),
        (lambda: VecFrameStack(make_vec_env("DeadTime-v1", memory=False), 6), "does not say on which env"),
        (lambda: make_vec_env("MotorPosition-v1"), "other observations"),
    ],
)
def test_evaluate_refuses_a_model_that_it_would_misjudge(env, message):
    PPO("MlpPolicy", env()).save("model.zip")
    code, output = command("evaluate", "DeadTime-v1", "model.zip")
    assert code == 2
    assert message in output


def test_a_policy_with_filters_exports_to_onnx():
    controller = to_controller(PPO("MlpPolicy", "DeadTime-v1", policy_kwargs={"ortho_init": False}, seed=0))
    exported = InOnnx(controller)
    for y in np.sin(np.arange(20.0)):
        assert exported([y]) == pytest.approx(controller([y]), abs=1e-5)


@needs_c
def test_a_correction_that_sees_the_filters_scores_the_same_as_a_controller_and_in_c():
    keywords = {"base": "tuned", "estimate": False}
    model = APLRPPO("MlpPolicy", make_vec_env("DeadTime-v1", **keywords), seed=0)
    model.policy.action_net.weight.data.fill_(2e-4)
    as_a_policy = score_policy("DeadTime-v1", model, **keywords)
    assert as_a_policy.mean != pytest.approx(as_a_policy.references["pid"].mean, abs=1e-3)
    controller = to_controller(model)
    assert score_policy("DeadTime-v1", controller).mean == pytest.approx(as_a_policy.mean, abs=1e-4)
    in_c = InC(controller)
    for reading in np.linspace(0, 0.3, 20)[:, None]:
        assert in_c(reading) == pytest.approx(controller(reading), abs=1e-9)


def test_a_slow_arm_runs_on_fewer_seeds_and_a_config_can_be_named():
    Path("study.yaml").write_text(
        "arms: {a: {algo: maxmin_ppo, env: HeaterMO-v1, shipped: maxmin_ppo_tuned, max_seeds: 2}}"
    )
    plan = load_plan("study.yaml")
    assert plan.arms["a"].env_kwargs["base"] == "tuned"
    assert (plan.seeds_of("a", 5), plan.seeds_of("a", 1)) == (range(2), range(1))
