import contextlib
import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import ENVIRONMENT, command, scalars, starter

from gym_lyapunov import InputError, load_task
from gym_lyapunov.analysis.statistics import interquartile_mean, median, success_rate
from sb3_ext import APLRPPO, design
from sb3_ext.workflows.study import run_study, single_run
from sb3_ext.workflows.study.plan import load_plan

STUDY = """
seeds: 4
defaults: {n_timesteps: 6e3, eval_episodes: 1}
arms:
  "=learns <i>": &pole
    algo: aplr_ppo
    env: CartPoleThreshold-v0
    env_kwargs: {max_episode_steps: 20, start: {angle: [-0.05, 0.05]}}
    n_steps: 64
    learning_rate: lin_1e-3
    policy_kwargs: dict(net_arch=[8], log_std_init=-3, activation_fn=nn.ReLU)
    measure: upright
    success: {at_least: 13, window: 5}
  never: {<<: *pole, success: {at_least: 21}, max_episodes: 30}
  stock: {algo: ppo, env: Pendulum-v1, n_timesteps: 200, n_steps: 64, n_epochs: 1, normalize: true}
  revived:
    algo: maxmin_fuzzy
    env: OverheadCraneSupervisor-v0
    stop_when_satisfied: true
    then: {env_kwargs: {length: 1.1}}
"""


def rows(folder):
    with open(Path(folder, "runs.csv"), newline="") as file:
        return list(csv.DictReader(file))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def dask(*arguments, folder):
    Path(folder).mkdir()
    line = [
        sys.executable,
        "-m",
        "dask",
        *arguments,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with subprocess.Popen(
        line, env=ENVIRONMENT, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_one_worker_two_workers_and_a_cluster_that_loses_one_agree():
    Path("study.yaml").write_text(STUDY)
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    worker = ("worker", address, "--nthreads", "2", "--no-nanny")
    with (
        dask("scheduler", "--port", str(port), folder="s"),
        dask(*worker, folder="a") as doomed,
        dask(*worker, folder="b"),
    ):
        assert [command("study", "study.yaml", "--out", count, "--workers", count)[0] for count in (1, 2)] == [0, 0]
        run_study("study.yaml", "cluster", scheduler=address, progress=lambda _, share: share >= 0.4 and doomed.kill())
        assert doomed.wait(5) < 0
    assert Path("1/runs.csv").read_bytes() == Path("2/runs.csv").read_bytes() == Path("cluster/runs.csv").read_bytes()

    table, page = rows("1"), Path("1/report.html").read_text()
    assert [row["arm"] for row in table[::4]] == ["'=learns <i>", "never", "stock", "revived"]
    assert "<i>" not in page
    assert {row["converged"] for row in table[:4]} == {"True"}
    assert len({row["final_return"] for row in table[8:12]}) == 4
    assert {(row["converged"], row["episodes"], row["episodes_to_converge"]) for row in table[4:8]} == {
        ("False", "30", "")
    }
    assert "0 of 4 [0%, 49%]" in page
    assert "never [never, never]" in page
    curve = scalars("1/tensorboard/learns_i/seed-0", "episode/upright")
    assert int(table[0]["episodes_to_converge"]) == 5 + np.argmax(np.convolve(curve, np.ones(5), "valid") >= 65)


@pytest.mark.slow
def test_a_study_resumes_and_runs_only_what_is_missing_or_changed():
    arm = "{algo: maxmin_ppo, env: LyapunovTask-v0, env_kwargs: {task: tank/spec.yaml, episode: 1}, n_timesteps: 1}"
    text = f"seeds: 2\narms:\n  a: &a {arm}\n  b: {{<<: *a, gamma: 0.9}}\n"
    starter(), Path("study.yaml").write_text(text)

    def interrupt(_, share):
        if share:
            raise KeyboardInterrupt

    def pending():
        """The stage names how many runs are to do. Stopping there runs none of them."""

        def stop(stage, _):
            raise KeyboardInterrupt(stage)

        with pytest.raises(KeyboardInterrupt) as stopped:
            run_study("study.yaml", "out", progress=stop)
        return int(str(stopped.value).split()[1])

    with pytest.raises(KeyboardInterrupt):
        run_study("study.yaml", "out", workers=1, progress=interrupt)
    assert pending() == 3
    assert len(run_study("study.yaml", "out", workers=1).runs) == 4
    assert pending() == 0
    Path("study.yaml").write_text(text.replace("0.9", "0.8"))
    assert pending() == 2
    Path("tank/plant.py").write_text(Path("tank/plant.py").read_text().replace("0.25", "0.26"))
    assert pending() == 4


@pytest.mark.slow
def test_a_crash_is_reported_and_spares_the_other_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    arm = "algo: a2c, env: 'toys:Crashing-v0', n_timesteps: 20, success: {at_least: 10}"
    Path("study.yaml").write_text(
        f"seeds: 2\narms:\n  soft: {{{arm}}}\n  hard: {{{arm}, env_kwargs: {{hard: true}}}}\n"
    )
    code, output = command("study", "study.yaml", "--out", "out", "--workers", 2)
    assert code == 1
    assert "soft, seed 1: ZeroDivisionError" in output
    assert "hard, seed 1: ChildProcessError" in output
    assert [row["status"] for row in rows("out")] == ["finished", "crashed"] * 2
    assert output.count("1 of 2 [") == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_steps: 64\n", "n_step: 64\n", "unknown setting 'n_step'. Did you mean 'n_steps'?"),
        ("algo: ppo", "algo: poo", "arms.stock: unknown algo 'poo'"),
        ("Pendulum-v1", "Pendulum-v9", "arms.stock: unknown env"),
        ("length: 1.1", "lenght: 1.1", "arms.revived: unknown keyword 'lenght'"),
        ("measure: upright", "measure: uprite", "Did you mean 'upright'?"),
        ("net_arch=[8]", "net_arch=print(8)", "policy_kwargs: write a mapping"),
        ("normalize: true", "env_wrapper: no.Such", "no.Such cannot be imported"),
        ("seeds: 4", "seeds: 0", "seeds"),
    ],
)
def test_a_bad_study_file_is_refused_before_anything_is_written(old, new, message):
    Path("study.yaml").write_text(STUDY.replace(old, new))
    code, output = command("study", "study.yaml", "--out", "out")
    assert code == 2
    assert "study.yaml: " in output
    assert message in output
    assert not Path("out").exists()


def test_an_unreachable_scheduler_or_a_foreign_folder_loses_nothing(monkeypatch):
    monkeypatch.setattr("sb3_ext.workflows.study.pools.CONNECT_SECONDS", 0.5)
    Path("study.yaml").write_text(STUDY)
    code, output = command("study", "study.yaml", "--out", "out", "--scheduler", f"127.0.0.1:{free_port()}")
    assert code == 2
    assert "no Dask scheduler answers" in output
    assert not Path("out").exists()
    assert command("study", "study.yaml", "--out", ".")[0] == 2
    assert os.listdir() == ["study.yaml"]


@pytest.mark.parametrize(("name", "arms"), [("chen2020", 5), ("kang-bien", 18)])
@pytest.mark.slow
def test_the_built_in_studies_run(name, arms):
    plan = load_plan(name)
    assert len({single_run.fingerprint(arm, plan.written[key]) for key, arm in plan.arms.items()}) == arms
    last = list(plan.arms.values())[-1].model_copy(update={"n_timesteps": 4000})
    result = json.loads(json.dumps(single_run.run(last, 0), allow_nan=False))
    assert result["curve"]
    assert {"upright from angle = 1.047", "final_swing"} & result["values"].keys()


def test_statistics_against_scipy_and_with_runs_that_never_converged():
    data = np.random.default_rng(0).normal(size=40)
    reference = stats.bootstrap((data,), np.median, method="percentile", rng=1).confidence_interval
    assert median(data) == pytest.approx((np.median(data), *reference), abs=0.05)
    assert interquartile_mean([1, 2, 3, 4, 5, 6, 7, np.inf]).value == 4.5
    assert median([1, np.inf, np.inf]).value == np.inf
    assert success_rate(20, 20) == pytest.approx((1, 0.839, 1), abs=1e-3)


@pytest.mark.slow
def test_no_is_false_and_a_setting_of_the_wrong_type_is_refused():
    def arm(settings):
        Path("study.yaml").write_text(
            f"arms: {{a: {{algo: aplr_ppo, env: LyapunovTask-v0, n_timesteps: 9, {settings}}}}}"
        )
        plan = load_plan("study.yaml")
        return single_run.build(plan.arms["a"], 0), single_run.fingerprint(plan.arms["a"], plan.written["a"])

    settings = "aplr: {0}, policy_kwargs: {{ortho_init: {0}}}, env_kwargs: {{task: crane-tight, progress: {0}}}"
    (model, mark), (_, same_mark) = arm(settings.format("no")), arm(settings.format("false"))
    assert (model.aplr, model.policy.ortho_init, model.observation_space.shape) == (False, False, (4,))
    assert mark == same_mark
    for wrong, message in (("aplr: nope", "aplr must be true or false"), ("gamma: yes", "gamma must be a number")):
        with pytest.raises(InputError, match=message):
            arm(wrong)
    with pytest.raises(InputError, match="aplr must be true or false"):
        APLRPPO("MlpPolicy", "Pendulum-v1", aplr="no")
    learner = {"algorithm": "aplr_ppo", "steps": 64, "settings": {"aplr": "off"}}
    assert design(load_task("cartpole").changed(learner=learner), only="learned", proof_budget=0).model.aplr is False


@pytest.mark.slow
def test_two_specs_of_one_name_get_their_own_reference_rows():
    for folder, good in (("a", 2), ("b", 4)):
        starter(folder, ("good: 4", f"good: {good}"), ("uncertain:", "name: tank #"), ("[0.5, 1.5]", "0.5"))
    arm = "{{algo: ppo, env: LyapunovTask-v0, n_timesteps: 8, n_steps: 8, batch_size: 8, eval_episodes: 1,"
    arm += " score: {0}, env_kwargs: {{task: {0}}}}}"
    Path("study.yaml").write_text(f"seeds: 1\narms: {{a: {arm.format('a/spec.yaml')}, b: {arm.format('b/spec.yaml')}}}")
    references = dict(row[:2] for row in run_study("study.yaml", "out", workers=1).tables["Classical controllers"])
    assert float(references["a/spec.yaml: tuned LQR"]) < float(references["b/spec.yaml: tuned LQR"])


def test_editing_your_own_env_wrapper_or_their_helper_makes_runs_stale(monkeypatch):
    files = {
        "own_env": "import gymnasium as gym\nfrom gymnasium.envs.classic_control import PendulumEnv\n"
        "class Own(PendulumEnv): pass\ngym.register('Own-v0', entry_point=Own)\n",
        "own_wrapper": "from own_data import GAIN\ndef wrap(env): return env\n",
        "own_data": "GAIN = 1\n",
    }
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("study.yaml").write_text(
        "arms: {a: {algo: ppo, env: 'own_env:Own-v0', n_timesteps: 9, env_wrapper: own_wrapper.wrap}}"
    )
    plan = load_plan("study.yaml")
    marks = [single_run.fingerprint(plan.arms["a"], plan.written["a"]) for _ in range(2)]
    for name, text in files.items():
        Path(f"{name}.py").write_text(text + "EDITED = True\n")
        marks.append(single_run.fingerprint(plan.arms["a"], plan.written["a"]))
    assert marks[0] == marks[1]
    assert len(set(marks)) == 4
