"""What a `Process` is built from, besides its plant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gym_lyapunov.loop.cases import CaseLayout
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Value


@dataclass(frozen=True)
class Perturbation:
    """Disturbances that act on a loop beyond those in its spec.

    Attributes:
        bias: Added to each input after its limits, in the input's units.
        noise: The half-width of uniform noise on each measurement, in the measurement's units.
        delay: The further samples by which inputs arrive late. Until then, the input from before time 0 acts.
        seed: The seed of that noise.
    """

    bias: Value = 0.0
    noise: Value = 0.0
    delay: int = 0
    seed: int = 0


UNPERTURBED = Perturbation()


class LoopSetup(NamedTuple):
    """How a plant is run and measured: all that a `Process` needs besides the plant.

    Attributes:
        case_layout: The format of the cases.
        sensors: The sensor on each measured state, output or parameter.
        outputs: The names of the plant's outputs to compute: those that a sensor, a set-point, a limit or an objective
            names.
        keeps_the_step: Whether a run remembers the size of its step, for objectives that are a percentage of that.
        angle_slopes: For each angle that wraps and has no set-point, the derivative of its equilibrium value by each
            moved set-point. Its measurement is taken to be within half a turn of that value.
    """

    case_layout: CaseLayout
    sensors: Mapping[str, Sensor]
    outputs: tuple[str, ...] = ()
    keeps_the_step: bool = False
    angle_slopes: Mapping[str, Mapping[str, float]] = {}

    @classmethod
    def bare(
        cls, plant: Plant, measured: Sequence[str] | None = None, angles: Mapping[str, float] | None = None
    ) -> "LoopSetup":
        """Build the setup for runs from a start state, with perfect sensors.

        Args:
            plant: The plant.
            measured: The names of the measured signals, by default every state.
            angles: The nominal value of each signal that is an angle which wraps. By default there are none.

        Returns:
            A setup without scenarios or uncertain parameters.
        """
        names = list(plant.states) if measured is None else measured
        outputs = plant.outputs_among([*names, *plant.limits])
        return cls(CaseLayout(plant, angles=angles or {}), dict.fromkeys(names, Sensor()), tuple(outputs))


class Reader(Protocol):
    """The protocol that tells a process what a controller reads: its measurements, and then its set-points."""

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the measurements, in their order in a reading."""

    @property
    def nominal_targets(self) -> Mapping[str, float]:
        """The set-points after a reset, by name and in their order in a reading."""

    @property
    def follows_paths(self) -> bool:
        """Whether a reading ends with the set-points' rates, and then their accelerations."""
