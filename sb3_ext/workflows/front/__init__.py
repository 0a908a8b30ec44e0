"""Pareto fronts, by max-min runs whose levels of satisfaction move from gap to gap."""

from sb3_ext.workflows.front.entry_point import pareto_front
from sb3_ext.workflows.front.result import Front, ReferencePointError

__all__ = ["Front", "ReferencePointError", "pareto_front"]
