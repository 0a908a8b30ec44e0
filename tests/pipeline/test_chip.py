"""A design for a microcontroller, and the files that go with its report."""

from pathlib import Path

import pandas as pd
import pytest

import sb3_ext
from gym_lyapunov import LQR, InputError, Plant, Task, design, simulate
from gym_lyapunov.export.footprint import footprint
from gym_lyapunov.tasks.chip import Chip

PLANT = Plant(lambda x, u: (u - x) / 0.002, dt=1e-4, states={"=amps": (-5, 5)}, inputs={"volts": (-4, 4)})


def task_on(clock, **fields):
    return Task(
        PLANT,
        horizon=0.01,
        start={"=amps": (-1, 1)},
        objectives={"fast": {"settle": "=amps", "band": 0.004, "good": 0.0002, "bad": 0.02}},
        units={"=amps": "A"},
        chip={"core": "cortex-m4f", "clock": clock},
        **fields,
    )


def with_a_slow_baseline(task):
    """The blend has a higher score than the plain regulator, and a longer step."""
    quick = {"lqr": {"Q": 10, "R": 1}}
    blend = {"blend": {"of": [quick, {"fuzzy": {"reach": {"=amps": 1}, "output": -1}}], "weights": [0.9, 0.1]}}
    return task.changed(baselines={"plain": LQR.design(PLANT, Q=1, R=1), "blend": blend})


@pytest.mark.parametrize(("clock", "recommended"), [("168 MHz", "blend"), ("2 MHz", "plain")])
def test_only_a_controller_that_fits_is_recommended(clock, recommended):
    result = design(with_a_slow_baseline(task_on(clock)), only="plain,blend", proof_budget=0).result
    assert result["recommended"] == recommended
    assert result["controllers"]["plain"]["instructions"] <= 100 < result["controllers"]["blend"]["instructions"]
    assert any("100 are allowed" in line for line in result["notes"]) == (recommended == "plain")


def test_the_verdict_says_so_if_none_fits():
    result = design(with_a_slow_baseline(task_on("200 kHz")), only="plain,blend", proof_budget=0).result
    assert result["verdict"][0].startswith("No controller fits the chip. The nearest is plain")


def test_the_folder_holds_the_float_c_the_plots_and_the_responses():
    task = with_a_slow_baseline(task_on("168 MHz", shown=[{"=amps": 1}]))
    news = []
    found = design(task, "run", only="plain", proof_budget=0, progress=lambda stage, _: news.append(stage))
    assert any(line.startswith("plain scores 0.") for line in news)
    assert "typedef float real" in Path("run/export/plain.float.c").read_text()
    assert "time (ms)" in Path("run/plots/responses.svg").read_text()
    assert "within 4 mA: good 0.2 ms, bad 20 ms" in Path("run/report.html").read_text()
    responses = pd.read_csv("run/responses.csv")
    expected = simulate(task, found.controller, [1.0])
    assert responses["'=amps"][:50].tolist() == pytest.approx(expected.x[:50, 0], rel=1e-6)
    assert responses["volts"][:50].tolist() == pytest.approx(expected.u[:50, 0], rel=1e-6)


@pytest.mark.parametrize(("horizon", "unit"), [("0.5 min", "min"), (30, "s"), (0.01, "ms"), ("10 ms", "ms")])
def test_times_are_shown_as_the_horizon_was_typed(horizon, unit):
    plant = Plant(lambda x, u: u - x, dt=0.002, states={"y": (-5, 5)}, inputs={"u": (-4, 4)})
    objectives = {"small": {"peak": "y", "good": 1, "bad": 2}}
    task = Task(plant, horizon=horizon, start={"y": 1}, objectives=objectives)
    assert task.time_unit.name == task.changed(name="other").time_unit.name == unit


@pytest.mark.slow
def test_the_learner_sizes_its_network_to_fit():
    task = task_on("8 MHz", learner={"steps": 20_000})
    found = sb3_ext.design(task, "run", only="lqr,learned", proof_budget=0)
    hidden = found.controllers["learned"].layers[0]
    assert hidden.activation == "relu"
    assert 2 <= len(hidden.bias) < 24
    assert 350 < footprint(found.controllers["learned"], "cortex-m4f", single=True).instructions <= 400
    assert found.result["learning"]["untouched"]  # so the chip is spared the network
    assert found.result["controllers"]["learned"]["instructions"] == found.result["controllers"]["lqr"]["instructions"]
    assert "learned" in sb3_ext.design(task_on("2 MHz"), only="lqr,learned", proof_budget=0).result["omitted"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"clock": 168}, "such as 168 MHz"), ({"core": "avr"}, "cortex-m4f"), ({"load": "150%"}, "at most 100%")],
)
def test_a_wrong_chip_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        task_on("1 MHz").changed(chip={"core": "cortex-m0", "clock": "48 MHz", **keys})


def test_the_budget_is_the_loads_part_of_a_sample():
    assert Chip(core="Cortex-M4F", clock="168MHz").budget(1e-5) == 840
