"""Running one kernel on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch as th

from gym_lyapunov.cores import cores
from sb3_ext.compiled.team import Team, make_team


class Threads:
    """The threads of one call of `learn`. There are no more than the cores, or than `torch.get_num_threads()`.

    Args:
        useful: The largest number that could be kept busy.
        most_tasks: The largest number of tasks in a stage of the kernel.

    Attributes:
        size: Their number, with the caller's own.
    """

    def __init__(self, useful: int, most_tasks: int) -> None:
        self.size = min(useful, th.get_num_threads())
        if self.size > 1:
            self.size = min(self.size, cores())
        self._most_tasks = most_tasks
        self._pool = ThreadPoolExecutor(max(1, self.size - 1))  # it starts a thread only once it is given work

    def run(self, call: Callable[[Team], None]) -> None:
        """Make a call on every thread, and wait until the kernel's work is done.

        Args:
            call: Calls the kernel with one thread's view of the team.
        """
        own, *others = make_team(self.size, self._most_tasks)
        helpers = [self._pool.submit(call, team) for team in others]
        try:
            call(own)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def close(self) -> None:
        """End the threads."""
        self._pool.shutdown()
