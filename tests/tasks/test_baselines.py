"""The user's own controllers in a spec."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import command
from support.hard_plants import boost
from support.spec_files import typed

from gym_lyapunov import InputError, load_controller, load_task
from gym_lyapunov.controllers import LQR, PID, Loop
from gym_lyapunov.export import to_c


def test_a_saved_baseline_ships_with_the_target_that_it_was_judged_on():
    old = typed("1 / (s + 1)^2")
    PID(**old.frame, loops=(Loop(state="y", input="u", kp=1, ki=0.6),)).save("pi.json")
    text = Path("typed.yaml").read_text().replace("target: {y: 0}", "target: {y: 2}")
    Path("new.yaml").write_text(f"{text}\nbaselines: {{saved: {{file: pi.json}}}}")
    assert command("design", "new.yaml", "--only", "saved", "--proof-budget", 0, "--out", "run")[0] == 0
    assert command("export", "pi.json", "--to", "c", "--spec", "new.yaml", "--out", "own")[0] == 0
    to_c(load_controller("pi.json"), "api", task=load_task("new.yaml"))
    for header in ("run/export/saved.h", "own.h", "api.h"):
        assert 'the target of "y", 2.0 after a reset' in Path(header).read_text()
    controller = load_controller("run/controllers/saved.json")
    y = 0.0
    v = 0.0
    for _ in range(400):
        u = controller([y])[0]
        for _ in range(10):
            y, v = y + 0.01 * v, v + 0.01 * (u - y - 2 * v)
    assert y == pytest.approx(2, abs=1e-3)
    code, output = command("certify", "new.yaml", "pi.json")
    assert (code, "holds y = 0, and the spec's target is 2" in output) == (2, True)


def test_a_safe_input_lies_within_the_limits_and_is_built_into_a_baseline():
    with pytest.raises(InputError, match=r"inputs\.duty: safe: 1 lies outside"):
        boost(safe=1)
    older = LQR(**boost().frame, gain=[[0.01, 0.01]])
    assert boost(safe=0).changed(baselines={"older": older}).baseline_controllers["older"]([np.nan, 24.0]) == [0]
