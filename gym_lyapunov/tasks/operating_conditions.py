"""The operating conditions on which a spec's scenarios begin and end."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.tasks.spec import Spec
from gym_lyapunov.trim import OperatingPoints, Trim
from gym_lyapunov.trim.newton import find_zero

MOST_CORNER_POINTS = 4096  # of more corners than this, a sample stands for all


def corner_conditions(spec: Spec, trim: Trim, scenario: str | None = None) -> np.ndarray:
    """The corners of the conditions on which a scenario ends.

    Args:
        spec: The spec.
        trim: Its trim problem.
        scenario: The scenario's name. None stands for the steady operation in which scenarios begin.

    Returns:
        Rows of the varied parameters, and then the moved set-points.
    """
    spans = {name: (value, value) for name, value in zip(trim.varied, trim.nominal_params.tolist(), strict=True)}
    spans |= spec.uncertain
    targets = {name: (trim.set_points[name],) * 2 for name in trim.moved}
    if scenario is not None:
        spans |= spec.scenarios[scenario].params
        targets |= {name: profile.values[-1] for name, profile in spec.scenarios[scenario].target.items()}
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
    for scenario, (side, extreme) in itertools.product(spec.scenarios.values(), enumerate((np.min, np.max))):
        signals = dict(zip(spec.signals, nominal, strict=True))
        signals |= {name: extreme(profile.values) for name, profile in scenario.target.items()}
        params = dict(zip(varied, plant.parameter_values(varied), strict=True))
        params |= {name: ends[side] for name, ends in scenario.params.items()}
        point = find_zero(equations, np.array([*signals.values(), *params.values()]), free, width)
        if point is not None and plant.inside(point[: plant.n_states]):
            rows = np.vstack([rows, [*point[: plant.n_states], *params.values()]])
    return rows
