"""How many cores there are to use. No result may depend on it."""

from functools import cache


@cache
def cores() -> int:
    """Within the process's affinity and its container's quota."""
    from joblib import cpu_count  # it is slow to load

    return int(cpu_count())
