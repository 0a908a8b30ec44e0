"""Fuzzy inference on batches: rule tables, and systems declared with scikit-fuzzy."""

from gym_lyapunov.fuzzy.declared import Mamdani
from gym_lyapunov.fuzzy.table import Partition, RuleTable

__all__ = ["Mamdani", "Partition", "RuleTable"]
