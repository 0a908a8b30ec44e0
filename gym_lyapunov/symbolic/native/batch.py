"""Running a kernel on many points: in blocks of lanes, over the cores, and in calls short enough for Ctrl-C."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from gym_lyapunov.cores import cores
from gym_lyapunov.symbolic.native.engine import Kernel, host
from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.tape import Tape

_WORTH_OPTIMISING = 3_000_000  # steps of single points, by which the faster code has paid for its compilation
_WORK_PER_THREAD = 5_000_000  # instructions: with less, a thread costs more than it saves
_WORK_PER_CALL = 30_000_000  # instructions: some milliseconds, and under a second if all go to the C library
_WAKE_SECONDS = 0.1  # on Windows, a wait without a timeout does not see Ctrl-C


class Compiled:
    """A tape's kernel. It is first compiled quickly, and again with care once it has had enough work."""

    def __init__(self, tape: Tape, roles: Roles, bits: int) -> None:
        self._tape = tape
        self._roles = roles
        self._bits = bits
        self._kernels: dict[bool, Kernel] = {}
        self._steps = 0

    def kernel_for(self, points: int, steps: int) -> Kernel:
        """For this much more work. A few points stay with the quick kernel, which has fewer lanes to fill."""
        self._steps += points * steps
        fills = points >= host().lanes(self._bits, host().chains).width
        return self.kernel(optimise=fills and self._steps >= _WORTH_OPTIMISING)

    def kernel(self, optimise: bool) -> Kernel:
        if optimise not in self._kernels:
            lanes = host().lanes(self._bits, host().chains if optimise else 1)
            self._kernels[optimise] = Kernel(self._tape, self._roles, lanes, optimise)
        return self._kernels[optimise]


def to_blocks(kernel: Kernel, rows: np.ndarray) -> np.ndarray:
    """(point, value) as (block, value, lane). Spare lanes repeat the last point, so they meet no special values."""
    width = kernel.lanes.width
    blocks = kernel.zeros(-(-len(rows) // width), rows.shape[1])
    points = np.minimum(np.arange(len(blocks) * width), len(rows) - 1)
    blocks[:] = rows[points].reshape(len(blocks), width, rows.shape[1]).swapaxes(1, 2)
    return blocks


def to_rows(blocks: np.ndarray, points: int) -> np.ndarray:
    """(block, ..., lane) as (point, ...)."""
    lanes_second = np.moveaxis(blocks, -1, 1)
    return lanes_second.reshape(len(blocks) * blocks.shape[-1], *blocks.shape[1:-1])[:points]


def stretches(kernel: Kernel, steps: int) -> list[slice]:
    """The steps of one block, cut into calls."""
    longest = max(1, _WORK_PER_CALL // _work_per_step(kernel))
    return [slice(start, min(start + longest, steps)) for start in range(0, steps, longest)]


def share_out(
    kernel: Kernel, blocks: int, steps: int, job: Callable[[slice], Iterator[None]], most: int | None = None
) -> None:
    """Do `job` for slices of the blocks, of at most `most` each. It yields between its calls of the kernel."""
    work = _work_per_step(kernel) * steps
    threads = max(1, min(cores(), blocks, blocks * work // _WORK_PER_THREAD))
    size = max(1, min(-(-blocks // threads), _WORK_PER_CALL // work, most or blocks))
    fractions = [slice(start, start + size) for start in range(0, blocks, size)]
    stopped = threading.Event()

    def work_through(own: list[slice]) -> None:
        for fraction in own:
            for _ in job(fraction):
                if stopped.is_set():
                    return

    if threads == 1:
        work_through(fractions)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(work_through, fractions[thread::threads]) for thread in range(1, threads)]
        try:
            work_through(fractions[::threads])
            while wait(others, _WAKE_SECONDS).not_done:
                pass
        finally:
            stopped.set()
    for other in others:
        other.result()


def _work_per_step(kernel: Kernel) -> int:
    return kernel.work * kernel.lanes.width
