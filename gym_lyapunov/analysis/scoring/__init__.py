"""A controller's score: the cases, their runs, the settling test, and the replay on the user's own function."""

from gym_lyapunov.analysis.scoring.scores import Score, score

__all__ = ["Score", "score"]
