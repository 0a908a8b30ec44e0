"""Ctrl-C and SIGTERM both unwind the command, so that it can say what is saved and end its workers."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNAL_EXIT = 128  # a shell adds the number of the signal to this
_received: list[int] = []


def stop_if_signalled() -> None:
    """Raise `KeyboardInterrupt` if a signal has been received.

    Libraries can swallow the first interrupt, as IPOPT and the rl-zoo do, so long jobs ask again between stages.
    """
    if _received:
        raise KeyboardInterrupt


@contextmanager
def exit_by_signal() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT or SIGTERM.

    However the command then ends, it exits with 128 plus the number of that signal.
    """

    def interrupt(number: int, frame: FrameType | None) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, interrupt) for number in heeded}
    _received.clear()
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if _received:
            sys.exit(_SIGNAL_EXIT + _received[0])
