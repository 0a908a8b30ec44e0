"""Stages of a design that run side by side.

They spend much of their time in Python, so threads would only take turns. Each is a forked process, which has the
user's plant without pickling it, and sends its result back through a pipe. Where that is not safe or there is only
one core, a job runs in this process once its result is needed. A job computes the same either way.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, NamedTuple, Self, TypeVar, cast

from gym_lyapunov.cores import cores
from gym_lyapunov.progress import Progress, StageProgress, Stopwatch

Result = TypeVar("Result")

_NICENESS = 5  # of a job at leisure: it then gets a third of the time that another would
_REPORT_SECONDS = 0.1  # between two reports of one stage
_MOST_AT_ONCE = 6  # each takes up to a few hundred MB


class _Report(NamedTuple):
    stage: str
    fraction: float


class _Ending(NamedTuple):
    result: object
    error: Exception | None
    stages: dict[str, float]


@dataclass(eq=False)
class Job(Generic[Result]):
    work: Callable[[Progress], Result]
    then: Callable[[Result], None] | None
    after: Sequence["Job[None]"]
    at_leisure: bool
    ending: _Ending | None = field(default=None, repr=False)

    @property
    def error(self) -> Exception | None:
        return None if self.ending is None else self.ending.error


def can_fork() -> bool:
    """Windows cannot, and macOS's own libraries do not survive it. In a study's worker, the other cores are taken."""
    return sys.platform == "linux" and cores() > 1 and multiprocessing.parent_process() is None


class Scheduler:
    """Runs jobs in the order in which they are started. Leaving its `with` block ends those that still run."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.parallel = can_fork()
        self._stopwatch = stopwatch
        self._waiting: list[Job] = []
        self._running: dict[Connection, tuple[Job, BaseProcess]] = {}
        self._ended: list[BaseProcess] = []
        self._by_key: dict[Hashable, Job] = {}
        self._hurried = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.clear()
        for pipe in list(self._running):
            self._release(pipe)
        for process in self._ended:
            process.join()

    def start(
        self,
        work: Callable[[Progress], Result],
        then: Callable[[Result], None] | None = None,
        after: Sequence[Job[None]] = (),
        at_leisure: bool = False,
    ) -> Job[Result]:
        """`then` is called in this process, with the result. An error is raised only when that is asked for.

        A job `at_leisure` gives way to the others and to this process, which trains, unless it starts after `hurry`.
        """
        job = Job(work, then, after, at_leisure)
        if self.parallel:
            self._waiting.append(job)
            self._launch()
        return job

    def start_once(self, key: Hashable, stage: str, work: Callable[[StageProgress], Result]) -> Job[Result]:
        """Start a job at leisure, unless it has been started before.

        Args:
            key: Tells it from other jobs.
            stage: Its name in the display of progress.
            work: Given where to report the fraction that is done.

        Returns:
            The job.
        """

        def staged(progress: Progress) -> Result:
            progress(stage, 0.0)
            result = work(partial(progress, stage))
            progress(stage, 1.0)
            return result

        if key not in self._by_key:
            self._by_key[key] = self.start(staged, at_leisure=True)
        return self._by_key[key]

    def hurry(self) -> None:
        self._hurried = True

    def result(self, job: Job[Result]) -> Result:
        if job.ending is None and not self.parallel:
            try:
                ending = _Ending(job.work(self._stopwatch), None, {})
            except Exception as error:
                ending = _Ending(None, error, {})
            self._end(job, ending)
        if job in self._waiting:  # it goes before those that may never be needed
            self._waiting.sort(key=lambda each: each is not job)
        while job.ending is None:
            self._stopwatch.pause()
            self.attend(timeout=None)
        if job.ending.error is not None:
            raise job.ending.error
        return cast(Result, job.ending.result)

    def attend(self, timeout: float | None = 0) -> None:
        """Pass on what the jobs have reported, and start the next ones. Long work in this process calls it often."""
        for pipe in cast(list[Connection], wait(list(self._running), timeout)):
            while pipe in self._running and pipe.poll():
                self._receive(pipe)
        self._launch()

    def _receive(self, pipe: Connection) -> None:
        job, process = self._running[pipe]
        try:
            message = pipe.recv()
        except (EOFError, OSError):  # the second if it ended while it was sending
            process.join()
            lost = f"a process of this design ended with the code {process.exitcode}."
            if process.exitcode == -signal.SIGKILL:
                lost += " Is there enough memory?"
            message = _Ending(None, ChildProcessError(lost), {})
        if isinstance(message, _Report):
            self._stopwatch.show(*message)
        else:
            self._release(pipe)
            self._end(job, message)

    def _end(self, job: Job, ending: _Ending) -> None:
        job.ending = ending
        self._stopwatch.add(ending.stages)
        if ending.error is None and job.then is not None:
            job.then(ending.result)

    def _release(self, pipe: Connection) -> None:
        _, process = self._running.pop(pipe)
        pipe.close()
        process.kill()  # a job writes no files of ours, so nothing is left half done
        self._ended.append(process)

    def _launch(self) -> None:
        ready = [job for job in self._waiting if all(each.ending is not None for each in job.after)]
        for job in ready[: min(cores() + 1, _MOST_AT_ONCE) - len(self._running)]:
            self._waiting.remove(job)
            if self._hurried:
                job.at_leisure = False
            if sys.__stdout__ is not None:
                sys.__stdout__.flush()  # or each child would print what is waiting there
            ours, theirs = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(job, theirs, [ours, *self._running])
            )
            # A signal must not reach the child before it has its own handlers, nor us before we know the child.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            try:
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # our threads only display
                    process.start()
                self._running[ours] = job, process
            finally:
                theirs.close()
                signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(job: Job, pipe: Connection, inherited: Sequence[Connection]) -> None:
    """In the forked process. If its parent is killed, it ends with its next report."""
    for other in inherited:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    # The progress bars redirect these, and their lock may have been held at the fork.
    sys.stdout = sys.__stdout__ or sys.stdout
    sys.stderr = sys.__stderr__ or sys.stderr
    os.nice(_NICENESS if job.at_leisure else 0)
    last_stage = ""
    last_time = 0.0

    def report(stage: str, fraction: float) -> None:
        nonlocal last_stage, last_time
        if stage != last_stage or fraction == 1 or time.monotonic() > last_time + _REPORT_SECONDS:
            last_stage = stage
            last_time = time.monotonic()
            pipe.send(_Report(stage, fraction))

    stopwatch = Stopwatch(report)
    try:
        result = job.work(stopwatch)
        stopwatch.pause()
        sys.stdout.flush()
        pipe.send(_Ending(result, None, stopwatch.stages))
    except Exception as error:
        sent = _sendable(error)
        sent.add_note(f"In a process of the design:\n{traceback.format_exc()}")
        pipe.send(_Ending(None, sent, {}))


def _sendable(error: Exception) -> Exception:
    """An error from the user's own code may not survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
