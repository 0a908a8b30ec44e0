"""The operating conditions on which a spec's scenarios begin and end."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.signals import Ends
from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.tasks.spec import Spec
from gym_lyapunov.trim import OperatingPoints, Trim
from gym_lyapunov.trim.newton import find_zero

MOST_CORNER_POINTS = 4096  # of more corners than this, a sample stands for all


def corner_conditions(spec: Spec, trim: Trim, scenario: str | None = None) -> np.ndarray:
    """The corners of the conditions on which a scenario ends, and then of those on which it begins.

    Args:
        spec: The spec.
        trim: Its trim problem.
        scenario: The scenario's name. None stands for the steady operation in which scenarios usually begin.

    Returns:
        Rows of the varied parameters, and then the moved set-points.
    """
    own = Scenario() if scenario is None else spec.scenarios[scenario]
    corners = _corners(spec, trim, own.parameter_levels, own.target_levels)
    if not (own.origin or own.first_parameters):
        return corners
    return np.vstack([corners, _corners(spec, trim, own.first_parameters, own.origin)])


def _corners(spec: Spec, trim: Trim, params: Mapping[str, Ends], set_points: Mapping[str, Ends]) -> np.ndarray:
    spans = {name: (value, value) for name, value in zip(trim.varied, trim.nominal_params.tolist(), strict=True)}
    spans |= {**spec.uncertain, **params}
    targets = {name: set_points.get(name, (trim.set_points[name],) * 2) for name in trim.moved}
    values = [sorted(set(ends)) for ends in (*spans.values(), *targets.values())]
    if np.prod([float(len(each)) for each in values]) <= MOST_CORNER_POINTS:
        return np.array(list(itertools.product(*values)))
    rng = np.random.default_rng(0)
    return np.column_stack([rng.choice(each, MOST_CORNER_POINTS) for each in values])


def corner_points(spec: Spec, trim: Trim) -> OperatingPoints:
    """Solve for the equilibria at the corners of a spec's operating conditions.

    Args:
        spec: The spec.
        trim: Its trim problem.

    Returns:
        The nominal equilibrium first, and then that at each distinct corner of `uncertain` and of each scenario's end.
    """
    corners = [corner_conditions(spec, trim, name) for name in (None, *spec.scenarios)]
    rows = np.vstack([trim.nominal_conditions, *corners])
    return trim.at(np.array(list(dict.fromkeys(map(tuple, rows)))))


def extreme_equilibria(
    spec: Spec, nominal: np.ndarray, set_points: Mapping[str, float], varied: Sequence[str]
) -> np.ndarray:
    """Solve for each scenario's equilibria with all its values at their lowest, and with all at their highest.

    These give the states their scales, so they are found without a `Trim`, which needs those.

    Args:
        spec: The spec.
        nominal: The signals at the nominal equilibrium.
        set_points: The nominal value of each signal that has one.
        varied: The names of the parameters that vary.

    Returns:
        Rows of the state and then the varied parameters, for the equilibria that lie within the limits.
    """
    plant = spec.plant
    rows = np.zeros((0, plant.n_states + len(varied)))
    if not spec.scenarios:
        return rows
    limits = np.hstack([plant.state_limits, unbounded(len(spec.outputs)), plant.input_limits])
    width = np.r_[np.ptp(window(limits), axis=0), np.ones(len(varied))]
    free = np.array([name not in set_points for name in spec.signals] + [False] * len(varied))
    equations = plant.equilibrium_equations(varied, spec.outputs)
    conditions = [(scenario.target, scenario.params) for scenario in spec.scenarios.values()]
    extents = [[{name: signal.extent for name, signal in part.items()} for part in each] for each in conditions]
    extents += [[scenario.origin, {}] for scenario in spec.scenarios.values() if scenario.origin]
    for (targets, loads), side in itertools.product(extents, (0, 1)):
        signals = dict(zip(spec.signals, nominal, strict=True))
        signals |= {name: ends[side] for name, ends in targets.items()}
        params = dict(zip(varied, plant.parameter_values(varied), strict=True))
        params |= {name: ends[side] for name, ends in loads.items()}
        point = find_zero(equations, np.array([*signals.values(), *params.values()]), free, width)
        if point is not None and plant.inside(point[: plant.n_states]):
            rows = np.vstack([rows, [*point[: plant.n_states], *params.values()]])
    return rows
