"""The tuned controllers of the built-in jobs, in C under SciPy's solver."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.exported import InC
from support.paths import SUITE_V0

from gym_lyapunov import load_controller, load_task
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.scores import score

# Of designs made by hand from the textbooks' rules, and scored by another simulator. On dead-time, an IAE of 1.51.
BY_HAND = {
    "motor": 0.35,
    "dead-time": 0.745,
    "heater": 0.8,
    "two-masses": 0.36,
    "buck": 0.27,
    "reactor": 0.55,
    "four-tanks": 0.87,
    "cart-pendulum": 0.88,
    "lane": 0.51,
    "quadrotor": 0.49,
}


def run_in_c(task, controller, case):
    """The states and inputs of a case, from the exported C and SciPy's solver.

    The sensors err as in the product's run. A loop hunts between two counts, so one flip would set the runs apart.
    """
    plant = task.plant
    setting = task.loop_setup.case_layout.resolve_all(case)
    law = InC(controller)
    before, after = (
        {**plant.params, **dict(zip(task.varied, each, strict=True))} for each in (setting.before, setting.after)
    )
    own = response(task, controller, case, task.steps)
    errors = np.zeros((task.steps, len(task.sensed)))
    for place, (name, sensor) in enumerate(task.sensed.items()):
        if name in plant.states:
            errors[:, place] = own.reading[:, place] - own[name][:-1]
            assert np.abs(errors[:, place]).max() <= 0.501 * sensor.resolution + 6 * sensor.noise
        if sensor.resolution:
            counts = own.reading[:, place] / sensor.resolution
            np.testing.assert_allclose(counts, counts.round(), atol=1e-6)

    def read(x, params, error):
        values = {**params, **dict(zip(plant.states, x, strict=True))}
        return np.array([values[name] for name in task.sensed]) + error

    law.reset()
    earlier = setting.u if setting.steady[0] else task.operating_point.u
    if setting.steady[0]:
        law.reset(u=earlier)
        law([{**before, **dict(zip(plant.states, setting.x, strict=True))}[name] for name in task.sensed])
    if controller.targets:
        law.set_target(**{**task.set_points, **dict(zip(task.case_layout.moved, setting.targets, strict=True))})
    (delay,) = {round(seconds / plant.dt) for seconds in plant.dead_times.flat}
    xs = [setting.x]
    commands = []
    given = [earlier] * (delay + 1)
    for error in errors:
        commands.append(law(read(xs[-1], after, error)))
        most = np.where(plant.largest_moves > 0, plant.largest_moves, np.inf)
        given.append(np.clip(commands[-1], given[-1] - most, given[-1] + most))
        u = given[-1 - delay]
        path = solve_ivp(
            lambda _, x, u=u: plant.dynamics(x, u, **after), (0, plant.dt), xs[-1], "LSODA", rtol=1e-9, atol=1e-11
        )
        xs.append(path.y[:, -1])
    return np.array(xs), np.array(commands)


def measured(objective, errors, dt):
    size = np.abs(errors)
    return {
        "settle": lambda: (np.flatnonzero(size > objective.band).max(initial=-1) + 1) * dt,
        "overshoot": lambda: max(0, (-np.sign(errors[0]) * errors).max()),
        "peak": size.max,
        "rms": lambda: np.sqrt(np.mean(size**2)),
        "offset": lambda: abs(errors[-(len(errors) // 10) :].mean()),
        "iae": lambda: np.trapezoid(size, dx=dt),
    }[objective.kind]()


def degrees_in_c(task, controller, found):
    """Each objective's satisfaction in the case that was its hardest."""
    runs = {case: run_in_c(task, controller, np.array(case)) for case in set(map(tuple, found.hardest.values()))}
    degrees = {}
    for name, objective in task.objectives.items():
        case = found.hardest[name]
        signals = dict(zip(task.plant.signals, [*runs[tuple(case)][0].T, *runs[tuple(case)][1].T], strict=True))
        target = response(task, controller, np.array(case), 1).target(objective.signal)[-1]
        degrees[name] = objective.satisfaction(measured(objective, signals[objective.signal] - target, task.plant.dt))
    return degrees


@pytest.mark.slow
@pytest.mark.parametrize("job", BY_HAND)
def test_each_tuned_controller_has_its_margins_and_its_c_gives_its_score(job):
    """These are stored files, so the motor's stays without its margins."""
    task = load_task(SUITE_V0 / f"{job}.yaml")
    controller = load_controller(SUITE_V0 / f"{job}.json")
    found = score(task, controller)
    assert found.min_satisfaction >= BY_HAND[job]
    assert check_margins(task, controller).lacking == (["delay_error"] if job == "motor" else [])
    assert degrees_in_c(task, controller, found) == pytest.approx(found.satisfaction, abs=0.005)
