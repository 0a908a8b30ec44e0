"""Training, resuming and replaying through RL Zoo."""

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from support.commands import ENVIRONMENT, python, start_command, wait_for
from support.paths import ROOT
from support.training import events, scalars, weights

from sb3_ext import load_model, to_controller

CONFIGS = sorted((ROOT / "zoo_configs").glob("*.yml"))


def zoo(*lines, code=0):
    """Run each line in a process of its own, and give their outputs. "plain" is rl_zoo3.train without the launcher."""
    commands = [shlex.split(line if line.startswith("plain") else f"zoo {line}") for line in lines]
    python(ROOT / "tests/lib/support/forking.py", json.dumps(commands))
    results = json.loads(Path("results.json").read_text())
    for line, (status, output) in zip(lines, results, strict=True):
        assert status == code, f"{line}\n{output[-3000:]}"
        assert "Traceback" not in output, line
    return [output for _, output in results]


@pytest.mark.slow
def test_every_shipped_config_trains():
    lines = []
    for config in CONFIGS:
        algo = "aplr_ppo" if config.stem.startswith("chen") else config.stem.removesuffix("_tuned")
        for env in yaml.safe_load(config.read_text()):
            if "job" in gym.spec(env).kwargs and not env.startswith("Heater"):  # the jobs share one entry
                continue
            stock = algo in ("ppo", "sac")
            file = config if stock else config.name  # which the launcher finds in any folder
            flags = f"--algo {algo} --env {env} -conf {file} -f logs/{len(lines)} --eval-freq -1"
            flags += f" -n {1010 if algo == 'sac' else 64}"
            lines.append(f"plain --gym-packages gym_lyapunov {flags} -params n_envs:2" if stock else f"train {flags}")
    zoo(*lines)
    models = [load_model(path) for path in Path("logs").glob("*/*/*/*.zip")]
    assert [to_controller(path).kind for path in Path("logs").glob("*/ppo/[CO]*/*.zip")] == ["network"] * 4
    assert len(models) == len(lines) >= 19
    assert all(model.num_timesteps >= 64 for model in models)


@pytest.mark.slow
def test_train_continue_enjoy_record_and_plot_a_max_min_run():
    which = "--algo maxmin_ppo --env OverheadCraneMO-v0"
    short = "-n 1024 --eval-freq 512 --eval-episodes 2 --env-kwargs horizon:2 t_min:0.1 -params n_envs:2"
    run = Path("logs/maxmin_ppo/OverheadCraneMO-v0_1")
    *_, enjoyed, _, _, _ = zoo(
        f"train {which} -tb tb --seed 1 {short}",
        f"train {which} -i {run}/OverheadCraneMO-v0.zip {short}",
        f"enjoy {which} --no-render -n 20 --load-best",
        f"record_video {which} -n 5 -o videos",
        "plot_train -a maxmin_ppo -e OverheadCraneMO-v0 -f logs -w 2",
        "all_plots -a maxmin_ppo -e OverheadCraneMO-v0 -f logs --no-display",
    )
    assert "Episode Length 20" in enjoyed  # the config's hold and the command line's horizon both reached the replay
    assert next(Path("videos").glob("*.mp4")).stat().st_size > 1000
    evaluations = np.load(run / "evaluations.npz")
    log = events("tb")
    assert (evaluations["ep_lengths"] == 20).all()
    assert evaluations["objective_returns"].shape == (2, 2, 2)
    groups = (
        "objective_return",
        "objective_weight",
        "objective_value_loss",
        "eval_return",
        "settling_time",
        "satisfaction",
    )
    expected = {f"{group}/{name}" for group in groups for name in ("position", "swing")} | {
        "eval/min_of_means",
        "eval/mean_of_mins",
    }
    assert expected <= set(log.Tags()["scalars"])
    assert set(log.Tags()["images"]) == {"plots/response", "plots/phase"}
    assert load_model(run.with_name("OverheadCraneMO-v0_2") / "OverheadCraneMO-v0.zip")._n_updates == 32


def write_config(env, **settings):
    lines = [f"{env}:", "  policy: MlpPolicy", *(f"  {key}: {value}" for key, value in settings.items())]
    Path("own.yml").write_text("\n".join(lines))


@pytest.mark.slow
def test_an_own_config_is_what_is_trained_evaluated_and_replayed():
    wrapper = "{gym_lyapunov.wrappers.LyapunovReward: {P: [[1, 0], [0, 1]], weight: 1e2, tolerance: 1e6}}"
    write_config(
        "CartPoleThreshold-v0",
        n_timesteps="2e2",
        n_steps=32,
        batch_size=32,
        n_envs=2,
        learning_rate="1e-4",
        value_learning_rate="const_1e-3",
        ent_coef="1e-3",
        normalize="{norm_reward: false}",
        policy_kwargs="{activation_fn: nn.ReLU}",
        monitor_kwargs="{info_keywords: [upright]}",
        env_kwargs="{max_episode_steps: 2, max_force: 1e0}",
        env_wrapper=f"[{wrapper}]",
    )
    which = "--algo aplr_ppo --env CartPoleThreshold-v0"
    python(
        "-m",
        "gym_lyapunov",
        "zoo",
        "train",
        *f"{which} -conf own.yml -tb tb --vec-env subproc --eval-freq 64 --save-freq 64".split(),
    )
    enjoyed, _ = zoo(
        f"enjoy {which} --no-render -n 2 --load-checkpoint 128",
        "train --algo maxmin_fuzzy --env OverheadCraneSupervisor-v0 -tb fuzzy -n 400 --env-kwargs horizon:1",
    )
    assert "Episode Reward: 1000.00" in enjoyed
    assert {
        *scalars("tb", "rollout/ep_rew_mean"),
        *scalars("tb", "eval/mean_reward"),
        *scalars("tb", "control/return"),
    } == {1000}
    assert scalars("tb", "train/value_learning_rate") == pytest.approx([1e-3] * 4)
    tags = events("tb").Tags()
    assert {"train/aplr_factor", "reward_terms/lyapunov", "control/v_falls_share", "control/limit_violations"} <= set(
        tags["scalars"]
    )
    assert b"learning_rate" in events("tb").PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert "train/failed_trials" in events("fuzzy").Tags()["scalars"]
    counts = [
        pickle.loads(file.read_bytes()).obs_rms.count
        for file in Path("logs/aplr_ppo").glob("*/rl_model_*_vecnormalize.pkl")
    ]
    assert len(set(counts)) == 4


@pytest.mark.slow
def test_optuna_searches_and_their_trials():
    search = "-optimize --n-trials 2 --n-evaluations 1 --eval-episodes 1 --no-optim-plots --seed 0"
    stored = "--algo maxmin_ppo --env OverheadCrane-v0 -n 64 --env-kwargs horizon:1 -params n_envs:1"
    stored += " --storage trials.log --study-name s"
    outputs = zoo(
        f"train {search} {stored}",
        f"train {search} --algo aplr_ppo --env CartPoleLyapunov-v0 -n 64 --env-kwargs max_episode_steps:5",
        f"train {search} --algo maxmin_fuzzy --env OverheadCraneSupervisor-v0 -n 200 --env-kwargs horizon:1",
        f"train --trial-id 0 --eval-freq -1 {stored}",
    )
    assert all("Best trial" in output for output in outputs[:3])
    (run,) = Path("logs").glob("*/*_[0-9]")
    report = next(Path("logs/maxmin_ppo").glob("*.pkl"))
    assert (
        load_model(run / "OverheadCrane-v0.zip").optimism
        == pickle.loads(report.read_bytes()).trials[0].params["optimism"]
    )


@pytest.mark.slow
def test_bad_configs_are_refused_before_a_run_folder_is_made():
    which = "train --algo aplr_ppo --env CartPoleLyapunov-v0"
    Path("twice.yml").write_text("CartPoleLyapunov-v0:\n  gamma: 0.9\n  gamma: 0.8\n")
    cases = {
        f"{which} -params gama:0.9": "Did you mean 'gamma'?",
        "train --algo ppo --env CartPole-v1 -params n_step:8": "Did you mean 'n_steps'?",
        f"{which} -params learning_rate:\"'cosine_0.1'\"": "lin_0.001",
        f"{which} --env-kwargs lenght:2": "Did you mean 'length'?",
        f"{which} -conf twice.yml": "duplicate key",
        f"{which} --resume": "--resume needs -i",
        "train --algo aplr_ppo --env CartPoleLyapunov-v1": "not found",
        "trian": "Did you mean 'train'?",
    }
    for output, message in zip(zoo(*cases, code=2), cases.values(), strict=True):
        assert message in output
    assert not Path("logs").exists()


@pytest.mark.slow
def test_sigterm_saves_and_resume_finishes_the_same_run():
    write_config(
        "CartPoleLyapunov-v0", n_timesteps=5000, n_steps=64, normalize="true", learning_rate="lin_1e-3", n_epochs=1
    )
    flags = "train --algo aplr_ppo --env CartPoleLyapunov-v0 -conf own.yml --eval-freq -1 --seed 2 --verbose 0"
    arguments = [sys.executable, "-m", "gym_lyapunov", "zoo", *flags.split(), "--save-freq", "100"]
    with subprocess.Popen(arguments, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(Path().glob("logs/*/*/rl_model*.zip")):
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGTERM)
    paths = [Path(f"logs/aplr_ppo/CartPoleLyapunov-v0_{run}/CartPoleLyapunov-v0.zip") for run in (1, 2, 3)]
    assert process.returncode == 128 + signal.SIGTERM
    assert not paths[0].exists()
    paths[0] = max(paths[0].parent.glob("rl_model_*_steps.zip"), key=lambda path: path.stat().st_mtime_ns)
    zoo(f"{flags} -i {paths[0]} --resume", flags)
    stopped, resumed, unbroken = map(load_model, paths)
    assert stopped.num_timesteps < resumed.num_timesteps == unbroken.num_timesteps
    np.testing.assert_array_equal(weights(resumed), weights(unbroken))


@pytest.mark.slow
def test_an_interrupted_stock_zoo_run_leaves_a_checkpoint_and_no_final_model():
    flags = "zoo train --algo ppo --env CartPoleLyapunov-v0 --eval-freq -1 --save-freq 50 --verbose 0"
    with start_command(*flags.split()) as process:
        wait_for(lambda: list(Path().glob("logs/*/*/rl_model*.zip")), process)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130
    assert load_model(output.split("The checkpoint is ")[1].split()[0]).num_timesteps > 0
    assert not list(Path().glob("logs/*/*/CartPoleLyapunov-v0.zip"))
