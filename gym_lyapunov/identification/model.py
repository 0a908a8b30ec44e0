"""What every kind of model has in common: unknowns, a prediction and its Jacobian."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from gym_lyapunov.identification.experiment import Experiment
from gym_lyapunov.identification.records import Record
from gym_lyapunov.symbolic import Value
from gym_lyapunov.symbolic.tangent import Differentiated

# The least fractions by which gains and times differ between runs. A few runs can agree by chance.
GAINS_DIFFER = 0.1
TIMES_DIFFER = 0.15
WIDEST_FACTOR = 2.0
"""A parameter that is less sure than this factor counts as not told by the test, and its range is cut off there."""
_LONGEST_DELAY = 0.5  # of the longest record
_SHORT_DELAY = 0.04  # of that: a dead time that is unsure by less is short beside what the test was about
DELAY_SCALE = 4  # samples


class Role(Enum):
    """What an unknown is to the user."""

    PARAMETER = auto()
    """It gets a range."""
    DELAY = auto()
    """A dead time, which gets a range too."""
    OFFSET = auto()
    STATE = auto()
    """An entry of a record's first state."""
    COEFFICIENT = auto()
    """That of a curve, a network or an observer."""


class Unknown(NamedTuple):
    """A number that a fit finds. All but `name` and `role` are in the coordinate that is searched.

    Attributes:
        name: Unique among a model's shared unknowns, or among those of one record.
        role: What it is to the user.
        first: Its first guess.
        scale: A change that is large, but not absurd.
        low: Its lower bound. If that is its upper bound too, it is fixed.
        high: Its upper bound.
        sign: If not 0, the coordinate is the logarithm of its size, and this is its sign.
        prior: The weight of a further residual that pulls it to `first`, for a change of one `scale`.
        repeatability: The least fraction by which a parameter's range reaches either way.
    """

    name: str
    role: Role
    first: float = 0.0
    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    sign: float = 0.0
    prior: float = 0.0
    repeatability: float = 0.05

    def value(self, coordinate: Value) -> Value:
        """Convert a coordinate, which may be a symbol, to the user's number."""
        return self.sign * np.exp(coordinate) if self.sign else coordinate

    def widest(self, coordinate: float) -> float:
        """Give the largest half-width of a range about a coordinate. A parameter keeps its sign within it."""
        if self.sign:
            return math.log(WIDEST_FACTOR)
        if self.role is Role.DELAY:
            return max(coordinate, self.scale, _SHORT_DELAY * self.high)
        return abs(coordinate) * (1 - 1 / WIDEST_FACTOR) or self.scale

    def fixed(self, coordinate: float | None = None) -> "Unknown":
        """Hold it at a coordinate, by default at its first guess."""
        at = self.first if coordinate is None else coordinate
        return self._replace(first=at, low=at, high=at)


def dead_time(name: str, experiment: Experiment, first: float = 0.0, time_unit: float = 1.0) -> Unknown:
    """Make the unknown for a dead time, in seconds unless a `time_unit` of so many seconds is given."""
    longest = max(_LONGEST_DELAY * experiment.longest / time_unit, 2 * first)
    return Unknown(name, Role.DELAY, first, DELAY_SCALE * experiment.dt / time_unit, 0.0, longest)


class Model(ABC):
    """A family of models that predict some of an experiment's outputs from its inputs.

    Attributes:
        experiment: The experiment.
        negligible: An error that is not worth one more unknown, in standard deviations of the outputs.
    """

    experiment: Experiment
    negligible: ClassVar[float] = 0.005

    @property
    @abstractmethod
    def outputs(self) -> Sequence[int]:
        """The indices of those outputs."""

    @property
    @abstractmethod
    def shared(self) -> Sequence[Unknown]:
        """The unknowns that are the same in all records."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What it is, such as "two lags"."""

    @abstractmethod
    def own(self, record: Record) -> Sequence[Unknown]:
        """List the unknowns that one record has for itself."""

    @abstractmethod
    def predict(self, coordinates: np.ndarray, record: Record) -> np.ndarray:
        """Simulate a record.

        Args:
            coordinates: Those of the shared unknowns, and then those of the record's own.
            record: The record.

        Returns:
            The outputs, of shape (rows, outputs).
        """

    @abstractmethod
    def differentiate(self, coordinates: np.ndarray, record: Record, places: np.ndarray) -> Differentiated:
        """Simulate a record as `predict` does, and differentiate by the coordinates in some places."""

    def for_a_test(self, record: Record) -> Sequence[tuple["Model", Sequence[Role]]]:
        """List the ways in which a record that was not fitted may begin, each with the roles to find from its start."""
        return [(self, [Role.STATE])]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model with values for its unknowns.

    Attributes:
        model: The model.
        records: Those that it is for.
        known: Coordinates by the record's number, which is None for a shared unknown, and the name. An unknown that is
            not here has its first guess, and an entry that is no unknown is passed over.
    """

    model: Model
    records: Sequence[Record]
    known: Mapping[tuple[int | None, str], float]

    @cached_property
    def unknowns(self) -> dict[tuple[int | None, str], Unknown]:
        """The shared ones, and then those of each record."""
        shared: dict[tuple[int | None, str], Unknown] = {(None, each.name): each for each in self.model.shared}
        return shared | {(record.number, each.name): each for record in self.records for each in self.model.own(record)}

    @cached_property
    def coordinates(self) -> np.ndarray:
        """Those of the `unknowns`, within their bounds."""
        return np.array(
            [min(max(self.known.get(key, own.first), own.low), own.high) for key, own in self.unknowns.items()]
        )

    @property
    def by_key(self) -> dict[tuple[int | None, str], float]:
        """The `coordinates` by the keys of the `unknowns`, in a new dict."""
        return dict(zip(self.unknowns, self.coordinates.tolist(), strict=True))

    @cached_property
    def scales(self) -> np.ndarray:
        """Those of the `unknowns`."""
        return np.array([each.scale for each in self.unknowns.values()])

    @cached_property
    def is_free(self) -> np.ndarray:
        """Which of the `unknowns` are not fixed."""
        return np.array([each.low < each.high for each in self.unknowns.values()])

    @property
    def free_unknowns(self) -> list[Unknown]:
        """Those that are not fixed."""
        return [each for each in self.unknowns.values() if each.low < each.high]

    @property
    def values(self) -> dict[str, float]:
        """The shared unknowns as the user's numbers, by name."""
        pairs = zip(self.model.shared, self.coordinates, strict=False)
        return {each.name: float(each.value(coordinate)) for each, coordinate in pairs}

    def places(self, record: Record) -> np.ndarray:
        """Find the `unknowns` on which a record depends."""
        return np.flatnonzero([number in (None, record.number) for number, _ in self.unknowns])

    def having(self, *roles: Role) -> np.ndarray:
        """Tell which of the `unknowns` have any of these roles."""
        return np.array([each.role in roles for each in self.unknowns.values()])

    def mean_of_own(self, name: str) -> float:
        """Average an unknown that each record has for itself."""
        pairs = zip(self.unknowns, self.coordinates, strict=True)
        return float(np.mean([value for (number, own), value in pairs if own == name and number is not None]))

    def predict(self, record: Record) -> np.ndarray:
        """Simulate one of its records. The result has the shape (rows, outputs)."""
        with np.errstate(all="ignore"):
            return self.model.predict(self.coordinates[self.places(record)], record)

    def at(self, coordinates: np.ndarray) -> "FittedModel":
        """Give all `unknowns` other coordinates."""
        return replace(self, known={**self.known, **dict(zip(self.unknowns, coordinates.tolist(), strict=True))})

    def changed(self, shared: Mapping[str, float]) -> "FittedModel":
        """Give some shared unknowns other coordinates, by name."""
        return replace(self, known={**self.known, **{(None, name): value for name, value in shared.items()}})

    def of(self, model: Model) -> "FittedModel":
        """Carry the values over to another model's unknowns of the same names."""
        return replace(self, model=model)

    def on(self, records: Sequence[Record]) -> "FittedModel":
        """Carry the values over to other records."""
        return replace(self, records=records)
