"""The run folder keeps all that is finished, however a design ends."""

import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import command, start_command, wait_for
from support.spec_files import starter

from gym_lyapunov import InputError, load_certificate, load_controller, load_task
from gym_lyapunov.pipeline.folder import RunFolder
from sb3_ext import design, load_model


def test_runs_that_start_together_get_a_folder_each():
    task = load_task(starter())

    def claim(path):
        try:
            (folder := RunFolder(path)).claim(task, {})
        except InputError:
            return None
        return folder.path.name

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(claim, [None] * 8)) == [f"tank-{number}" for number in range(1, 9)]
        assert list(filter(None, pool.map(claim, ["same"] * 8))) == ["same"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_stopped_design_keeps_what_it_finished_and_says_so(number):
    with start_command("design", starter("tank", ("horizon: 30", "horizon: 12")), "--out", "run") as process:
        wait_for(Path("run/export/lqr.h").exists, process)
        process.send_signal(number)
        output = process.stdout.read()
    row = json.loads(Path("run/scores.json").read_text())["controllers"]["lqr"]
    assert process.returncode == 128 + number
    assert "run holds what was finished: controllers/lqr.json" in output
    assert f"{row['min_satisfaction']:.3f}" in output
    assert "Traceback" not in output
    assert load_controller("run/controllers/lqr.json").kind == "lqr"


@pytest.mark.parametrize("stage", ["Refining", "Proving"])
@pytest.mark.slow
def test_a_trained_network_and_finished_proofs_outlive_a_later_interruption(stage):
    def interrupt(current, fraction):
        """The proofs run side by side, so which one ends first is not known."""
        finished = Path("run/certificates/lqr.json").exists() and Path("run/export/learned.c").exists()
        if finished if stage == "Proving" else current == stage:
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
