"""Where runs execute: joblib's processes on this machine, or a Dask cluster. A crash costs only its own run."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from gym_lyapunov.cores import cores
from gym_lyapunov.errors import InputError
from sb3_ext.torch_threads import one_torch_thread

Jobs = Mapping[Any, tuple[Any, ...]]
Pool = Callable[[Callable[..., Any], Jobs], Iterator[tuple[Any, Any]]]
"""Calls a function with each job's arguments. Yields each job's key, with its result or the exception that ended it."""

CONNECT_SECONDS = 5  # the longest wait for a Dask scheduler
_GLOBAL_GENERATORS = threading.Lock()  # runs in the threads of one worker would draw from each other's


@contextmanager
def undisturbed() -> Iterator[None]:
    """Give a run one torch thread, and the global random generators to itself, as on any worker."""
    with _GLOBAL_GENERATORS, one_torch_thread():
        yield


def _end_with_the_study(lifeline: Connection) -> None:
    """Make a worker exit when the study's end of the pipe closes, as it does even if the study is killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Processes:
    """Local worker processes. They serve call after call, since each takes seconds to start."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._open: tuple[ProcessPoolExecutor, Connection] | None = None

    def __call__(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[Any, Any]]:
        """A dead process takes its whole pool down. The runs that were under way are then retried, one at a time."""
        waiting = deque(jobs)
        while waiting:
            running: dict[Any, Any] = {}
            suspects: list[Any] = []
            try:
                while (waiting or running) and not suspects:
                    while waiting and len(running) < self._workers:
                        key = waiting.popleft()
                        running[self._executor().submit(function, *jobs[key])] = key
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        key = running.pop(future)
                        error = future.exception()
                        if isinstance(error, BrokenExecutor):
                            suspects.append(key)
                        else:
                            yield key, error or future.result()
            except BrokenExecutor:  # met while submitting
                waiting.appendleft(key)
                self.close()
            suspects += running.values()
            if suspects:
                self.close()
                yield from self._retried(function, {key: jobs[key] for key in suspects})

    def _retried(self, function: Callable[..., Any], suspects: Jobs) -> Iterator[tuple[Any, Any]]:
        if self._workers == 1:
            yield from ((key, ChildProcessError("its process died")) for key in suspects)
            return
        with closing(_Processes(1)) as alone:
            yield from alone(function, suspects)

    def _executor(self) -> ProcessPoolExecutor:
        if self._open is None:
            lifeline, held_here = multiprocessing.Pipe(duplex=False)
            executor = ProcessPoolExecutor(self._workers, initializer=_end_with_the_study, initargs=(lifeline,))
            self._open = executor, held_here
        return self._open[0]

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        if self._open is not None:
            executor, held_here = self._open
            self._open = None
            executor.shutdown(kill_workers=True)
            held_here.close()


@contextmanager
def open_pool(workers: int | None, scheduler: str | None) -> Iterator[Pool]:
    """Open the workers that run the jobs of a study or of a Pareto front. Local ones start with the first job.

    Args:
        workers: The number of local processes. None means one for each core.
        scheduler: The address of a Dask scheduler, or None to run on this machine.

    Yields:
        A `Pool`, which gives the jobs' results as they finish.

    Raises:
        InputError: If Dask is needed and not installed, or its scheduler does not answer.
    """
    if scheduler is None:
        with closing(_Processes(workers or cores())) as processes:
            yield processes
        return
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install this package with its `cluster` extra.") from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler} ({error}). Check the address, and that it runs."
        ) from None

    def on_cluster(function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[Any, Any]]:
        futures = {client.submit(function, *arguments, pure=False): key for key, arguments in jobs.items()}
        for future in as_completed(list(futures), loop=client.loop):
            key = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            yield key, outcome

    with client:
        yield on_cluster
