"""The search for the parameters of the user's equations, from several starts.

A simulation that oscillates or diverges has many local minima. An observer that pulls it towards the data has few, so
it leads the way. For an unstable plant it stays and its gain is fitted too, which is the prediction-error method.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.identification.equations.structure import GreyBoxProblem
from gym_lyapunov.identification.least_squares import cost_of, error_of, fitted
from gym_lyapunov.identification.model import FittedModel, Role
from gym_lyapunov.identification.records import excerpts
from gym_lyapunov.identification.state_space import StateSpaceModel
from gym_lyapunov.identification.transfer_functions.search import first_guess
from gym_lyapunov.identification.validation import CrossValidation, cross_validate_together, leaves_only_noise
from gym_lyapunov.linear.gramians import fading_gramians
from gym_lyapunov.linear.riccati import riccati_costs
from gym_lyapunov.plants.integration.integrators import RK4, Integrator, Rosenbrock, halved

_N_STARTS = 8
_N_AGREEING = 3  # starts that end on the best fit, after which no more are tried
_FITS_AT_ALL = 0.3  # of the outputs' standard deviations
_SAME_FIT = 0.01  # of the sum of squares
_SCATTER = math.log(2.5)  # the standard deviation of the starts, in each parameter's coordinate
_FIRST_ROWS = 2000
_OBSERVED_EVALUATIONS = 12
_FIRST_EVALUATIONS = 25
_OBSERVER_TIME = 10  # samples
_STATE_NOISE = 1e-9  # so that a state which no input reaches is observed too
_GROWTH = 3.0  # e-foldings over a record, beyond which a plant counts as unstable
_MOST_SUBSTEPS = 8  # of RK4; a stiffer plant gets the Rosenbrock method
_ACCURATE = 0.002  # of an output's standard deviation
_MOST_REFINEMENTS = 3


def equation_candidates(structure: GreyBoxProblem) -> list[CrossValidation]:
    """Fit the free parameters: alone, with the inputs' dead times, with offsets, and with both.

    Args:
        structure: The plant and the experiment.

    Returns:
        The four estimates, cross-validated on the same folds.

    Raises:
        InputError: If no start can be simulated.
    """
    nominal = {each.name: float(each.value(each.first)) for each in structure.shared}
    integrator = structure.plant.fixed_integrator or _integrator(structure, nominal)
    model = structure.model(integrator, nominal)
    delays = [name for name in structure.delays if name not in structure.free]
    offsets = model.named(Role.OFFSET)
    best = _best_start(structure, model.holding(offsets))
    best = _accurate(structure, best.on(structure.experiment.records), integrator)
    whole = _model(best)
    whole = replace(whole, states=structure.first_states(best.values))
    variants = [
        replace(whole.holding([*delays, *offsets]), name="your equations"),
        replace(whole.holding(offsets), name="your equations with dead time"),
        replace(whole.holding(delays), name="your equations with offsets"),
        replace(whole, name="your equations with dead time and offsets"),
    ]
    return cross_validate_together([_with_whole_delays(structure, fitted(best.of(each))) for each in variants])


def is_observed(estimate: FittedModel) -> bool:
    """Tell whether an estimate of the user's equations keeps an observer, as that of an unstable plant does."""
    return any(each.role is Role.COEFFICIENT for each in estimate.free_unknowns)


def _model(estimate: FittedModel) -> StateSpaceModel:
    assert isinstance(estimate.model, StateSpaceModel)
    return estimate.model


def _integrator(structure: GreyBoxProblem, values: dict[str, float]) -> Integrator:
    """A first choice, by the fastest mode."""
    with np.errstate(all="ignore"):
        poles = np.linalg.eigvals(np.nan_to_num(structure.linearised(values)[0])) + 0j
        stiffness = float(np.abs(np.log(poles + np.finfo(float).tiny)).max())
    substeps = math.ceil(max(2 * stiffness, 1))
    return RK4(substeps) if substeps <= _MOST_SUBSTEPS else Rosenbrock.graded(2, stiffness)


def _starts(structure: GreyBoxProblem, model: StateSpaceModel) -> Iterator[FittedModel]:
    """The user's guess first. Every other one has the dead times that a second-order model would have."""
    experiment = structure.experiment
    given = FittedModel(model, excerpts(experiment.records, _FIRST_ROWS), {})
    yield given
    rng = np.random.default_rng(0)
    scanned = {name: first_guess(experiment, 0, source).delay for source, name in enumerate(structure.delays)}
    for number in range(1, _N_STARTS):
        scatter = _SCATTER * (number > 1)
        parameters = (each for each in model.shared if each.role is Role.PARAMETER)
        start = given.changed({each.name: rng.normal(each.first, scatter * each.scale) for each in parameters})
        start = start.changed(scanned) if number % 2 else start
        yield start.of(replace(model, states=structure.first_states(start.values)))


def _best_start(structure: GreyBoxProblem, model: StateSpaceModel) -> FittedModel:
    """An observer makes any error small, so a free run that fits at all comes before every estimate that needs one."""
    ranked = []
    for start in _starts(structure, model):
        found = _from(structure, start)
        cost = cost_of(found)
        ranked.append((is_observed(found) or error_of(found) > _FITS_AT_ALL, cost, found))
        _, least, best = min(ranked, key=lambda each: each[:2])
        n_agreeing = sum(least <= each[1] <= (1 + _SAME_FIT) * least for each in ranked)
        if np.isfinite(least) and (n_agreeing >= _N_AGREEING or (not is_observed(best) and leaves_only_noise(best))):
            break
    if not np.isfinite(least):
        raise InputError(
            "no start could be simulated over the log: the equations gave no numbers, or ran away. Give first "
            "guesses nearer the truth under params, check the units of the columns, and guard each root as in "
            "np.sqrt(np.maximum(x, 0))."
        )
    return best


def _from(structure: GreyBoxProblem, start: FittedModel) -> FittedModel:
    observed = fitted(_with_an_observer(structure, start, is_fitted=False), evaluations=_OBSERVED_EVALUATIONS)
    if _is_unstable(structure, observed.of(start.model)):
        observed = fitted(_with_an_observer(structure, observed, is_fitted=True), evaluations=_FIRST_EVALUATIONS)
        if _is_unstable(structure, observed.of(start.model)):
            return observed
    return fitted(min(observed.of(start.model), start, key=cost_of), evaluations=_FIRST_EVALUATIONS)


def _is_unstable(structure: GreyBoxProblem, estimate: FittedModel) -> bool:
    """Whether its linearisation grows, and its free run leaves the data."""
    radius = np.abs(np.linalg.eigvals(np.nan_to_num(structure.linearised(estimate.values)[0]))).max()
    grows = radius > math.exp(_GROWTH * structure.experiment.dt / structure.experiment.longest)
    return bool(grows and error_of(estimate) > 1)


@np.errstate(all="ignore")
def _with_an_observer(structure: GreyBoxProblem, estimate: FittedModel, is_fitted: bool) -> FittedModel:
    """A Kalman filter for input noise. The sensors' variance is what that noise causes in `_OBSERVER_TIME` samples."""
    a, b, c = map(np.nan_to_num, structure.linearised(estimate.values))
    process = b @ b.T + _STATE_NOISE * np.square(b).sum() * np.eye(len(a))
    reach = fading_gramians(a, process, np.array([[_OBSERVER_TIME]]))[0]
    sensors = np.diag(np.diag(c @ reach @ c.T) + np.finfo(float).tiny)
    covariance = riccati_costs(a.T, c.T, process[None], sensors[None])[0]
    gain = np.nan_to_num(covariance @ c.T @ np.linalg.pinv(np.nan_to_num(c @ covariance @ c.T + sensors)))
    gains = dict(zip(structure.observer, gain.flat, strict=True))
    model = _model(estimate)
    shared = []
    for each in model.shared:
        if each.name in gains:
            each = each._replace(first=each.scale * gains[each.name], low=-np.inf, high=np.inf)
            each = each if is_fitted else each.fixed()
        shared.append(each)
    return estimate.of(replace(model, unknowns=shared))


def _accurate(structure: GreyBoxProblem, estimate: FittedModel, integrator: Integrator) -> FittedModel:
    """Halve the integrator's steps for as long as that changes the prediction. The offsets are then set free."""
    shared = [
        given if given.role is Role.OFFSET else own
        for given, own in zip(structure.shared, estimate.model.shared, strict=True)
    ]
    for _ in range(0 if structure.plant.fixed_integrator else _MOST_REFINEMENTS):
        integrator = halved(integrator)
        simulation = structure.model(integrator, estimate.values).simulation
        finer = estimate.of(replace(_model(estimate), simulation=simulation))
        record = excerpts(estimate.records, _FIRST_ROWS)[0]
        difference = (finer.predict(record) - estimate.predict(record)) / structure.experiment.output_scales
        if np.square(difference).mean() < _ACCURATE**2:
            break
        estimate = fitted(finer)
    return estimate.of(replace(_model(estimate), unknowns=shared))


def _with_whole_delays(structure: GreyBoxProblem, estimate: FittedModel) -> FittedModel:
    """A discrete plant has no time between its samples."""
    if structure.plant.method != "discrete":
        return estimate
    dt = structure.plant.dt
    whole = estimate.changed({name: dt * round(estimate.values[name] / dt) for name in structure.delays})
    return fitted(whole.of(_model(estimate).holding(structure.delays, whole)))
