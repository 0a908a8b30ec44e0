"""A proof's budget counts work and not time, so that the same command gives the same outcome on a busy machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PER_SECOND = 4e9
"""Units of work that two cores do in a second. A unit is one symbol in one operation."""
SIMULATED = 0.25
"""The work of one instruction in plain simulation."""


@dataclass
class Budget:
    total: float
    spent: float = 0.0
    ran_out: bool = False  # whether any part of it did

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        return cls(seconds * PER_SECOND)

    @property
    def left(self) -> float:
        return max(self.total - self.spent, 0.0)

    @contextmanager
    def part(self, share: float) -> Iterator["Budget"]:
        """So much of the total, as far as it is left."""
        own = Budget(min(share * self.total, self.left))
        yield own
        self.spent += own.spent
        self.ran_out |= not own.left
