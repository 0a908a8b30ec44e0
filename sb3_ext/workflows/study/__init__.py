"""Arms of algorithm, env and settings, run over many seeds."""

from sb3_ext.workflows.study.runner import run_study

__all__ = ["run_study"]
