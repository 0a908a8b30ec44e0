"""Nothing that is finished gets lost, and nothing is left running."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import ENVIRONMENT, command, python, starter

from gym_lyapunov import InputError, load_certificate, load_controller, load_task
from gym_lyapunov.pipeline.folder import RunFolder
from sb3_ext import design, load_model


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def start(*arguments):
    """The command in a process of its own, which heeds Ctrl-C even if the tests run in the background."""
    return subprocess.Popen(
        [sys.executable, "-m", "gym_lyapunov", *map(str, arguments)],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_runs_that_start_together_get_a_folder_each():
    task = load_task(starter())

    def claim(path):
        try:
            (folder := RunFolder(path)).claim(task)
        except InputError:
            return None
        return folder.path.name

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(claim, [None] * 8)) == [f"tank-{number}" for number in range(1, 9)]
        assert list(filter(None, pool.map(claim, ["same"] * 8))) == ["same"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_stopped_design_keeps_what_it_finished_and_says_so(number):
    with start("design", starter("tank", ("horizon: 30", "horizon: 12")), "--out", "run") as process:
        wait_for(Path("run/export/lqr.h").exists, process)
        process.send_signal(number)
        output = process.stdout.read()
    row = json.loads(Path("run/scores.json").read_text())["controllers"]["lqr"]
    assert process.returncode == 128 + number
    assert "run holds what was finished: controllers/lqr.json" in output
    assert f"{row['min_satisfaction']:.3f}" in output
    assert "Traceback" not in output
    assert load_controller("run/controllers/lqr.json").kind == "lqr"


@pytest.mark.parametrize("stage", ["Refining", "Proving learned"])
@pytest.mark.slow
def test_a_trained_network_and_finished_proofs_outlive_a_later_interruption(stage):
    def interrupt(current, share):
        if current == stage:
            raise KeyboardInterrupt

    learner = {"steps": 2048, "correct": False, "refine": stage == "Refining"}
    task = load_task("cartpole").changed(learner=learner, horizon=1)
    with pytest.raises(KeyboardInterrupt):
        design(task, "run", only="lqr,learned", proof_budget=0.5, progress=interrupt)
    assert load_model("run/model.zip").num_timesteps == 2048
    assert load_controller("run/controllers/learned.json").kind == "network"
    if stage != "Refining":
        outcome = json.loads(Path("run/scores.json").read_text())["controllers"]["lqr"]["proof"]
        assert load_certificate("run/certificates/lqr.json", task).outcome == outcome


def test_a_full_disk_is_met_early_or_else_with_the_scores_printed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
        code, output = command("design", "cartpole", "--out", "early")
    assert (code, output.startswith("Error: early is on a full disk")) == (2, True)

    def fill_up(descriptor):
        if Path("late/controllers").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fill_up)
    code, output = command("design", "cartpole", "--out", "late", "--only", "paper_pid")
    assert code == 2
    assert "0.357 (0.75 s)" in output
    assert "No space left on device: 'late/controllers/paper_pid.json'" in output


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder that even root cannot write")
@pytest.mark.parametrize("arguments", [["design", "cartpole"], ["certify", "cartpole", "missing.json"]])
def test_a_read_only_place_is_refused_before_any_work(arguments):
    code, output = command(*arguments, "--out", "/proc/self/results")
    assert (code, output.startswith("Error: /proc/self/results cannot be")) == (2, True)


def test_kernels_run_where_no_cache_can_be_written():
    script = """
import numba.core.caching
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
from gym_lyapunov.symbolic.jit import kernel
def double(x): return 2 * x
print(kernel()(double)(21))
"""
    Path("script.py").write_text(script)
    assert python("script.py").strip() == "42"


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
    with start("study", "study.yaml", "--workers", 1) as process:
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


@pytest.mark.slow
def test_an_interrupted_stock_zoo_run_leaves_a_checkpoint_and_no_final_model():
    flags = "zoo train --algo ppo --env CartPoleLyapunov-v0 --eval-freq -1 --save-freq 50 --verbose 0"
    with start(*flags.split()) as process:
        wait_for(lambda: list(Path().glob("logs/*/*/rl_model*.zip")), process)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130
    assert load_model(output.split("The checkpoint is ")[1].split()[0]).num_timesteps > 0
    assert not list(Path().glob("logs/*/*/CartPoleLyapunov-v0.zip"))


INTERRUPT_A_SAVE = """
import signal, zipfile
from gym_lyapunov.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
close, closed = zipfile._ZipWriteFile.close, []
def interrupted(part):
    closed.append(part)
    if len(closed) == 2:
        signal.raise_signal(signal.SIGINT)
    close(part)
zipfile._ZipWriteFile.close = interrupted
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "aplr_ppo"])
@pytest.mark.parametrize("during", ["a checkpoint", "the final save"])
def test_ctrl_c_in_the_middle_of_a_save_loses_nothing(algorithm, during):
    final = during == "the final save"
    flags = f"zoo train --algo {algorithm} --env CartPoleLyapunov-v0 --eval-freq -1 --verbose 0 --save-freq"
    output = python("-c", INTERRUPT_A_SAVE, *flags.split(), *([-1, "-n", 64] if final else [2048]), code=130)
    (file,) = (
        Path().glob("logs/*/*/CartPoleLyapunov-v0.zip") if final else output.split("The checkpoint is ")[1].split()[:1]
    )
    assert load_model(file).num_timesteps > 0
