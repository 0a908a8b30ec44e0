"""Holding Ctrl-C and SIGTERM back, so that they never strike in the middle of an update or a save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def held_signals(on_signal: Callable[[int], None] = lambda _: None) -> Iterator[None]:
    """SIGINT and SIGTERM only call `on_signal`, and are passed on at the end. A second Ctrl-C strikes at once."""
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        impatient = received[-1:] == [number] == [signal.SIGINT]
        received.append(number)
        on_signal(number)
        if impatient:
            raise KeyboardInterrupt

    for number in handlers:
        signal.signal(number, note)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[-1])
