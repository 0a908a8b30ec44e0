"""A plain PI or PID is nothing but the gains that the verdict gives."""

import numpy as np
import pytest
from support.paths import STORED

from gym_lyapunov import design, load_task

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("form", ["PI", "PID"])
def test_a_textbook_law_with_the_isa_gains_gives_the_same_inputs(form):
    task = load_task(STORED / "fitted/lags.yaml").changed(pid=form)
    found = design(task, only="pid", proof_budget=0)
    (gains,) = found.result["pid_gains"]["pid"]
    kc, ti, td = gains["isa"].values()
    assert (td > 0) == (form == "PID")
    assert gains["proportional_band"] == pytest.approx(100 / kc)
    assert f"Kc {kc:.4g}, Ti {ti:.4g} s" in " ".join(found.result["verdict"])
    assert found.result["controllers"]["pid"]["has_margins"]

    controller = found.controller
    controller.reset()
    h = task.plant.dt
    integral = controller([64.0])[0]
    filtered = 64.0
    controller.set_target(Outlet=64.5)
    for y in 64 + 0.3 * np.sin(np.arange(20) / 3):
        rate = (y - filtered) / (td / 10 + h)
        assert controller([y])[0] == pytest.approx(integral + kc * (64.5 - y - td * rate))
        filtered += h * rate
        integral += kc / ti * h * (64.5 - y)
