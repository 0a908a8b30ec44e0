"""Predicting data that a model was not fitted to."""

import numpy as np

from gym_lyapunov.identification.least_squares import cost_of, fitted
from gym_lyapunov.identification.model import FittedModel, Role
from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.validation import N_FOLDS, folds_for

_REFITS = 4  # evaluations for each fold, which starts near its optimum
_STATE_ROWS = 50  # of a test, from which its first state is found
_STATE_FRACTION = 0.04  # of its rows, if that is more
_BETTER_BEGINNING = 0.5  # the factor on the squares by which a freer way to begin must gain


def held_out_predictions(estimate: FittedModel) -> list[np.ndarray]:
    """Predict each fold by a model that is fitted anew without it. The result has an array for each record.

    The first states stay as they are, since only the fold that holds the first rows can tell them.
    """
    not_a_state = ~estimate.having(Role.STATE)
    folds = folds_for(estimate)
    predictions = [np.zeros((len(record), len(estimate.model.outputs))) for record in estimate.records]
    for fold in range(N_FOLDS):
        without = fitted(estimate, not_a_state, _REFITS, rows=[own != fold for own in folds])
        for record, own, predicted in zip(estimate.records, folds, predictions, strict=True):
            predicted[own == fold] = without.predict(record)[own == fold]
    return predictions


def state_rows(record: Record) -> int:
    """Count the rows at the start of a test from which its first state is found."""
    return min(max(_STATE_ROWS, int(_STATE_FRACTION * len(record))), len(record) // 3)


def prediction_of_a_test(estimate: FittedModel, record: Record) -> np.ndarray:
    """Simulate a record that an estimate has not seen. Only its first state is fitted, to its first rows.

    Args:
        estimate: The estimate. Its records' mean offsets serve for this one too.
        record: The record.

    Returns:
        The outputs, of shape (rows, outputs).
    """
    own_offsets = {
        name for (number, name), own in estimate.unknowns.items() if number is not None and own.role is Role.OFFSET
    }
    known = estimate.by_key
    for name in own_offsets:
        known[record.number, name] = estimate.mean_of_own(name)
    chosen = None
    for model, roles in estimate.model.for_a_test(record):
        start = FittedModel(model, [record.head(state_rows(record))], known)
        is_own = np.array([number is not None for number, _ in start.unknowns])
        found = fitted(start, is_own & start.having(*roles))
        if chosen is None or cost_of(found) < _BETTER_BEGINNING * cost_of(chosen):
            chosen = found
    assert chosen is not None
    return chosen.on([record]).predict(record)
