"""The closed loop, written once. Envs hold a `Process`; simulation, scores and proofs hold a `ClosedLoop`."""

from gym_lyapunov.loop.closed_loop import ClosedLoop
from gym_lyapunov.loop.process import Process, Sample
from gym_lyapunov.loop.recorder import Recorder
from gym_lyapunov.loop.setup import LoopSetup, Perturbation
from gym_lyapunov.loop.trajectory import Trajectory, step_metrics

__all__ = [
    "ClosedLoop",
    "LoopSetup",
    "Perturbation",
    "Process",
    "Recorder",
    "Sample",
    "Trajectory",
    "step_metrics",
]
