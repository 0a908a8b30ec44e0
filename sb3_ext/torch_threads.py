"""Keeping torch to one thread, where its results would depend on their number."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Run a block with one torch thread, and then restore their number."""
    before = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(before)
