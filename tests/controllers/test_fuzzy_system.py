"""scikit-fuzzy systems as controllers."""

from pathlib import Path

import numpy as np
import pytest
from skfuzzy.control import ControlSystemSimulation
from support.fuzzy_systems import fuzzy_pd
from support.simple_plants import double_integrator
from support.spec_files import starter
from support.vessel import vessel_task

from gym_lyapunov import InputError, load_task, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import FuzzySystem, frame


@pytest.mark.parametrize("points", [3, 9, 101])
def test_a_scikit_fuzzy_controller_gives_what_scikit_fuzzy_does(points):
    system = fuzzy_pd(points)
    plant = double_integrator(limit=9)
    controller = FuzzySystem.of(system, frame(plant), {"e": "x", "de": "v", "push": "u"})
    reference = ControlSystemSimulation(system)
    for e, de in np.random.default_rng(0).uniform(-1.2, 1.2, (25, 2)) * [1, 4]:
        reference.inputs({"e": e, "de": de})
        reference.compute()
        assert controller([e, de])[0] == pytest.approx(reference.output["push"], abs=1e-9)


def test_a_scikit_fuzzy_system_is_a_baseline_in_a_spec():
    spec = starter()
    Path("tank/rules.py").write_text("from support.fuzzy_systems import fuzzy_pd\nsystem = fuzzy_pd()\n")
    ports = "{e: {error: level}, de: {rate: level}, push: motor}"
    spec.write_text(
        f"{spec.read_text()}\nbaselines: {{mine: {{skfuzzy: {{system: 'rules.py:system', ports: {ports}}}}}}}\n"
    )
    task = load_task(spec)
    run = simulate(task, task.baseline_controllers["mine"], [1.0, task.operating_point.x[1]])
    assert run["motor"][0] > 0
    assert score(task, task.baseline_controllers["mine"]).n_cases == 260
    with pytest.raises(InputError, match=r"baselines.mine: ports.e: unknown sensor 'e'"):
        vessel_task().changed(baselines={"mine": fuzzy_pd()})
