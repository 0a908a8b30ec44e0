"""Units in specs and in messages."""

import pytest
from support.simple_plants import double_integrator, settle_task, uncertain_integrator_task
from support.spec_files import ARM, ARM_SPEC, starter, write_spec

from gym_lyapunov import InputError, load_task
from gym_lyapunov.report import wording
from gym_lyapunov.tasks.units import Unit


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate: deg/s,", "rtae: deg/s,", "Did you mean 'rate'"),
        ("rate: deg/s,", "rate: {name: rpm, factor: 0},", "units.rate.factor"),
        ("rate: deg/s,", "rate: rpm,", "units.rate: it is typed in degrees"),
    ],
)
def test_bad_units_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        load_task(write_spec("arm", ARM, ARM_SPEC.replace(old, new)))


@pytest.mark.parametrize("unit", ["deg/sec", "degrees per second", "°/s", "{name: deg/s}"])
def test_degrees_convert_however_they_are_spelt_but_not_those_of_a_temperature(unit):
    task = load_task(write_spec("arm", ARM, ARM_SPEC.replace("deg/s, torque: <N m>", f"{unit}, torque: deg C")))
    assert task.unit("rate").factor == pytest.approx(57.29578)
    assert task.unit("torque").factor == 1


def test_an_error_gives_degrees_back():
    with pytest.raises(InputError, match=r"angle: \[400, 400\] deg exceeds"):
        load_task(write_spec("arm", ARM, ARM_SPEC.replace("30 deg", "400 deg")))


def test_degrees_are_not_guessed_and_a_factor_only_changes_what_is_shown():
    plain = settle_task(double_integrator(), "x", start={"x": 1})
    with pytest.raises(InputError, match="does the function take it in radians"):
        plain.changed(units={"x": "deg"})
    shown = plain.changed(units={"x": {"name": "mm", "factor": 1000}})
    assert shown.unit("x").text(0.05) == "50 mm"
    assert shown.plant.digest == plain.plant.digest


def test_times_may_have_units_and_other_numbers_may_not():
    task = load_task(
        starter("tank", ("dt: 0.1", "dt: 100 ms"), ("horizon: 30", "horizon: 0.5min"), ("good: 4,", "good: 4 s,"))
    )
    assert (task.plant.dt, task.horizon, task.objectives["fast"].good) == (0.1, 30, 4)
    with pytest.raises(InputError, match=r"good: expected a number"):
        uncertain_integrator_task(objectives={"calm": {"overshoot": "x", "good": "5 ms", "bad": 1}})


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [(2753.0, ".3g", "2750 s"), (834.0, "+.2g", "+830 s"), (45000.0, ",.4g", "45,000 s"), (2e7, ".4g", "2e+07 s")],
)
def test_a_figure_below_a_million_has_no_exponent(value, style, text):
    assert Unit(name="s").text(value, style) == text


def test_a_time_is_in_the_specs_own_unit_unless_it_is_less_than_one():
    task = load_task("shell")
    assert [wording.duration(task, seconds) for seconds in (1920, 6)] == ["32 min", "6 s"]
