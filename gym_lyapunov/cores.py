"""The number of CPU cores that can be used. No result may depend on it."""

from functools import cache


@cache
def cores() -> int:
    """Count the CPU cores within the process's affinity and its container's quota."""
    from joblib import cpu_count  # it is slow to load

    return int(cpu_count())
