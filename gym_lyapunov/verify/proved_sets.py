"""The sets of states that a certificate holds: its terminal ellipsoid, and its region of attraction."""

import base64
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Numbers, Strict


class Ellipsoid(Strict):
    """The plant states x with `|matrix @ (x - centre) + offset| <= 1`.

    Attributes:
        centre: The plant's state at the loop's equilibrium, of shape (n,).
        matrix: The weighting matrix, of shape (loop's states, n).
        offset: The weighted distance from that equilibrium of a run that starts at `centre`, of shape (loop's states,).
    """

    centre: Numbers
    matrix: Numbers
    offset: Numbers

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Test whether states lie in the ellipsoid.

        Args:
            x: The plant's states, of shape (..., n).

        Returns:
            Booleans of shape (...).
        """
        return np.asarray(np.linalg.norm((x - self.centre) @ self.matrix.T + self.offset, axis=-1) <= 1)


class Cells(Strict):
    """The proved cells of a grid over the plant's states, which has the same number of cells along each axis.

    Attributes:
        edges: The cells' boundaries along each state, of shape (n, cells + 1).
        bits: Whether each cell is proved, as packed bits in base64.
    """

    edges: Numbers
    bits: str

    @classmethod
    def of(cls, edges: np.ndarray, proved: np.ndarray) -> Self:
        """Pack a grid for storage.

        Args:
            edges: The cells' boundaries along each state, of shape (n, cells + 1).
            proved: Whether each cell is proved, with one axis for each state.

        Returns:
            The packed grid.
        """
        return cls(edges=edges, bits=base64.b64encode(np.packbits(proved).tobytes()).decode())

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.edges.ndim != 2 or (np.diff(self.edges) <= 0).any():
            raise InputError("edges must be one rising row for each state")
        _ = self.proved
        return self

    @cached_property
    def proved(self) -> np.ndarray:
        """Whether each cell is proved, with one axis for each state."""
        shape = (self.edges.shape[1] - 1,) * len(self.edges)
        packed = np.frombuffer(base64.b64decode(self.bits), np.uint8)
        return np.unpackbits(packed)[: np.prod(shape)].reshape(shape) != 0

    @property
    def volume(self) -> float:
        """The total length, area or volume of the proved cells, in the product of the states' units."""
        return float(self.proved.mean() * np.prod(self.edges[:, -1] - self.edges[:, 0]))

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Test whether states lie in proved cells.

        Args:
            x: The plant's states, of shape (..., n).

        Returns:
            Booleans of shape (...).
        """
        places = tuple(np.searchsorted(row[1:-1], x[..., i], side="right") for i, row in enumerate(self.edges))
        on_the_grid = ((x >= self.edges[:, 0]) & (x <= self.edges[:, -1])).all(axis=-1)
        return np.asarray(on_the_grid & self.proved[places])


class Region(NamedTuple):
    """An inner approximation of the nominal loop's region of attraction.

    Attributes:
        cells: The proved cells, or None if no region could be grown.
        note: A sentence for the certificate's assumptions. It may be empty.
        seconds: The wall-clock time that it took.
    """

    cells: Cells | None
    note: str
    seconds: float = 0.0
