"""Stages that run side by side give the same results as on one core, and leave nothing running."""

import json
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
from support.commands import python
from support.spec_files import starter

from gym_lyapunov import InputError
from gym_lyapunov.pipeline import scheduler
from gym_lyapunov.progress import Stopwatch, silent

needs_fork = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="jobs are forked only on Linux")


@pytest.fixture(params=[False, pytest.param(True, marks=needs_fork)], ids=["in turn", "forked"])
def forked(request, monkeypatch):
    monkeypatch.setattr(scheduler, "can_fork", lambda: request.param)
    return request.param


def test_results_progress_and_errors_come_back(forked):
    shown, received = [], []

    def work(progress):
        progress("Working", 1.0)
        return os.getpid()

    def refuse(_):
        raise InputError("no good")

    with scheduler.Scheduler(stopwatch := Stopwatch(lambda *report: shown.append(report))) as team:
        failing, working = team.start(refuse), team.start(work, then=received.append)
        assert (team.result(working) != os.getpid()) == forked
        assert received == [team.result(working)]
        with pytest.raises(InputError, match="no good"):
            team.result(failing)
    stopwatch.pause()
    assert shown == [("Working", 1.0)]
    assert list(stopwatch.stages) == ["Working"]


def test_a_job_that_fails_runs_once_and_an_error_that_cannot_be_pickled_keeps_its_text(forked):
    class OwnError(Exception):
        pass

    def fail(_):
        with Path("calls").open("a") as file:
            file.write("x")
        raise OwnError("the table ends here")

    with scheduler.Scheduler(Stopwatch(silent)) as team:
        job = team.start(fail)
        for _ in range(2):
            with pytest.raises(RuntimeError if forked else OwnError, match="the table ends here"):
                team.result(job)
    assert Path("calls").read_text() == "x"


@needs_fork
def test_a_killed_job_is_an_error_and_one_that_is_not_needed_is_ended(monkeypatch):
    monkeypatch.setattr(scheduler, "can_fork", lambda: True)
    before = set(psutil.Process().children())
    with scheduler.Scheduler(Stopwatch(silent)) as team:
        team.start(lambda _: time.sleep(600))
        with pytest.raises(ChildProcessError, match="enough memory"):
            team.result(team.start(lambda _: os.kill(os.getpid(), signal.SIGKILL)))
    assert set(psutil.Process().children()) <= before


ON_CORES = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
from gym_lyapunov.cli.commands import app
app(["design", "tank/spec.yaml", "--out", sys.argv[1], "--proof-budget", "1"], standalone_mode=False)
print("torch._dynamo" in sys.modules)
"""


def untimed(part):
    if isinstance(part, dict):
        return {key: untimed(value) for key, value in part.items() if key not in ("seconds", "stages", "checksum")}
    return part


@needs_fork
@pytest.mark.slow
def test_one_core_gives_the_same_design_as_two():
    spec = starter("tank", ("horizon: 30", "horizon: 12"), ("good: 4, bad: 12", "good: 2, bad: 10"))
    spec.write_text(spec.read_text() + "learner: {steps: 50000}\n")
    for count in "12":
        assert "False" in python("-c", ON_CORES, count).splitlines()
    files = sorted(path.relative_to("1") for path in Path("1").rglob("*.json"))
    assert len(files) == 8
    for file in files:
        one, two = (untimed(json.loads(Path(count, file).read_text())) for count in "12")
        assert one == two, file
    assert json.loads(Path("1/result.json").read_text())["learning"]["steps"] > 0
