"""Recording a closed loop's runs."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.closed_loop import ClosedLoop
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.symbolic import Layout, Vector, array, trace
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.trim import OperatingPoint


class _Recorded(NamedTuple):
    states_and_outputs: Vector
    shift: Vector
    inside: Vector
    u: Vector
    applied: Vector
    reading: Vector
    extremes: Vector
    changing: Vector


class Recorder:
    """A closed loop, traced once so that it can record many runs.

    Args:
        loop: The closed loop.
        point: The equilibrium about which signals are measured, unless each case has its own.
    """

    def __init__(self, loop: ClosedLoop, point: OperatingPoint) -> None:
        self._loop = loop
        process = loop.process
        case_layout = loop.process.case_layout
        outputs = process.plant.readout(process.loop_setup.outputs, point.x, point.u, process.plant.params)
        self._nominal = np.concatenate([point.x, outputs, point.u])
        if case_layout.shifts and case_layout.equilibria is not None:
            self._nominal = case_layout.equilibria.nominal
        self._initial = trace(loop.initial, case_layout.size)
        self._signals = trace(self._states_and_outputs, loop.layout.size)
        self._step = trace(self._sample, loop.layout.size)
        places = np.arange(self._step.n_out)
        self._layout = Layout(_Recorded, **{name: len(places[self._step.layout[name]]) for name in _Recorded._fields})

    def run(self, cases: np.ndarray, steps: int) -> Trajectory:
        """Simulate and record a run for each case.

        Args:
            cases: Rows of cases, in the process's `case_layout`.
            steps: The number of samples to simulate.

        Returns:
            The runs, with a leading axis for the cases.
        """
        process = self._loop.process
        plant = self._loop.process.plant
        nominal = self._nominal
        states = self._initial(cases)
        history = self._layout.split(record(self._step, states, steps, self._layout.size))
        first_values, first_shift = np.split(self._signals(states)[:, None], [len(nominal) - plant.n_inputs], -1)
        shift = np.concatenate([first_shift, history.shift], axis=1)
        references = nominal + shift if shift.size else nominal
        begun = process.layout.split(self._loop.layout.split(states).process)
        resolved = process.case_layout.resolve_all(cases)
        return Trajectory(
            plant=plant,
            outputs=process.loop_setup.outputs,
            states_and_outputs=np.concatenate([first_values, history.states_and_outputs], axis=1),
            references=np.broadcast_to(references, (len(cases), steps + 1, len(nominal))),
            inside=np.column_stack([plant.inside(self._loop.true_state(states)), history.inside[..., 0] != 0]),
            u=history.u,
            applied=history.applied,
            reading=history.reading,
            extremes=history.extremes,
            varied=tuple(process.case_layout.varied),
            parameters=resolved.after,
            changing_names=tuple(process.exogenous.changing),
            changing=history.changing,
            event=resolved.event.sum(axis=-1) * plant.dt,
            first_signals=begun.first,
            angles=tuple(process.case_layout.angles),
        )

    def _states_and_outputs(self, state: Vector) -> tuple[Vector, Vector]:
        """The states and outputs, and how far the case's own equilibrium lies from the nominal one."""
        own = self._loop.layout.split(state).process
        shift = self._loop.process.shift(own)
        return self._loop.process.states_and_outputs(own), np.zeros(0) if shift is None else shift

    def _sample(self, state: Vector) -> dict[str, Vector]:
        loop = self._loop
        process = self._loop.process
        following, sample = loop.step(state)
        own = loop.layout.split(state).process
        reading = process.reading(own, loop.controller)
        inside = array([process.keeps_limits(sample)])
        extremes = np.concatenate([sample.lowest, sample.highest])
        recorded = _Recorded(
            *self._states_and_outputs(following),
            inside,
            sample.u,
            sample.applied,
            reading,
            extremes,
            process.changing(own),
        )
        return {"state": following, **recorded._asdict()}
