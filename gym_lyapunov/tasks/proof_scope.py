"""What a proof for a spec must cover."""

import numpy as np

from gym_lyapunov.files import digest
from gym_lyapunov.plants import ProofScope
from gym_lyapunov.tasks.spec import Spec


def proof_scope(spec: Spec, starts: np.ndarray, target: np.ndarray) -> ProofScope:
    """Collect what a proof for a spec must cover, against which a stored certificate is checked.

    Args:
        spec: The spec.
        starts: Its boxes of start states, of shape (boxes, 2, n_states).
        target: The state at its nominal equilibrium, of shape (n_states,).

    Returns:
        The scope.
    """
    return ProofScope(
        starts=starts,
        target=target,
        bands=spec.bands,
        sensing=_sensing(spec),
        ranges=dict(spec.uncertain),
        conditions=_conditions(spec),
        objectives=digest([spec.horizon, [each.model_dump(mode="json") for each in spec.objectives.values()]]),
        noisy=spec.noisy,
    )


def _sensing(spec: Spec) -> str | None:
    """A digest of the outputs and the sensors' delays, or None if there are none."""
    delays = {name: sensor.delay for name, sensor in spec.sensed.items() if sensor.delay}
    if not (delays or spec.outputs):
        return None
    return digest([sorted(delays.items()), spec.outputs, spec.plant.readout.traced(spec.outputs).tape.digest()])


def _conditions(spec: Spec) -> str | None:
    """A digest of the scenarios and the sensors' resolutions, or None if there are none."""
    steps = sorted((name, sensor.resolution) for name, sensor in spec.sensed.items() if sensor.resolution)
    scenarios = [scenario.model_dump(mode="json") for scenario in spec.scenarios.values()]
    banded = [[each.signal, each.scenarios] for each in spec.objectives.values() if each.settles and scenarios]
    return digest([steps, scenarios, banded]) if steps or scenarios else None
