"""How a report shows its title, its plant and its units."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import ENVIRONMENT, command
from support.simple_plants import double_integrator
from support.spec_files import ARM, ARM_SPEC, typed, write_spec

from gym_lyapunov import Plant, Task
from sb3_ext import design


@pytest.mark.slow
def test_a_report_has_its_folders_name_and_gives_degrees_back():
    code, output = command("design", write_spec("arm", ARM, ARM_SPEC), "--only", "lqr", "--proof-budget", 0.3)
    assert code == 0, output
    page = Path("runs/arm-1/report.html").read_text()
    result = json.loads(Path("runs/arm-1/result.json").read_text())
    peak = math.degrees(result["controllers"]["lqr"]["measures"]["gentle"])
    assert "<h1>arm</h1>" in page
    assert "angle = 30 deg" in page
    assert f"{peak:.4g} deg/s" in page
    assert f"{peak:.4g} deg/s" in output
    assert "<N m>" not in page
    openings = [line.split()[0] for line in result["verdict"]]
    assert openings == ["Use", "It", "It", "Proved:", "Next:"]


def test_signals_in_tiny_units_keep_their_digits():
    def result(unit):
        states = dict.fromkeys("xv", (-10 * unit, 10 * unit))
        plant = Plant(double_integrator().dynamics, dt=0.05, states=states, inputs={"u": (-unit, unit)})
        objectives = {"small": {"rms": "x", "good": 0.1 * unit, "bad": 0.9 * unit}}
        task = Task(
            plant, horizon=10, start={"x": unit}, objectives=objectives, baselines={"b": {"lqr": {"Q": [1, 1], "R": 1}}}
        )
        return design(task, only="b", proof_budget=0).result

    plain, tiny = result(1.0), result(1e-12)
    rms = plain["controllers"]["b"]["measures"]["small"]
    assert tiny["controllers"]["b"]["measures"]["small"] == pytest.approx(1e-12 * rms, rel=1e-6, abs=0)
    assert any(f"{1e-12 * rms:.4g}" in line for line in tiny["verdict"])


@pytest.mark.slow
def test_the_report_shows_each_function_as_it_was_read_and_any_console_gets_the_verdict():
    baseline = "baselines: {pi: {pid: [{state: y, input: u, kp: 0.2, ki: 0.1}]}}"
    typed(
        "2 e^-0.5s / (s + 1)^2",
        objectives="{calm: {overshoot: y, good: 0.2, bad: 0.5}}",
        more=f"units: {{y: μm}}\n{baseline}",
    )
    line = [sys.executable, "-m", "gym_lyapunov", "design", "typed.yaml", "--only=pi", "--proof-budget=0", "--out=run"]
    done = subprocess.run(line, capture_output=True, env={**ENVIRONMENT, "PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, b"Use pi" in done.stdout) == (0, True)
    assert "2 exp(-0.5 s) / (s^2 + 2 s + 1)" in Path("run/report.html").read_text(encoding="utf-8")
