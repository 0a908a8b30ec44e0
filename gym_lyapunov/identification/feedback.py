"""Telling a log that shows only a controller at work."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gym_lyapunov.errors import InputError
from gym_lyapunov.identification.experiment import Experiment

_ORDER = 3  # of the controller
_DETERMINED = 0.05  # the fraction of an input's unforeseen variance that the outputs leave unexplained
_FORESEEABLE = 1e-6  # of an input's variance, as that of a sine is from its own past
_MOST_ROWS = 20_000
_ROWS_PER_UNKNOWN = 5


def require_excitation(experiment: Experiment) -> None:
    """Refuse logs in which every input is a linear filter of the outputs, as under feedback with a constant set-point.

    A model that is fitted to those is the controller's inverse, and not the plant.
    """
    record = max(experiment.records, key=len).head(_MOST_ROWS)
    n_past = _ORDER + (_ORDER + 1) * len(experiment.outputs)  # so that both regressions have as many unknowns
    if len(record) < _ROWS_PER_UNKNOWN * n_past:
        return
    outputs = sliding_window_view(record.y, _ORDER + 1, axis=0)[n_past - _ORDER :].reshape(len(record) - n_past, -1)
    is_whole = np.isfinite(outputs).all(axis=1)
    for u in record.u.T:
        past, present = np.hsplit(sliding_window_view(u, n_past + 1)[is_whole], [n_past])
        if len(past) < _ROWS_PER_UNKNOWN * n_past:
            return
        unforeseen = _left_by(past, present)
        unexplained = _left_by(np.hstack([past[:, -_ORDER:], outputs[is_whole]]), present)
        if unforeseen <= _FORESEEABLE * u.var() or unexplained >= _DETERMINED * unforeseen:
            return
    inputs, measured = (" and ".join(each.name for each in own) for own in (experiment.inputs, experiment.outputs))
    raise InputError(
        f"{inputs} only follows {measured}, as a controller's output does, so the log tells nothing of the plant. "
        "Log a test with steps of the set-point or of the input, and check which column is the input."
    )


def _left_by(regressors: np.ndarray, target: np.ndarray) -> float:
    """The variance of the residuals of a linear regression."""
    regressors = regressors - regressors.mean(axis=0)
    target = target - target.mean()
    return float(np.var(target - regressors @ np.linalg.lstsq(regressors, target)[0]))
