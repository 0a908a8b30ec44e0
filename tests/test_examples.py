"""Each program in examples/ runs, and shows what it claims."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


def printed_by(name):
    return subprocess.run([sys.executable, EXAMPLES / name], check=True, capture_output=True, text=True).stdout


def figure_after(label, printed):
    return float(printed.split(label)[1].split()[0].rstrip(";"))


def test_every_example_is_listed_and_tested():
    for example in EXAMPLES.glob("*.py"):
        assert example.name in (EXAMPLES / "README.md").read_text()
        assert example.name in Path(__file__).read_text()


def test_an_own_plant_is_trimmed_and_controlled():
    printed = printed_by("own_plant.py")
    assert figure_after("holds the ball at", printed) == pytest.approx(np.sqrt(0.0027 * 9.81 / 0.0015), abs=0.005)
    assert figure_after("settles in", printed) < 1.5
    assert Path("ball.c").exists()


def test_an_own_law_is_scored_proved_and_stored():
    printed = printed_by("own_law.py")
    assert figure_after("score:", printed) > 0.5
    assert "Proved" in printed
    assert "opens as the same law: True" in printed


# The motor of the built-in spec, by Euler steps, with its sample of delay. It is asked to turn by 1 rad.
MOTOR = """
#include <stdio.h>
#include "adrc.h"
int main(void) {
    controller_state state;
    double angle = 0, speed = 0, current = 0, volts = 0, target = 1, u;
    controller_reset(&state);
    controller_set_target(&state, &target);
    for (int sample = 0; sample < 100; ++sample) {
        controller_step(&state, &angle, &u);
        for (int i = 0; i < 10000; ++i) {
            current += 1e-7 * (volts - 4 * current - 0.0274 * speed) / 2.75e-6;
            speed += 1e-7 * (0.0274 * current - 3.5077e-6 * speed) / 3.2284e-6;
            angle += 1e-7 * speed;
        }
        volts = u;
    }
    printf("%f", angle);
}
"""


def test_an_own_kind_and_method_get_scores_a_recommendation_and_c():
    printed = printed_by("own_method.py")
    result = json.loads(Path("motor/result.json").read_text())
    own, pid = result["controllers"]["adrc"], result["controllers"]["pid"]
    assert own["kind"] == "adrc"
    assert own["has_margins"]
    assert own["min_satisfaction"] > pid["min_satisfaction"]
    assert result["recommended"] == "adrc"
    assert "Use tuned ADRC" in printed
    Path("motor/export/main.c").write_text(MOTOR)
    subprocess.run(["cc", "-std=c99", "motor/export/main.c", "motor/export/adrc.c", "-lm"], check=True)
    assert float(subprocess.check_output("./a.out")) == pytest.approx(1, abs=0.02)


def test_an_own_algorithm_balances_the_pole():
    assert figure_after("score:", printed_by("own_algorithm.py")) > 0.5


def test_a_step_test_gives_the_plant_and_the_gains_of_a_pi():
    printed = printed_by("step_test.py")
    assert figure_after("gain:", printed) == pytest.approx(0.8, rel=0.01)
    assert figure_after("delay:", printed) == pytest.approx(12, rel=0.05)
    assert "ISA or series Kc" in printed
    assert Path("step_test.csv").read_text() == (EXAMPLES.parent / "docs/examples/step_test.csv").read_text()
