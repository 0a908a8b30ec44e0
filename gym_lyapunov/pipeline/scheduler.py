"""The scheduler, which runs the jobs of a design side by side.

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

_NICENESS = 5  # of a job of low priority: it then gets a third of the time that another would
_REPORT_SECONDS = 0.1  # between two reports of one stage
_MOST_AT_ONCE = 6  # jobs, each of which takes up to a few hundred MB


class _Report(NamedTuple):
    """A job's message on its progress: the name of a stage, and the fraction of it that is done."""

    stage: str
    fraction: float


class _Ending(NamedTuple):
    """A job's last message.

    Attributes:
        result: What its work returned, or None if that failed.
        error: What its work raised, or None.
        stages: The seconds that it spent in each stage.
    """

    result: object
    error: Exception | None
    stages: dict[str, float]


@dataclass(eq=False)
class Job(Generic[Result]):
    """A piece of work that was given to a `Scheduler`, whose `result` waits for it.

    Attributes:
        work: Computes the result, given where to report its progress.
        then: Called in the main process with the result, unless the work failed.
        after: The jobs that must have ended before its process starts.
        low_priority: Whether its process gives way to the others.
        ending: Its result or its error, or None while it has not ended.
    """

    work: Callable[[Progress], Result]
    then: Callable[[Result], None] | None
    after: Sequence["Job[None]"]
    low_priority: bool
    ending: _Ending | None = field(default=None, repr=False)

    @property
    def error(self) -> Exception | None:
        """The exception that ended it, or None if it succeeded or has not ended."""
        return None if self.ending is None else self.ending.error


def can_fork() -> bool:
    """Whether jobs can run in forked processes: on Linux, with several cores, and not inside another worker.

    Windows cannot fork, and macOS's own libraries do not survive it. In a study's worker, the other cores are taken.
    """
    return sys.platform == "linux" and cores() > 1 and multiprocessing.parent_process() is None


class Scheduler:
    """Runs jobs in the order in which they are started. Leaving its `with` block ends those that still run.

    Args:
        stopwatch: Shows the progress of the jobs, and adds up their times.

    Attributes:
        parallel: Whether jobs run in forked processes. Otherwise each runs in this one, when its result is needed.
    """

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.parallel = can_fork()
        self._stopwatch = stopwatch
        self._waiting: list[Job] = []
        self._running: dict[Connection, tuple[Job, BaseProcess]] = {}
        self._ended: list[BaseProcess] = []
        self._by_key: dict[Hashable, Job] = {}
        self._lowers_priority = True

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
        low_priority: bool = False,
    ) -> Job[Result]:
        """Queue a job, and launch it if a process is free. An error in it is raised only by `result`.

        Args:
            work: Computes the result, given where to report its progress. The result must survive pickling.
            then: Called in this process with the result, unless the work fails.
            after: The jobs that must have ended before its process starts.
            low_priority: Whether it gives way to the other jobs and to this process, which may be training. That has
                no effect if it is launched after `stop_lowering_priority`.

        Returns:
            The job.
        """
        job = Job(work, then, after, low_priority)
        if self.parallel:
            self._waiting.append(job)
            self._launch()
        return job

    def start_once(self, key: Hashable, stage: str, work: Callable[[StageProgress], Result]) -> Job[Result]:
        """Start a job of low priority, unless it has been started before.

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
            self._by_key[key] = self.start(staged, low_priority=True)
        return self._by_key[key]

    def announce(self, news: str) -> None:
        """Show a line among the stages, as one that is done as soon as it begins."""
        self._stopwatch.show(news, 1.0)

    def stop_lowering_priority(self) -> None:
        """Launch every job from now on at the normal priority, since the design is now waiting for them."""
        self._lowers_priority = False

    def result(self, job: Job[Result]) -> Result:
        """Wait for a job or, without forked processes, run it now.

        Args:
            job: One that this scheduler has started.

        Returns:
            What its work returned. If that raised an exception, so does this.

        Raises:
            ChildProcessError: If its process ended without a result, as when it is killed for lack of memory.
        """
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
            self.poll(timeout=None)
        if job.ending.error is not None:
            raise job.ending.error
        return cast(Result, job.ending.result)

    def poll(self, timeout: float | None = 0) -> None:
        """Pass on what the jobs have reported, and launch the next ones. Long work in this process calls it often.

        Args:
            timeout: The most seconds to wait for a first message. With None, there is no limit.
        """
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
        free_places = min(cores() + 1, _MOST_AT_ONCE) - len(self._running)
        for job in ready[:free_places]:
            self._waiting.remove(job)
            if not self._lowers_priority:
                job.low_priority = False
            if sys.__stdout__ is not None:
                sys.__stdout__.flush()  # or each child would print what is waiting there
            parent_end, child_end = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(job, child_end, [parent_end, *self._running])
            )
            # A signal must not reach the child before it has its own handlers, nor us before we know the child.
            old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            try:
                # Python warns of a fork beside other threads, but ours only display the progress.
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    process.start()
                self._running[parent_end] = job, process
            finally:
                child_end.close()
                signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def _serve(job: Job, pipe: Connection, inherited: Sequence[Connection]) -> None:
    """Run a job in its forked process. If the parent is killed, the job ends with its next report."""
    for other in inherited:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    # The progress bars redirect these, and their lock may have been held at the fork.
    sys.stdout = sys.__stdout__ or sys.stdout
    sys.stderr = sys.__stderr__ or sys.stderr
    os.nice(_NICENESS if job.low_priority else 0)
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
        stopwatch.pause()
        pipe.send(_Ending(None, sent, stopwatch.stages))


def _sendable(error: Exception) -> Exception:
    """The error itself or, if it does not survive pickling as a user's own may not, a `RuntimeError` with its text."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
