"""All that a predictive controller stores."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.controllers.mpc.extended_kalman_filter import ExtendedKalmanFilter
from gym_lyapunov.controllers.mpc.first_estimate import FirstEstimate
from gym_lyapunov.controllers.mpc.horizon import Horizon
from gym_lyapunov.controllers.mpc.limits import Limits
from gym_lyapunov.controllers.mpc.model import PredictionModel
from gym_lyapunov.errors import finite_array, require_known
from gym_lyapunov.schema import NotNegative, Numbers
from gym_lyapunov.symbolic import Layout, Vector

_MOST_ITERATIONS = 500


class MPCMemory(NamedTuple):
    """The parts of a predictive controller's memory.

    Attributes:
        z: The filter's estimate.
        past_inputs: Those of each sample in turn, the newest first.
        covariance: The upper triangle of the estimate's covariance. It is empty unless the controller `adapts`.
        terminal: That of the terminal weight, likewise.
    """

    z: Vector
    past_inputs: Vector
    covariance: Vector
    terminal: Vector


class MPCFields(ControllerInterface):
    """The fields of an `MPC`, which documents them."""

    model: PredictionModel
    estimator: ExtendedKalmanFilter
    start: FirstEstimate
    held: tuple[str, ...]
    spare: Numbers
    horizon: Horizon
    limits: Limits
    iterations: Annotated[int, Field(ge=0, le=_MOST_ITERATIONS)]
    adapts: bool
    sensor_delay: NotNegative = 0.0

    def check_fields(self) -> None:
        """Refuse names and shapes that do not fit together."""
        n = len(self.states)
        m = len(self.inputs)
        n_signals = len(self.signal_places)
        named = [*self.sensed_signals, *self.held, *self.limits.signals]
        require_known("state or output", named, [*self.states, *self.model.output_names])
        self.estimator.check(n, m, n_signals)
        self.model.check(n, m, self.n_disturbances, len(self.parameter_places))
        self.start.check(n, self.n_disturbances, n_signals)
        if self.spare.size:
            finite_array("spare", self.spare, (self.spare.size // (n + m), n + m))
        self.horizon.check(n, m, len(self.held) + len(self.spare))
        self.limits.check(m)

    @property
    def layout(self) -> Layout[MPCMemory]:
        """Splits the flat memory into its parts."""
        size = self.estimator.size
        n_weighted = len(self.horizon.terminal)
        return Layout(
            MPCMemory,
            z=size,
            past_inputs=self.model.n_past * len(self.inputs),
            covariance=self.adapts * size * (size + 1) // 2,
            terminal=self.adapts * n_weighted * (n_weighted + 1) // 2,
        )

    def memory_of(self, z: Vector, past_inputs: Vector, covariance: Vector, terminal: Vector) -> Vector:
        """Flatten a memory.

        Args:
            z: The filter's estimate.
            past_inputs: Of shape (n_past, n_inputs), the newest first.
            covariance: That of the estimate, as a matrix.
            terminal: The terminal weight, as a matrix.

        Returns:
            The flat memory.
        """
        triangles = [each[np.triu_indices(len(each) if self.adapts else 0)] for each in (covariance, terminal)]
        return self.layout.join(MPCMemory(z, past_inputs.ravel(), *triangles))

    @property
    def sensed_signals(self) -> list[str]:
        """The names of the measured states and outputs."""
        return [self.measured[place] for place in self.signal_places]

    @property
    def parameter_places(self) -> list[int]:
        """The indices in y of the measured parameters."""
        return [place for place in range(len(self.measured)) if place not in self.signal_places]

    @property
    def n_disturbances(self) -> int:
        """The number of constant disturbances that it estimates."""
        return self.estimator.size - len(self.states) - len(self.estimator.lags)

    @property
    def spare_rows(self) -> np.ndarray:
        """The matrix `spare`, which has its columns even if it has no rows."""
        return self.spare.reshape(-1, len(self.states) + len(self.inputs))
