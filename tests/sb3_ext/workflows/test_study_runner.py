"""Running a study on workers and on a cluster, and resuming it."""

import contextlib
import csv
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.commands import ENVIRONMENT, command, start_command, wait_for
from support.spec_files import starter
from support.training import STUDY, scalars

from gym_lyapunov.envs.suite import JOBS
from sb3_ext.workflows.study import run_study
from sb3_ext.workflows.study.plan import load_plan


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

    table = rows("1")
    page = Path("1/report.html").read_text()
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
    arm = "algo: a2c, env: 'support.toy_envs:Crashing-v0', n_timesteps: 20, success: {at_least: 10}"
    Path("study.yaml").write_text(
        f"seeds: 2\narms:\n  soft: {{{arm}}}\n  hard: {{{arm}, env_kwargs: {{hard: true}}}}\n"
    )
    code, output = command("study", "study.yaml", "--out", "out", "--workers", 2)
    assert code == 1
    assert "soft, seed 1: ZeroDivisionError" in output
    assert "hard, seed 1: ChildProcessError" in output
    assert [row["status"] for row in rows("out")] == ["finished", "crashed"] * 2
    assert output.count("1 of 2 [") == 2


def test_an_unreachable_scheduler_or_a_foreign_folder_loses_nothing(monkeypatch):
    monkeypatch.setattr("sb3_ext.workflows.pools.CONNECT_SECONDS", 0.5)
    Path("study.yaml").write_text(STUDY)
    code, output = command("study", "study.yaml", "--out", "out", "--scheduler", f"127.0.0.1:{free_port()}")
    assert code == 2
    assert "no Dask scheduler answers" in output
    assert not Path("out").exists()
    assert command("study", "study.yaml", "--out", ".")[0] == 2
    assert os.listdir() == ["study.yaml"]


@pytest.mark.slow
def test_two_specs_of_one_name_get_their_own_reference_rows():
    for folder, good in (("a", 2), ("b", 4)):
        starter(folder, ("good: 4", f"good: {good}"), ("uncertain:", "name: tank #"), ("[0.5, 1.5]", "0.5"))
    arm = "{{algo: ppo, env: LyapunovTask-v0, n_timesteps: 8, n_steps: 8, batch_size: 8, eval_episodes: 1,"
    arm += " score: {0}, env_kwargs: {{task: {0}}}}}"
    Path("study.yaml").write_text(f"seeds: 1\narms: {{a: {arm.format('a/spec.yaml')}, b: {arm.format('b/spec.yaml')}}}")
    references = dict(row[:2] for row in run_study("study.yaml", "out", workers=1).tables["Classical controllers"])
    assert float(references["a/spec.yaml: tuned LQR"]) < float(references["b/spec.yaml: tuned LQR"])


@pytest.mark.slow
def test_a_study_of_designs_gives_one_table_and_resumes():
    assert {arm.group for arm in load_plan("suite").arms.values()} == set(JOBS)
    Path("two.yaml").write_text("""
        seeds: 1
        defaults: {algo: maxmin_ppo, n_timesteps: 2048, eval_episodes: 1, env_kwargs: {base: tuned, gate: true}}
        arms:
          "lag: design": {group: lag, design: dead-time}
          "lag: PPO": {group: lag, env: DeadTimeMO-v1, score: dead-time}
          "other: PPO": {group: other, env: DeadTime-v1, score: dead-time}
    """)
    code, output = command("study", "two.yaml", "--out", "two", "--workers", 1)
    assert code == 0, output
    assert all(column in output for column in ("pid", "lqr", "learned", "bound", "PPO"))
    row = next(csv.DictReader(Path("two/runs.csv").read_text().splitlines()))
    assert float(row["pid score"]) + 0.05 < float(row["learned score"]) < float(row["bound"])
    stamps = {file: file.stat().st_mtime_ns for file in Path("two/runs").iterdir()}
    assert command("study", "two.yaml", "--out", "two", "--workers", 1)[0] == 0
    assert stamps == {file: file.stat().st_mtime_ns for file in Path("two/runs").iterdir()}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_studys_workers_end_with_it(number):
    Path("marking.py").write_text(
        "import multiprocessing, pathlib\n"
        "def mark(env):\n"
        "    if multiprocessing.current_process().name != 'MainProcess': pathlib.Path('working').touch()\n"
        "    return env"
    )
    Path("study.yaml").write_text(
        "seeds: 1\narms: {a: {algo: ppo, env: Pendulum-v1, n_timesteps: 1e8, env_wrapper: marking.mark}}"
    )
    with start_command("study", "study.yaml", "--workers", 1) as process:
        wait_for(Path("working").exists, process)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    deadline = time.monotonic() + 60

    def alive():
        return [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]

    while alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    survivors = alive()
    for worker in survivors:
        worker.kill()
    assert workers
    assert not survivors
