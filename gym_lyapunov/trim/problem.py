"""The trim problem of a job: the equilibrium of its plant under each operating condition."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.trim.operating_point import EquilibriumMap, OperatingPoints

INDEPENDENT = 1e-8
"""In scaled units, the least singular value at which equations count as independent."""


@dataclass(frozen=True, eq=False)
class Trim:
    """A plant about its nominal equilibrium, with the parameters and set-points that can move that.

    A row of *conditions* is the values of the `varied` parameters, and then of the `moved` set-points.

    Attributes:
        plant: The plant.
        outputs: The names of those of its outputs that count among the signals.
        nominal: The states, outputs and inputs at the nominal equilibrium.
        scale: The natural size of each of those.
        set_points: The nominal value of each signal that has a set-point.
        varied: The names of the parameters that vary.
        moved: The names of the set-points that move.
        guess: The user's rough values of some signals at an equilibrium.
        equilibria: The solution for any conditions. None if the equilibrium never moves.
    """

    plant: Plant
    outputs: tuple[str, ...]
    nominal: np.ndarray
    scale: np.ndarray
    set_points: Mapping[str, float]
    varied: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    guess: Mapping[str, float] = field(default_factory=dict)
    equilibria: EquilibriumMap | None = None

    @property
    def signals(self) -> list[str]:
        """The names of the states, the outputs and the inputs."""
        return [*self.plant.states, *self.outputs, *self.plant.inputs]

    @property
    def nominal_params(self) -> np.ndarray:
        """The nominal values of the varied parameters."""
        return self.plant.parameter_values(self.varied)

    @property
    def nominal_conditions(self) -> np.ndarray:
        """The row of conditions of the nominal equilibrium."""
        return np.concatenate([self.nominal_params, [self.set_points[name] for name in self.moved]])

    def at(self, conditions: np.ndarray) -> OperatingPoints:
        """Solve for the equilibria under some operating conditions.

        Args:
            conditions: Of shape (rows, len(varied) + len(moved)).

        Returns:
            One equilibrium for each row.
        """
        if self.equilibria is None:
            solved = np.tile([*self.nominal, 1.0], (len(conditions), 1))
        else:
            solved = self.equilibria.solve(conditions)
        params, targets = np.split(conditions, [len(self.varied)], axis=1)
        n = self.plant.n_states
        x, outputs, u = np.split(solved[:, :-1], [n, n + len(self.outputs)], axis=1)
        return OperatingPoints(self.varied, params, targets, x, outputs, u, solved[:, -1] != 0)

    def with_parameters(self, names: Sequence[str], values: np.ndarray) -> OperatingPoints:
        """Solve for the equilibria at some values of parameters, with all else nominal.

        Args:
            names: Some of the `varied` parameters.
            values: Their values, of shape (rows, len(names)).

        Returns:
            One equilibrium for each row.
        """
        conditions = np.tile(self.nominal_conditions, (len(values), 1))
        conditions[:, [self.varied.index(name) for name in names]] = values
        return self.at(conditions)

    def on_grid(self, axes: Mapping[str, np.ndarray]) -> OperatingPoints:
        """Solve for the equilibria on a grid of parameters, with all else nominal.

        Args:
            axes: The values of some of the `varied` parameters, by name.

        Returns:
            One equilibrium for each combination, with the last parameter changing fastest.
        """
        return self.with_parameters(list(axes), np.array(list(itertools.product(*axes.values()))))

    def jacobians(
        self, signals: np.ndarray, params: np.ndarray, by: Sequence[str] = (), balanced: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Linearise the equations of equilibrium.

        Args:
            signals: The states, outputs and inputs at which to do so.
            params: The varied parameters there.
            by: The names of parameters to differentiate by, varied or not.
            balanced: Whether to scale each equation so that its largest derivative by a signal is 1.

        Returns:
            The Jacobian by the scaled signals, and that by the parameters in `by`. Each has a row for each equation.
        """
        names = list(dict.fromkeys([*self.varied, *by]))
        values = np.r_[params, self.plant.parameter_values(names[len(params) :])]
        jacobian = np.nan_to_num(self.plant.equilibrium_equations(names, self.outputs).jacobian(signals, values))
        by_signal = jacobian[:, : len(signals)] * self.scale
        by_parameter = jacobian[:, [len(signals) + names.index(name) for name in by]]
        sizes = np.abs(by_signal).max(axis=1, keepdims=True) if balanced else np.ones((len(by_signal), 1))
        sizes[sizes == 0] = 1
        return by_signal / sizes, by_parameter / sizes

    def holdable(self, names: Iterable[str]) -> list[str]:
        """Find the signals that the inputs can hold at independent set-points, near the nominal equilibrium.

        Args:
            names: The candidates, the most wanted first. Inputs among them are skipped.

        Returns:
            Each state or output that can be held together with those chosen before it.
        """
        equations, _ = self.jacobians(self.nominal, self.nominal_params)
        held: list[str] = []
        for name in dict.fromkeys(names):
            with_this = np.vstack([equations, np.eye(len(self.signals))[self.signals.index(name)]])
            independent = np.linalg.matrix_rank(with_this, INDEPENDENT) > np.linalg.matrix_rank(equations, INDEPENDENT)
            if independent and name not in self.plant.inputs:
                equations = with_this
                held.append(name)
        return held
