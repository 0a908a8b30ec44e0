"""numba compilation with a disk cache that cannot serve stale code."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event


@cache
def _fingerprint(files: tuple[str, ...]) -> str:
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:12]


def kernel(*, uses: tuple[str, ...] = (), **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached. `uses` names the other modules whose code is compiled into the function.

    numba notices edits to a function's own file only. It names its cache files after the function, so the name
    carries a fingerprint of those other modules.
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
    """`numba.njit` for a function that only kernels call. It allocates nothing, so it counts no references.

    numba optimises each function anew with all that it calls. So one with few callers and a large callee should be
    `inline="always"`, or the first run takes seconds longer.
    """
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **{"_nrt": False, **options})


class _NotCachedError(Exception):
    pass


class _Refusal(event.Listener):
    def on_start(self, _: event.Event) -> None:
        raise _NotCachedError

    def on_end(self, _: event.Event) -> None:
        pass


def without_compiling(call: Callable[[], None]) -> bool:
    """Make the call, unless it needs a kernel that is not in the cache. Gives whether it was made."""
    try:
        with event.install_listener("numba:compile", _Refusal()):
            call()
    except _NotCachedError:
        return False
    return True
