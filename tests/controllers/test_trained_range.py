"""A learned controller is never worse than its base where it was not trained."""

import numpy as np
import pytest
import scipy
from support.exported import InC
from support.paths import SUITE_V0

from gym_lyapunov import load_task, make_env
from gym_lyapunov.analysis.margins.check import check_margins
from sb3_ext import MaxMinAPG, design, to_controller


@pytest.fixture(scope="module")
def buck(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buck") / "run"
    return design(SUITE_V0 / "buck.yaml", folder, only="lqr,learned", proof_budget=0), folder


def converter(controller, targets, load=3.0, supply=28.0, steps=1200, volts=15.0, takes_over=True):
    """The buck converter, sampled exactly. Each target holds for so many steps. Gives (amps, volts, duty)."""
    matrix = [[-0.02 / 50e-6, -1 / 50e-6, supply / 50e-6], [1 / 500e-6, -1 / load / 500e-6, 0], [0, 0, 0]]
    sampled = scipy.linalg.expm(np.array(matrix) * 1e-5)[:2]
    x = volts * np.array([1 / 3, 1])
    duty = volts * 15.1 / 15 / supply
    controller.reset()
    if takes_over:
        controller.reset(u=[duty])
        controller(x)
    rows = []
    for target in targets:
        controller.set_target(volts=target)
        for _ in range(steps):
            x, duty = sampled @ [*x, duty], controller(x)[0]
            rows.append([*x, duty])
    return np.transpose(rows)


@pytest.mark.slow
@pytest.mark.parametrize("target", [12, 14.9, 16])
def test_on_another_set_point_and_on_the_way_back_the_base_acts_alone(buck, target):
    found, _ = buck
    assert found.recommended == "learned"
    learned, base = (
        converter(InC(found.controllers[name], name), [target, 15], steps=450) for name in ("learned", "lqr")
    )
    np.testing.assert_allclose(learned, base, atol=1e-9)
    assert learned[1, 449] == pytest.approx(target, abs=0.01)


@pytest.mark.slow
def test_under_any_load_it_keeps_the_limits_and_the_band_that_its_base_keeps(buck):
    found, _ = buck
    learned, base = (InC(found.controllers[name], name) for name in ("learned", "lqr"))
    rng = np.random.default_rng(0)
    kept = 0
    differs = 0
    for load, supply in zip(np.geomspace(1.1, 300, 40), rng.uniform(25, 31, 40), strict=True):
        own, its = (converter(each, [15], load, supply) for each in (learned, base))
        if its[0].min() >= -2 and its[0].max() <= 12:
            assert -2 <= own[0].min() <= own[0].max() <= 12
            assert own[1, -1] == pytest.approx(15, abs=0.03)
            kept = kept + 1
            differs = differs + (np.abs(own - its).max() > 0.01)
    assert min(kept, differs) > 20


@pytest.mark.slow
def test_the_verdict_and_the_header_give_the_range(buck):
    found, folder = buck
    (line,) = (line for line in found.result["verdict"] if "acts alone" in line)
    assert ("volts = 15 V" in line, "resistance from" in line, "tracking error of volts from" in line) == (True,) * 3
    assert 'the target of "volts" at 15' in (folder / "export/learned.h").read_text()
    assert to_controller(folder / "model.zip") == found.controller


@pytest.mark.slow
def test_a_gated_correction_of_the_users_own_ends_where_its_base_does():
    model = MaxMinAPG("MlpPolicy", make_env(SUITE_V0 / "buck.yaml", base=SUITE_V0 / "buck.json", gate=True), seed=0)
    model.policy.action_net.bias.data += 0.2
    assert converter(to_controller(model), [12])[1, -1] == pytest.approx(12, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("volts", "takes_over"), [(0, False), (2, False), (9, False), (9, True)])
def test_from_a_start_that_it_never_saw_the_base_acts_alone(buck, volts, takes_over):
    """The spec powers on from 0 V. With the network on, a capacitor that still holds 9 V would draw over 20 A."""
    found, _ = buck
    learned, base = (
        converter(InC(found.controllers[name], name), [15], steps=450, volts=volts, takes_over=takes_over)
        for name in ("learned", "lqr")
    )
    assert learned[0].max() < 12  # also from a duty of 0, where the spec has that of steady operation
    assert np.allclose(learned, base) == (volts > 0)


@pytest.mark.slow
def test_its_margins_are_found_at_equilibria_beyond_its_starts(buck):
    task = load_task(SUITE_V0 / "buck.yaml")
    assert check_margins(task.with_plant(task.plant.with_params(resistance=1.5)), buck[0].controller).linear.stable
