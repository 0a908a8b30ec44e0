"""The gains of a user's law, and those of a user's PID loops."""

from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import PID, Controller, UserLaw
from gym_lyapunov.files import JsonObject
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization

REACH = 100.0
"""The factor by which a gain may move either way from its first guess."""
_SCALED = ("kp", "ki", "kd", "filter", "tracking")
_WEIGHTS = ("weight", "derivative_weight")


class _InRanges(Parametrization):
    """Parameters that each have their own range, and whose first guess is its middle."""

    def __init__(self, spans: Sequence[tuple[float, float]]) -> None:
        self._spans = [(low / REACH, low * REACH) if low == high else (low, high) for low, high in spans]
        self.n_parameters = len(spans)

    def guesses(self) -> np.ndarray:
        """The given values."""
        return np.full((1, self.n_parameters), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """The values in their own units."""
        return np.column_stack([between(column, span) for column, span in zip(points.T, self._spans, strict=True)])


class LawGains(_InRanges):
    """A user's law with other gains.

    Args:
        law: The law.
        spans: The range of each gain, by name. One whose ends are the same is a first guess.
    """

    def __init__(self, law: UserLaw, spans: Mapping[str, tuple[float, float]]) -> None:
        super().__init__([spans[name] for name in law.gains])
        self._law = law

    def controller(self, parameters: Vector) -> Controller:
        """A `UserLaw`."""
        return self._law.model_copy(update={"gains": dict(zip(self._law.gains, parameters, strict=True))})

    def details(self, point: np.ndarray) -> JsonObject:
        """The gains, by name."""
        return {"gains": dict(zip(self._law.gains, self.parameters(point[None])[0].tolist(), strict=True))}


class LoopGains(_InRanges):
    """A user's PID loops with other settings. Any that is 0, and any set-point weight of 1, stays as it is.

    Args:
        pid: The controller.
    """

    def __init__(self, pid: PID) -> None:
        self._pid = pid
        self._tuned = [
            (number, name)
            for number, loop in enumerate(pid.loops)
            for name in (*_SCALED, *_WEIGHTS)
            if getattr(loop, name) not in ((0, 1) if name in _WEIGHTS else (0,))
        ]
        given = [(name, getattr(pid.loops[number], name)) for number, name in self._tuned]
        super().__init__([(0.0, 2 * value) if name in _WEIGHTS else (value, value) for name, value in given])

    def controller(self, parameters: Vector) -> Controller:
        """A `PID`."""
        loops = list(self._pid.loops)
        for (number, name), value in zip(self._tuned, parameters, strict=True):
            loops[number] = loops[number].model_copy(update={name: value})
        return self._pid.model_copy(update={"loops": tuple(loops)})
