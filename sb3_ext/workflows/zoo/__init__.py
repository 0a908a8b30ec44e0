"""A launcher over the installed rl_zoo3. Only this package imports it, because doing so patches Gymnasium."""

from sb3_ext.workflows.zoo.launcher import launch

__all__ = ["launch"]
