"""The versions with which a result was made."""

import platform
from functools import cache
from importlib.metadata import version

_PACKAGES = ("gym-lyapunov", "stable-baselines3", "gymnasium", "torch", "numpy", "casadi", "numba")


@cache
def versions() -> dict[str, str]:
    """Give the version of Python and of each package that affects results, by name."""
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
