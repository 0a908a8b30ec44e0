"""The closed loop, written once. Envs hold a `Process`; simulation, scores and proofs hold a `ClosedLoop`."""

from gym_lyapunov.loop.closed import ClosedLoop
from gym_lyapunov.loop.process import Disturbance, Process, Rig, Sample
from gym_lyapunov.loop.simulation import Recorder, simulate
from gym_lyapunov.loop.trajectory import Trajectory, step_metrics

__all__ = [
    "ClosedLoop",
    "Disturbance",
    "Process",
    "Recorder",
    "Rig",
    "Sample",
    "Trajectory",
    "simulate",
    "step_metrics",
]
