"""What a proof for a spec must cover."""

import numpy as np

from gym_lyapunov.files import digest
from gym_lyapunov.plants import ProofScope
from gym_lyapunov.symbolic import trace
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
    """A digest of the outputs, the sensors' delays and the angles that wrap, or None if there are none."""
    delays = {name: sensor.delay for name, sensor in spec.sensed.items() if sensor.delay}
    named = {name: sensor.delay_parameter for name, sensor in spec.sensed.items() if sensor.delay_parameter}
    further = [{"delay_parameters": named, "wrap": sorted(spec.wrap)}] if named or spec.wrap else []
    if not (delays or spec.outputs or further):
        return None
    readout = spec.plant.readout
    outputs = readout.traced(spec.outputs)
    if not set(spec.outputs) & set(readout.direct):  # stored certificates hold the digest of a function of x alone
        outputs = trace(
            lambda x: readout(spec.outputs, x, np.zeros(spec.plant.n_inputs), spec.plant.params), spec.plant.n_states
        )
    return digest([sorted(delays.items()), spec.outputs, outputs.tape.digest(), *further])


def _conditions(spec: Spec) -> str | None:
    """A digest of the scenarios, the sensors' resolutions and the bands that are not plain, if there are any."""
    steps = sorted((name, sensor.resolution) for name, sensor in spec.sensed.items() if sensor.resolution)
    scenarios = [scenario.model_dump(mode="json") for scenario in spec.scenarios.values()]
    banded = [[each.signal, each.scenarios] for each in spec.objectives.values() if each.settles and scenarios]
    others = [each.model_dump(mode="json") for each in spec.objectives.values() if each.settles and not each.is_plain]
    return digest([steps, scenarios, banded, *others]) if steps or scenarios or others else None
