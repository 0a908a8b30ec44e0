"""A task's own copy of its plant: with an integrator that suits the task, and with what a proof must cover."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.files import digest
from gym_lyapunov.plants import Plant, ProofScope
from gym_lyapunov.plants.adapters.fidelity import require_same_values

if TYPE_CHECKING:
    from gym_lyapunov.tasks.task import Task

_SPREAD = 45  # cases that stand for all


def sampled_plant(task: "Task") -> Plant:
    plant, settings = task.plant, task.case_layout.resolve_all(task.spread_of_cases)
    points = np.vstack([task.visited, np.hstack([settings.x, settings.after])])
    with_inputs = np.insert(points, [plant.n_states] * plant.n_inputs, task.operating_point.u, axis=1)
    require_same_values(plant.physics, with_inputs, task.varied)
    proof_scope = ProofScope(
        starts=task.starts,
        target=task.operating_point.x,
        bands=task.bands,
        sensing=_sensing(task),
        ranges=dict(task.uncertain),
        conditions=_conditions(task),
        objectives=digest([task.horizon, [each.model_dump(mode="json") for each in task.objectives.values()]]),
        noisy=task.case_layout.noisy,
    )
    return replace(
        plant.sampled_for(points, task.varied, task.operating_point.u, task.scored_steps), proof_scope=proof_scope
    )


def spread_of_cases(task: "Task") -> np.ndarray:
    """The equilibrium, corners of the boxes, and points on the way from those to rest, in a shuffled order."""
    rng, n = np.random.default_rng(0), task.plant.n_states
    low, high = task.boxes[np.arange(_SPREAD) % len(task.boxes)].swapaxes(0, 1)
    cases = np.asarray(np.where(rng.random(low.shape) < 0.5, high, low))
    on_the_way = np.arange(_SPREAD) >= _SPREAD * 2 // 3
    cases[on_the_way, :n] += (task.operating_point.x - cases[on_the_way, :n]) * rng.random((on_the_way.sum(), 1))
    return np.vstack([task.nominal_cases(task.operating_point.x[None]), *task.boxes, rng.permutation(cases)])


def _sensing(task: "Task") -> str | None:
    delays = {name: sensor.delay for name, sensor in task.sensed.items() if sensor.delay}
    if not (delays or task.outputs):
        return None
    return digest([sorted(delays.items()), task.outputs, task.plant.readout.traced(task.outputs).tape.digest()])


def _conditions(task: "Task") -> str | None:
    steps = sorted((name, sensor.resolution) for name, sensor in task.sensed.items() if sensor.resolution)
    scenarios = [scenario.model_dump(mode="json") for scenario in task.scenarios.values()]
    banded = [[each.signal, each.scenarios] for each in task.objectives.values() if each.settles and scenarios]
    return digest([steps, scenarios, banded]) if steps or scenarios else None
