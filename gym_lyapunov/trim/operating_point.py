"""An operating point, rows of them, and the map from operating conditions to them.

The *operating conditions* are what an equilibrium depends on: the parameters that vary, and then the set-points that
move. The *signals* of a plant are its states, its outputs and its inputs, in that order.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import thinned
from gym_lyapunov.symbolic import Traced, Vector


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """An equilibrium: a state, and the constant input that holds the plant there.

    Attributes:
        x: The state, of shape (n_states,), in the plant's own units.
        u: The input, of shape (n_inputs,).
        parameters: The parameters that differ from the plant's nominal values, by name.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import OperatingPoint, Plant, linearize
        >>> tank = Plant(lambda x, u: u - np.sqrt(x), dt=0.1, states={"level": (0, 9)}, inputs={"inflow": (0, 3)})
        >>> linearize(tank, OperatingPoint(x=np.array([4.0]), u=np.array([2.0]))).A.round(3)
        array([[0.975]])
    """

    x: np.ndarray
    u: np.ndarray
    parameters: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("x", "u"):
            object.__setattr__(self, name, np.atleast_1d(np.asarray(getattr(self, name), dtype=np.float64)))


@dataclass(frozen=True, eq=False)
class OperatingPoints:
    """Equilibria under several operating conditions. Each array has one row for each.

    Attributes:
        varied: The names of the parameters that vary.
        params: Their values, of shape (rows, len(varied)).
        targets: The set-points that move, of shape (rows, n_moved).
        x: The states, of shape (rows, n_states).
        outputs: The outputs, of shape (rows, n_outputs).
        u: The inputs, of shape (rows, n_inputs).
        found: Whether there is an equilibrium, of shape (rows,). Where there is none, the row holds the nominal one.
    """

    varied: tuple[str, ...]
    params: np.ndarray
    targets: np.ndarray
    x: np.ndarray
    outputs: np.ndarray
    u: np.ndarray
    found: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The values of each varied parameter by name, of shape (rows,)."""
        return dict(zip(self.varied, self.params.T, strict=True))

    @property
    def signals(self) -> np.ndarray:
        """The states, outputs and inputs side by side."""
        return np.hstack([self.x, self.outputs, self.u])

    def rows(self, indices: np.ndarray) -> "OperatingPoints":
        """Select some of the points.

        Args:
            indices: Row numbers, or a boolean mask of shape (rows,).

        Returns:
            Those points, in the order of `indices`.
        """
        arrays = {name: values[indices] for name, values in vars(self).items() if name != "varied"}
        return replace(self, **arrays)

    def thinned(self, most: int) -> "OperatingPoints":
        """Select evenly spaced points, starting with the first.

        Args:
            most: The largest number of points to keep.

        Returns:
            Those points, in their order.
        """
        return self.rows(thinned(np.arange(len(self)), most))


class EquilibriumMap(NamedTuple):
    """The equilibrium as a traced function of the operating conditions, so that compiled runs can call it.

    Attributes:
        nominal: The signals at the nominal equilibrium.
        solve: `(varied parameters, moved set-points) -> the signals, and then 1 if they are an equilibrium`.
        free: Whether each signal moves. The others stay on their set-points.
        equations: `(signals, varied parameters) -> values` that vanish at the equilibrium.
    """

    nominal: np.ndarray
    solve: Traced
    free: np.ndarray
    equations: Traced

    def __call__(self, parameters: Vector, targets: Vector) -> Vector:
        """The signals at the equilibrium for these varied `parameters` and moved `targets`."""
        return self.solve(parameters, targets)[:-1]
