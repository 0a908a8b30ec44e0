"""Running a kernel on many points: in blocks of lanes, over the cores, and in calls short enough for Ctrl-C."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from gym_lyapunov.cores import cores
from gym_lyapunov.symbolic.native.engine import Kernel, host
from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.native.writer import VectorType
from gym_lyapunov.symbolic.tape import Tape

_WORTH_OPTIMISING = 3_000_000  # steps of single points, by which the faster code has paid for its compilation
_WORK_PER_THREAD = 5_000_000  # instructions: with less, a thread costs more than it saves
_WORK_PER_CALL = 30_000_000  # instructions: some milliseconds, and under a second if all go to the C library
_WAKE_SECONDS = 0.1  # on Windows, a wait without a timeout does not see Ctrl-C


class Compiled:
    """A tape's kernels. It is first compiled quickly, and again with optimisation once it has had enough work.

    Args:
        tape: The program.
        roles: Which of its inputs are carried from step to step, and which are fed anew.
        bits: The precision, 32 or 64.
    """

    def __init__(self, tape: Tape, roles: Roles, bits: int) -> None:
        self._tape = tape
        self._roles = roles
        self._bits = bits
        self._kernels: dict[tuple[VectorType, bool], Kernel] = {}
        self._steps = 0

    def kernel_for(self, points: int, steps: int) -> Kernel:
        """Choose the kernel for some work, and add that work to the total so far.

        Args:
            points: The number of runs. A few stay with the quick kernel, which has the fewest lanes to fill.
            steps: The number of steps in each run.

        Returns:
            The optimised kernel if it is worth its compilation, and otherwise the quick one.
        """
        self._steps += points * steps
        quick = self.kernel(host().lanes(self._bits, 1), optimise=False)
        lanes = host().lanes(self._bits, host().chains_for(quick.space))
        if points < lanes.width or self._steps < _WORTH_OPTIMISING:
            return quick
        return self.kernel(lanes, optimise=True)

    def kernel(self, lanes: VectorType, optimise: bool) -> Kernel:
        """Get a kernel, compiling it on first use. All give the same results.

        Args:
            lanes: The vector type to compute in.
            optimise: As for `Kernel`.

        Returns:
            The kernel.
        """
        if (lanes, optimise) not in self._kernels:
            self._kernels[lanes, optimise] = Kernel(self._tape, self._roles, lanes, optimise)
        return self._kernels[lanes, optimise]


def to_blocks(kernel: Kernel, rows: np.ndarray) -> np.ndarray:
    """Arrange points as a kernel reads them. Spare lanes repeat the last point, so they meet no special values.

    Args:
        kernel: Sets the number of lanes and the precision.
        rows: Of shape (points, values).

    Returns:
        A new array, of shape (blocks, values, lanes).
    """
    width = kernel.lanes.width
    n_blocks = -(-len(rows) // width)  # rounded up
    blocks = kernel.zeros(n_blocks, rows.shape[1])
    points = np.minimum(np.arange(len(blocks) * width), len(rows) - 1)
    blocks[:] = rows[points].reshape(len(blocks), width, rows.shape[1]).swapaxes(1, 2)
    return blocks


def to_rows(blocks: np.ndarray, points: int) -> np.ndarray:
    """Arrange a kernel's results with a row for each point.

    Args:
        blocks: Of shape (blocks, ..., lanes).
        points: The number of points. The spare lanes beyond them are dropped.

    Returns:
        An array of shape (points, ...).
    """
    lanes_second = np.moveaxis(blocks, -1, 1)
    return lanes_second.reshape(len(blocks) * blocks.shape[-1], *blocks.shape[1:-1])[:points]


def segments(kernel: Kernel, steps: int) -> list[slice]:
    """Cut a run into segments that are short enough for one call of the kernel on one block.

    Args:
        kernel: Sets the cost of a step.
        steps: The number of steps in the run.

    Returns:
        Consecutive slices that cover the steps.
    """
    longest = max(1, _WORK_PER_CALL // _work_per_step(kernel))
    return [slice(start, min(start + longest, steps)) for start in range(0, steps, longest)]


def distribute(
    kernel: Kernel, blocks: int, steps: int, job: Callable[[slice], Iterator[None]], most_blocks: int | None = None
) -> None:
    """Do a job on all blocks, in chunks, on as many threads as the work is worth.

    Args:
        kernel: Sets the cost of a step.
        blocks: The number of blocks.
        steps: The number of steps that each block takes.
        job: Works on a slice of the blocks. It yields between its calls of the kernel, so that it can be stopped.
        most_blocks: A further limit on the size of a chunk.
    """
    work_per_block = _work_per_step(kernel) * steps
    threads = max(1, min(cores(), blocks, blocks * work_per_block // _WORK_PER_THREAD))
    blocks_per_thread = -(-blocks // threads)  # rounded up
    chunk_size = max(1, min(blocks_per_thread, _WORK_PER_CALL // work_per_block, most_blocks or blocks))
    chunks = [slice(start, start + chunk_size) for start in range(0, blocks, chunk_size)]
    stopped = threading.Event()

    def work_through(own: list[slice]) -> None:
        for chunk in own:
            for _ in job(chunk):
                if stopped.is_set():
                    return

    if threads == 1:
        work_through(chunks)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(work_through, chunks[thread::threads]) for thread in range(1, threads)]
        try:
            work_through(chunks[::threads])
            while wait(others, _WAKE_SECONDS).not_done:
                pass
        finally:
            stopped.set()
    for other in others:
        other.result()


def _work_per_step(kernel: Kernel) -> int:
    return kernel.work * kernel.lanes.width
