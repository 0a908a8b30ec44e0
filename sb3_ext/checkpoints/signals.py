"""Holding Ctrl-C and SIGTERM back, so that they never strike in the middle of an update or a save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def held_signals(on_signal: Callable[[int], None] = lambda _: None) -> Iterator[None]:
    """Hold SIGINT and SIGTERM back within a `with` block, and raise the last one that came at its end.

    A second Ctrl-C raises `KeyboardInterrupt` at once. Outside the main thread, this does nothing.

    Args:
        on_signal: It is called with the number of each signal as that comes.
    """
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}
    received: list[int] = []

    def hold_back(number: int, _: FrameType | None) -> None:
        second_interrupt = received[-1:] == [number] == [signal.SIGINT]
        received.append(number)
        on_signal(number)
        if second_interrupt:
            raise KeyboardInterrupt

    for number in handlers:
        signal.signal(number, hold_back)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[-1])
