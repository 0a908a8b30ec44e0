"""What `evaluate` and `certify` print, write and exit with."""

import json
from pathlib import Path
from unittest import mock

from support.commands import command
from support.paths import STORED

from gym_lyapunov import load_certificate, load_controller, load_task
from gym_lyapunov.controllers import LQR, frame


def test_evaluate_gives_the_margins_and_curves_of_a_saved_controller():
    LQR(**frame(load_task("cartpole").plant), gain=[[-3000, -200]]).save("rash.json")
    for _ in range(2):  # it may replace its own page
        code, output = command("evaluate", "cartpole", "rash.json", "--plot", "margins.html")
        assert code == 0
    assert "gain margin" in output
    assert "rash.json lacks its margins: its disk margin at force is" in output
    assert 'alt="Bode and Nyquist curves"' in Path("margins.html").read_text()


def test_the_command_exits_by_outcome_and_overwrites_only_its_own_files():
    for name in ("cartpole", "pendulum"):
        LQR.design(load_task(name).plant, [100, 1], 1e-3).save(f"{name}.json")
    for name, expected in (("cartpole", 0), ("pendulum", 1)):
        code, output = command("certify", name, f"{name}.json", "--out", "proof.json", "--no-region")
        assert code == expected
        assert ("Proved: from every start" in output) == (code == 0)
        assert load_certificate("proof.json").proved == (code == 0)
    before = Path("cartpole.json").read_text()
    assert command("certify", "cartpole", "cartpole.json", "--out", "cartpole.json")[0] == 2
    assert Path("cartpole.json").read_text() == before
    assert command("certify", "crane", "cartpole.json")[0] == 2


def test_the_command_exits_with_1_for_a_proof_at_nominal_parameters_alone():
    load_controller(STORED / "format1/tank.json").save("tank.json")
    spec = STORED / "format1/spec.yaml"
    assert command("certify", spec, "tank.json", "--no-region", "--budget", 3, "--out", "proof.json")[0] == 0
    assert json.loads(Path("proof.json").read_text())["covers_ranges"]
    with mock.patch("gym_lyapunov.verify.verifier._COVER", 1e-9):
        code, output = command("certify", spec, "tank.json", "--no-region", "--budget", 3)
    assert (code, "At the nominal parameters, all are" in output) == (1, True)
