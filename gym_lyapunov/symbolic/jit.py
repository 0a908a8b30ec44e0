"""numba compilation with a disk cache that cannot serve stale code."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import event
from numba.core.base import BaseContext
from numba.core.typing import Signature

Values = Sequence[ir.Value]
Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]]
"""What an intrinsic gives numba: its types, and the function that writes its code."""


@cache
def _fingerprint(files: tuple[str, ...]) -> str:
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:12]


def kernel(*, uses: tuple[str, ...] = (), **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a decorator like `numba.njit`, with a disk cache that also notices edits to other modules.

    numba notices edits to a function's own file only. It names its cache files after the function, so the name
    carries a fingerprint of those other modules.

    Args:
        uses: The names of the other modules whose code is compiled into the function. They must be imported already.
        **options: Further options for `numba.njit`.

    Returns:
        The decorator. Its functions release the interpreter lock, and divide by zero as NumPy does.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        files = tuple(str(sys.modules[name].__file__) for name in uses)
        function.__qualname__ += f"_{_fingerprint(files)}"
        compiled = numba.njit(error_model="numpy", nogil=True, **options)(function)
        with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
            compiled.enable_caching()
        return compiled

    return decorate


def inner(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a decorator like `numba.njit`, for a function that only kernels call and that allocates nothing.

    numba optimises each function anew with all that it calls. So one with few callers and a large callee should be
    `inline="always"`, or the first run takes seconds longer.

    Args:
        **options: Further options for `numba.njit`.

    Returns:
        The decorator. Its functions count no references, and cannot be called from Python.
    """
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **{"_nrt": False, **options})


class _NotCachedError(Exception):
    """numba was about to compile a function."""


class _Refusal(event.Listener):
    """Stops numba as soon as it starts to compile."""

    def on_start(self, _: event.Event) -> None:
        raise _NotCachedError

    def on_end(self, _: event.Event) -> None:
        pass


def without_compiling(call: Callable[[], None]) -> bool:
    """Make a call, unless it needs a kernel that is not in the cache.

    Args:
        call: A function without arguments. It is abandoned at the first kernel that numba would have to compile.

    Returns:
        Whether the call ran to its end.
    """
    try:
        with event.install_listener("numba:compile", _Refusal()):
            call()
    except _NotCachedError:
        return False
    return True
