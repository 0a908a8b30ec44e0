"""Gramians over a limited time, which tell how far inputs move a plant, or how clearly sensors show it."""

import numpy as np

_TIME_CONSTANTS = 20  # after which the terms no longer count


def fading_gramians(a: np.ndarray, terms: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Sum `A^k Q A'^k` over all k, with a weight that fades. Any growth of A is taken out, so the sum is finite.

    Args:
        a: The state matrix, of shape (n, n).
        terms: Q, of shape (n, n) or (batch, n, n). It is `B B'` for the controllability Gramian. For that of
            observability it is `C' C`, and `a` is transposed.
        times: The time constant with which the responses fade, in samples, of shape (batch, 1).

    Returns:
        The sums, of shape (batch, n, n).
    """
    growth = max(np.abs(np.linalg.eigvals(a)).max(), 1.0)
    power = a / growth * np.exp(-1 / times)[..., None]
    total = np.broadcast_to(terms, power.shape)
    for _ in range(int(np.log2(max(_TIME_CONSTANTS * times.max(), len(a)))) + 1):  # each pass doubles the terms
        total = total + power @ total @ power.mT
        power = power @ power
    return np.asarray(total)
