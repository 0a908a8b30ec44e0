"""Logs of plants that SciPy simulates."""

import numpy as np
import pandas as pd
from scipy import signal

FINE = 10  # steps of the true plant in a sample of one second
STEPS = np.repeat([0.0, 10.0, -10.0, 0.0], [40, 190, 190, 180])


def response(numerator, denominator, u, delay=0.0):
    b, a, _ = signal.cont2discrete((numerator, denominator), 1 / FINE)
    arriving = np.r_[np.zeros(round(delay * FINE)), np.repeat(u, FINE)]
    return signal.lfilter(b[0], a, arriving)[: len(u) * FINE : FINE]


def noisy(y, fraction=0.01, seed=0):
    return y + fraction * np.std(y) * np.random.default_rng(seed).normal(size=len(y))


def table(**signals):
    return pd.DataFrame({"time": np.arange(len(next(iter(signals.values())))), **signals})


def lag_log(gain=2.0, lag=25.0, delay=6.5, u=STEPS, seed=0):
    return table(u=40 + u, y=noisy(70 + response([gain], [lag, 1], u, delay), seed=seed))


def random_steps(rows, held, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, rows // held).repeat(held)
