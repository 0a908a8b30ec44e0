"""The search for the simplest transfer functions that predict an output."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gym_lyapunov.identification.experiment import Experiment
from gym_lyapunov.identification.least_squares import cost_of, fitted, linearised, normal_equations, solved
from gym_lyapunov.identification.model import FittedModel, Role
from gym_lyapunov.identification.records import Record, excerpts
from gym_lyapunov.identification.transfer_functions.model import N_SEGMENTS, Beginning, TransferModel
from gym_lyapunov.identification.transfer_functions.scan import Guess, Unexplained, best_guess, lag_grid, resonance_grid
from gym_lyapunov.identification.transfer_functions.shapes import (
    LAG,
    LAGGING_INTEGRATOR,
    RESONANCE,
    SHAPES,
    Shape,
)
from gym_lyapunov.identification.validation import CrossValidation, cross_validate_together, leaves_only_noise, simplest
from gym_lyapunov.plants.plant import MAX_STATES

_SCANNED_ROWS = 4000
_EVALUATIONS = 20
_FITS_FROM_REST = 0.2  # of the output's standard deviation
_QUIET_SAMPLES = 6
_TREND_ERRORS = 3  # standard errors of a slope
_SLOW_TREND = 0.2  # of the speed that would cross the output's range in a record
_WORTH_A_CURVE = 0.03  # of the output's standard deviation: a curve that explains less is lost in the ranges
_LEAST_LAG_RATIO = 2.0  # closer lags cannot be told apart, and a damping ratio near 1 stands for both
_RINGS_BELOW = 0.7  # a damping ratio
_TRAVEL_FOR_A_CURVE = 3  # times an input's range, in all
_TRAVEL_FOR_A_DRIFT = 1.9  # likewise, so up and back
_WORTH_A_DRIFT = 0.4  # the factor on the sum of squares
_SECOND_LAGS = (0.05, 0.3)  # of the first
_LEADS = (-0.5, 0.3, 2.0)  # of the plant's time constant
_LAGS_BESIDE_A_RESONANCE = (0.5, 3.0)  # of one over its frequency


def transfer_candidates(experiment: Experiment, output: int) -> list[CrossValidation]:
    """Fit transfer functions of every shape to one output, and then try static curves.

    Args:
        experiment: The experiment.
        output: The index of the output.

    Returns:
        All that were fitted, cross-validated on the same folds.
    """
    no_effects = TransferModel(experiment, output, (None,) * len(experiment.inputs))
    candidates: list[FittedModel] = []
    for beginning in _beginnings(experiment):
        candidates += _of_every_shape(FittedModel(replace(no_effects, beginning=beginning), experiment.records, {}))
        validations = cross_validate_together(candidates)
        chosen = simplest(validations)
        if leaves_only_noise(chosen.estimate):
            break
        # A free state would otherwise stand in for whatever slow thing the model lacks.
        if chosen.error < _FITS_FROM_REST and all(_looks_at_rest(record, output) for record in experiment.records):
            break
    if drifting := _beside_a_drift(simplest(validations).estimate, candidates):
        candidates += drifting
        validations = cross_validate_together(candidates)
    for _ in range(2):  # at an input and at the output, in either order
        straight = simplest(validations)
        if straight.error < _WORTH_A_CURVE or leaves_only_noise(straight.estimate):
            break
        models = _with_another_curve(_model(straight.estimate))
        curved = [fitted(straight.estimate.of(each), evaluations=_EVALUATIONS) for each in models]
        best = simplest(with_curves := cross_validate_together([straight.estimate, *curved]))
        if with_curves[0].error ** 2 - best.error**2 < _WORTH_A_CURVE**2:
            break
        candidates += [best.estimate, *_of_every_shape(best.estimate)]  # a shape may have stood in for the curve
        validations = cross_validate_together(candidates)
    return validations


def first_guess(experiment: Experiment, output: int, source: int) -> Guess:
    """Describe one input's effect on one output roughly, as a `RESONANCE` from any state, without a fit."""
    model = TransferModel(experiment, output, (None,) * len(experiment.inputs), Beginning.ANYWHERE)
    targets = _targets(FittedModel(model, experiment.records, {}), source)
    return best_guess(RESONANCE, resonance_grid(targets), targets)


def _model(estimate: FittedModel) -> TransferModel:
    assert isinstance(estimate.model, TransferModel)
    return estimate.model


def _beginnings(experiment: Experiment) -> Iterator[Beginning]:
    yield Beginning.AT_REST
    others = [record for record in experiment.records if not record.is_a_step]
    if any(record.first_input.any() for record in others):
        yield Beginning.AT_REST_AT_ZERO
    if others:
        yield Beginning.ANYWHERE


def _beside_a_drift(chosen: FittedModel, candidates: Sequence[FittedModel]) -> list[FittedModel]:
    """Every shape again, if a drift explains most of what is left. Only an input that comes back can tell one."""
    if (chosen.model.experiment.input_travel < _TRAVEL_FOR_A_DRIFT).any():
        return []
    plain = [each for each in candidates if _model(each).beginning is _model(chosen).beginning]
    starts = [each for each in (chosen, *plain[:1]) if not _model(each).integrates]
    for start in starts:  # the chosen one may imitate the drift with a slow lag, which a single lag cannot
        drifting = fitted(start.of(replace(_model(start), drifts=True)), evaluations=_EVALUATIONS)
        if cost_of(drifting) < _WORTH_A_DRIFT * cost_of(start):
            return _of_every_shape(drifting)
    return []


def _looks_at_rest(record: Record, output: int) -> bool:
    """Whether an output shows no trend while the inputs have not yet moved, if that lasts long enough to tell."""
    has_moved = ~np.isclose(record.u, record.first_input, rtol=1e-9, atol=0).all(axis=1)
    times, values = record.samples[output]
    is_before = times <= record.times[has_moved.argmax()]
    if is_before.sum() < _QUIET_SAMPLES:
        return False
    (slope, _), covariance = np.polyfit(times[is_before] - times[0], values[is_before], 1, cov=True)
    mean_speed = np.ptp(values) / np.ptp(times)
    return bool(abs(slope) <= max(_TREND_ERRORS * np.sqrt(covariance[0, 0]), _SLOW_TREND * mean_speed))


def _with_another_curve(model: TransferModel) -> Iterator[TransferModel]:
    """A spec has one curve for each input, so those are tried only where no other output would need its own.

    No curve is tried after a single step, whose response any shape could be bent to fit.
    """
    experiment = model.experiment
    u = np.vstack([record.u for record in experiment.records])
    extents = experiment.input_extent.T
    counts = [np.histogram(column, 2 * N_SEGMENTS, tuple(ends))[0] for column, ends in zip(u.T, extents, strict=True)]
    has_levels = [np.count_nonzero(each > len(u) / 100) >= N_SEGMENTS for each in counts]
    if not model.curved_output and (experiment.input_travel.max() > _TRAVEL_FOR_A_CURVE or any(has_levels)):
        yield replace(model, curved_output=True)
    for source, _ in model.elements():
        if len(experiment.outputs) == 1 and source not in model.curved_inputs and has_levels[source]:
            yield replace(model, curved_inputs=(*model.curved_inputs, source))


def _of_every_shape(estimate: FittedModel) -> list[FittedModel]:
    """With several inputs, each in turn gets its shape while the others keep theirs. The last one's are given."""
    model = _model(estimate)
    experiment = model.experiment
    sources = list(range(len(model.shapes)))
    highest_order = MAX_STATES // (len(sources) * len(experiment.outputs))
    shapes = [each for each in SHAPES if each.n_modes + each.integrates <= highest_order]
    if len(sources) == 1:
        return _with_each(estimate, 0, shapes)
    sources.sort(key=lambda source: _best_lag(_targets(estimate, source)).left)  # the strongest first
    for source in sources:
        if model.shapes[source] is None:
            estimate = min(_with_each(estimate, source, [LAG]), key=cost_of)
    candidates = []
    for source in sources:
        # A weak, slow coupling looks like an integrator, but an output that levels off under one input does under all.
        may_integrate = source == sources[0] or _model(estimate).integrates
        candidates = _with_each(estimate, source, [each for each in shapes if may_integrate or not each.integrates])
        without = _model(estimate).with_shape(source, None)
        if any(without.shapes) and source not in without.curved_inputs:
            candidates.append(fitted(_with_its_offsets(estimate.of(without)), evaluations=_EVALUATIONS))
        estimate = simplest(cross_validate_together(candidates)).estimate
    return candidates


def _with_each(estimate: FittedModel, source: int, shapes: Sequence[Shape]) -> list[FittedModel]:
    """Fit each of some shapes for one input, from a scan about the best lag and the best resonance."""
    model = _model(estimate)
    targets = _targets(estimate, source)
    guesses = {LAG: _best_lag(targets)}
    found = []
    for shape in shapes:
        if shape not in guesses:
            guesses[shape] = best_guess(shape, _grid(shape, guesses, targets), targets)
        guess = guesses[shape]
        first = {"gain": guess.gain, "delay": guess.delay, **dict(zip(shape.names, guess.constants, strict=True))}
        start = estimate.of(model.with_shape(source, shape))
        start = start.changed({name + model.suffix(source): value for name, value in first.items()})
        result = fitted(_with_its_offsets(start), evaluations=_EVALUATIONS)
        values = [result.values[name + model.suffix(source)] for name in shape.names]
        if not shape.has_a_zero:
            guesses[shape] = guess._replace(constants=tuple(map(math.log, values)))
        if _is_plausible(dict(zip(shape.names, values, strict=True)), model.experiment):
            found.append(result)
    return _without_needless_integrators(found, source)


def _is_plausible(constants: dict[str, float], experiment: Experiment) -> bool:
    """A resonance must ring within a record. A slower one only imitates some curve."""
    if "lag2" in constants:
        return constants["lag"] >= _LEAST_LAG_RATIO * constants["lag2"]
    return constants.get("damping", 1.0) > _RINGS_BELOW or constants["frequency"] * experiment.longest > 2 * math.pi


def _without_needless_integrators(estimates: list[FittedModel], source: int) -> list[FittedModel]:
    """An integrator has fewer unknowns than a lag, but that is no reason to prefer it to one that the logs show."""

    def integrates(estimate: FittedModel) -> bool:
        return any(shape.integrates for place, shape in _model(estimate).elements() if place == source)

    def levels_off(estimate: FittedModel) -> bool:
        model = _model(estimate)
        lag = estimate.values.get(f"lag{model.suffix(source)}", np.inf)
        return not integrates(estimate) and lag < model.experiment.longest

    least = min(map(cost_of, filter(levels_off, estimates)), default=np.inf)
    return [each for each in estimates if not integrates(each) or cost_of(each) < least]


def _best_lag(targets: Sequence[Unexplained]) -> Guess:
    return best_guess(LAG, lag_grid(targets), targets)


def _grid(shape: Shape, guesses: dict[Shape, Guess], targets: Sequence[Unexplained]) -> list[tuple[float, ...]]:
    """The simple shapes get a whole grid. The others get a few points about the simpler ones' optima."""
    if not shape.names:
        return [()]
    if shape == LAGGING_INTEGRATOR:
        return lag_grid(targets)
    if shape.resonates and not (shape.lags or shape.has_a_zero):
        return resonance_grid(targets)
    (lag,) = guesses[LAGGING_INTEGRATOR if shape.integrates else LAG].constants
    points: list[tuple[float, ...]] = [(lag,)]
    if shape.lags == 2:
        points = [(lag, lag + math.log(ratio)) for ratio in _SECOND_LAGS]
    if shape.resonates:
        points = [guesses[RESONANCE].constants]
    if shape.resonates and shape.lags:
        lags = [lag, *(math.log(ratio) - points[0][0] for ratio in _LAGS_BESIDE_A_RESONANCE)]
        return [(each, *points[0]) for each in lags] + [(lag, *each) for each in resonance_grid(targets)[::2]]
    if shape.has_a_zero:
        if shape.lags == 2:  # a lead hides the slow lag from a fit without one
            points += [(lag + math.log(ratio), lag) for ratio in (4, 15)]
        times = [math.exp(-point[0] if shape.resonates else point[0]) for point in points]
        return [(*point, ratio * time) for point, time in zip(points, times, strict=True) for ratio in (0, *_LEADS)]
    return points


def _targets(estimate: FittedModel, source: int) -> list[Unexplained]:
    """What the other inputs leave unexplained, before the output's curve and after the input's."""
    model = _model(estimate)
    others = estimate.of(model.with_shape(source, None))
    input_curve = model.curve(estimate.coordinates, source)
    output_curve = model.curve(estimate.coordinates, None)
    targets = []
    for record in excerpts(estimate.records, _SCANNED_ROWS):
        explained = _model(others).linear_part(others.coordinates[others.places(record)], record)
        change = input_curve(record.u[:, source]) - input_curve(model.input_before(record)[source])
        left = output_curve.inverse(record.y[:, model.output]) - explained
        targets.append(Unexplained(record, np.asarray(change), np.asarray(left), model.is_at_rest(record)))
    return targets


def _with_its_offsets(estimate: FittedModel) -> FittedModel:
    """Solve for each record's offset and state, in which the model is linear, or nearly so."""
    free = estimate.is_free & estimate.having(Role.OFFSET, Role.STATE)
    equations = normal_equations(linearised(estimate, free), free.sum())
    coordinates = estimate.coordinates.copy()
    coordinates[free] -= estimate.scales[free] * solved(equations.matrix, equations.gradient)
    return estimate.at(coordinates)
