"""Many runs at once on the plant's own function under `solve_ivp`, to check what a certificate claims.

It knows steps of targets and parameters, whole samples of dead time, slew and resolution. As a script, it checks
100,000 cases of these designs: python tests/lib/support/sampled_runs.py SPEC FOLDER [SPEC FOLDER ...]
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from gym_lyapunov import load_certificate, load_controller, load_task
from gym_lyapunov.symbolic import trace

INTEGRATION = 1e-4  # of a signal's scale: a proof is about the sampled model, which is this close to the function


def one_sample(plant, x, u, params):
    def slope(_, flat):
        rates = plant.dynamics(flat.reshape(x.shape).T, u.T, **params)
        return np.transpose(np.broadcast_arrays(*rates)).ravel()

    band = {"lband": x.shape[1] - 1, "uband": x.shape[1] - 1}
    solved = solve_ivp(
        slope, (0, plant.dt), x.ravel(), "LSODA", [plant.dt / 2, plant.dt], rtol=1e-8, atol=1e-10, **band
    )
    assert plant.inside(solved.y.T.reshape(-1, x.shape[1])).all()
    return solved.y[:, -1].reshape(x.shape)


def errors_of_runs(task, controller, cases, steps):
    """For each state, an array of shape (steps + 1, cases). All of the cases are of one box."""
    plant = task.plant
    setting = task.loop_setup.case_layout.resolve_all(cases)
    count = len(cases)
    before, after = (dict(zip(task.varied, each.T, strict=True)) for each in (setting.before, setting.after))
    targets = {**task.set_points, **dict(zip(task.case_layout.moved, setting.targets.T, strict=True))}

    def reading(x, params, wanted, rounded):
        values = {**plant.params, **params, **dict(zip(plant.states, x.T, strict=True))}
        for name, sensor in task.sensed.items():
            if sensor.resolution and rounded:
                values[name] = np.round(values[name] / sensor.resolution) * sensor.resolution
        columns = [*(values[name] for name in controller.measured), *(wanted[name] for name in controller.targets)]
        return np.column_stack([np.broadcast_to(column, count) for column in columns])

    x = setting.x
    size = len(controller.measured) + len(controller.targets)
    law = trace(controller.law, size, controller.n_memory)
    earlier = np.tile(task.operating_point.u, (count, 1))
    if setting.steady.all():
        earlier = setting.u
        memory = trace(controller.take_over, size, plant.n_inputs)(reading(x, before, task.set_points, False), earlier)
    else:
        memory = trace(controller.initial, size)(reading(x, after, targets, True))
    (delay,) = {round(seconds / plant.dt) for seconds in plant.dead_times.flat}
    xs = [x]
    given = [earlier] * (delay + 1)
    most = np.where(plant.largest_moves > 0, plant.largest_moves, np.inf)
    for _ in range(steps):
        u, memory = np.split(law(reading(x, after, targets, True), memory), [plant.n_inputs], axis=1)
        given = [*given[1:], np.clip(u, given[-1] - most, given[-1] + most)]
        xs.append(x := one_sample(plant, x, given[0], {**plant.params, **after}))
    rests = {**dict(zip(plant.states, task.operating_point.x, strict=True)), **targets}
    return {name: run - rests[name] for name, run in zip(plant.states, np.transpose(xs, (2, 0, 1)), strict=True)}


def measures(objective, errors, dt, slack):
    sizes = np.maximum(np.abs(errors) - slack, 0)
    return {
        "settle": lambda: ((sizes > objective.band) * np.arange(1, len(sizes) + 1)[:, None]).max(axis=0) * dt,
        "overshoot": lambda: np.maximum((-np.sign(errors[0]) * errors).max(axis=0) - slack, 0),
        "peak": lambda: sizes.max(axis=0),
        "rms": lambda: np.sqrt(np.mean(sizes**2, axis=0)),
        "rate": lambda: (np.abs(np.diff(errors, axis=0)).max(axis=0) - slack) / dt,
        "offset": lambda: np.abs(errors[-(len(errors) // 10) :].mean(axis=0)) - slack,
        "iae": lambda: np.trapezoid(sizes, dx=dt, axis=0),
    }[objective.kind]()


def worst_measures(task, controller, count, seed=0):
    """Over so many random cases, of which many lie on a face of their box. Each run must keep the limits."""
    rng = np.random.default_rng(seed)
    worst = dict.fromkeys(task.objectives, 0.0)
    for (low, high), judged in zip(task.case_set.boxes, task.case_set.judged, strict=True):
        shares = np.clip(rng.uniform(-0.05, 1.05, (-(-count // len(task.case_set.boxes)), len(low))), 0, 1)
        errors = errors_of_runs(task, controller, low + shares * (high - low), task.steps)
        for (name, objective), counts in zip(task.objectives.items(), judged, strict=True):
            slack = INTEGRATION * task.scaling.signals[task.signals.index(objective.signal)]
            found = measures(objective, errors[objective.signal], task.plant.dt, slack).max()
            worst[name] = max(worst[name], found * counts)
    return worst


if __name__ == "__main__":
    pairs = list(zip(sys.argv[1::2], map(Path, sys.argv[2::2]), strict=True))
    for spec, folder in pairs:
        task = load_task(spec)
        file = json.loads((folder / "result.json").read_text())["recommended"] + ".json"
        controller = load_controller(folder / "controllers" / file)
        bounds = load_certificate(folder / "certificates" / file, task, controller).bounds
        batches = [worst_measures(task, controller, 2500, seed) for seed in range(-(-40 // len(pairs)))]
        for name, bound in bounds.items():
            worst = max(batch[name] for batch in batches)
            print(f"{spec}, {2500 * len(batches):,} cases: {name} {worst:.4g} of {bound:g}", flush=True)
            assert worst <= bound * (1 + 1e-9)
