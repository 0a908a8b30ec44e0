"""The command `fit`: its files, logs as people save them, and bad input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import command
from support.logged_tests import lag_log, noisy, table
from support.paths import STORED

from gym_lyapunov import find_operating_point, fit, load_task

LOG = lag_log().round(3)
CLOCK = pd.date_range("2026-03-01 23:55", periods=len(LOG), freq="1s")


def fit_command(*arguments):
    return command("fit", *arguments, "--out", "fitted")


@pytest.fixture(scope="module")
def clean():
    return fit(LOG, "u", "y").params


def with_a_title(path):
    Path(path).write_text("Rig 3, step test\n\n" + LOG.to_csv(index=False).replace("\n", ",\r\n"))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("log.csv", lambda path: LOG.to_csv(path, sep=";", decimal=",", index=False)),
        ("log.csv", with_a_title),
        ("log.csv", lambda path: LOG.to_csv(path, header=["Time (s)", "u [%]", "y (degC)"], index=False)),
        ("log.csv", lambda path: LOG.assign(time=CLOCK.strftime("%H:%M:%S")).to_csv(path, index=False)),
        ("log.xlsx", lambda path: LOG.to_excel(path, index=False)),
        ("log.xlsx", lambda path: LOG.assign(time=CLOCK).to_excel(path, index=False, startrow=2, startcol=1)),
    ],
    ids=["semicolons", "title", "units", "clock", "xlsx", "xlsx with dates"],
)
def test_a_log_as_people_save_it_gives_the_result_of_a_clean_one(clean, name, save):
    save(name)
    assert fit(name, "u", "y").params == pytest.approx(clean, rel=1e-9)


def test_a_log_without_a_header_has_numbered_columns(clean):
    np.savetxt("log.dat", LOG[["u", "y"]])
    assert fit_command("log.dat", "--input", "valve=1", "--output", "flow=2", "--dt", "1000 ms")[0] == 0
    stored = json.loads(Path("fitted/fit.json").read_text())
    assert stored["params"] == pytest.approx(clean, rel=1e-9)
    assert stored["ranges"].keys() == clean.keys()
    assert list(stored["rmse"]) == ["flow"]
    assert load_task("fitted/spec.yaml").plant.params["lag"] == pytest.approx(25, rel=0.02)


def test_a_columns_name_stays_text_in_the_page_and_the_spec():
    name = "<script>x: #y"
    LOG.rename(columns={"y": name}).to_csv("log.csv", index=False)
    assert fit_command("log.csv", "--input", "u", "--output", name)[0] == 0
    assert "<script>" not in Path("fitted/report.html").read_text()
    assert name in load_task("fitted/spec.yaml").target


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, "--input valve --output y", "unknown column 'valve'. Choose from: time, u, y"),
        (LOG.assign(fan=0), "--input u --input fan --output y", "the input fan never moves"),
        (LOG.assign(y=3), "--input u --output y", "the output y never moves"),
        (LOG[:10], "--input u --output y", "has 10 samples"),
        (LOG[["u", "y"]], "--input u --output y", "--dt"),
        (LOG, "--input u --output u", "two signals are called u"),
        (LOG, "--input u --output y --free k", "--plant"),
        (table(u=LOG.u, y=noisy(LOG.y, 1000)), "--input u --output y", "no model predicts y from u"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_and_leaves_nothing(log, options, message):
    log.to_csv("log.csv", index=False)
    code, output = fit_command("log.csv", *options.split())
    assert code == 2
    assert message in " ".join(output.split())
    assert not Path("fitted").exists()


def test_an_edited_spec_is_never_overwritten():
    LOG.to_csv("log.csv", index=False)
    Path("fitted").mkdir()
    Path("fitted/spec.yaml").write_text("edited")
    assert fit_command("log.csv", "--input", "u", "--output", "y")[0] == 2
    assert Path("fitted/spec.yaml").read_text() == "edited"


@pytest.mark.parametrize(("name", "target", "steady"), [("lags", 64, 42.5), ("network", 0.8, 1.0)])
def test_a_stored_fitted_spec_is_still_the_same_plant(name, target, steady):
    task = load_task(STORED / f"fitted/{name}.yaml")
    (output,) = task.target
    assert find_operating_point(task.plant, {output: target}).u == pytest.approx([steady], rel=0.03)
