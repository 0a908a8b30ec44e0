"""A proof's budget counts work and not time, so that the same command gives the same outcome on a busy machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PER_SECOND = 4e9
"""Units of work that two cores do in a second. A unit is one generator in one operation."""
SIMULATED = 0.25
"""The work of one instruction in plain simulation."""


@dataclass
class Budget:
    """An allowance of computation, in the units of `PER_SECOND`.

    Attributes:
        total: The work that is allowed.
        spent: The work that has been done. It can exceed the total.
        ran_out: Whether any budget that `part` gave out was used up.
    """

    total: float
    spent: float = 0.0
    ran_out: bool = False

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        """Make the budget that two cores use up in about the given time.

        Args:
            seconds: The time.

        Returns:
            A budget of which nothing is spent.
        """
        return cls(seconds * PER_SECOND)

    @property
    def left(self) -> float:
        """The work that remains, which is never negative."""
        return max(self.total - self.spent, 0.0)

    @contextmanager
    def part(self, fraction: float) -> Iterator["Budget"]:
        """Give one stage a budget of its own, and charge what it spent to this one afterwards.

        Args:
            fraction: The stage's fraction of the total. It gets less if less is left.

        Yields:
            The stage's budget.
        """
        own = Budget(min(fraction * self.total, self.left))
        yield own
        self.spent += own.spent
        self.ran_out |= not own.left
