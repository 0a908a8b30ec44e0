"""Checks that each objective can be measured in the scenarios in which it counts."""

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop import LoopSetup, Process
from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.scorecard import NO_STEP
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks.case_set import CaseGroup, CaseSet
from gym_lyapunov.tasks.spec import Spec

_N_CORNERS = 64  # of each box, drawn at random, at which the step is looked at


def check_signals(spec: Spec) -> None:
    """Check the signal that each objective names.

    Args:
        spec: The spec.

    Raises:
        InputError: If one is unknown, or is an angle that wraps but is not measured about its own target.
    """
    for name, objective in spec.objectives.items():
        with located(f"objectives.{name}.{objective.kind}"):
            require_known("state or input", [objective.signal], spec.signals)
            if objective.signal in spec.wrap and objective.fixed_reference is not None:
                raise InputError(f"{objective.signal} wraps, so only its error from its own target can be measured")


def check_rest(spec: Spec, cases: CaseSet) -> None:
    """Check that settling and rise times count only where they exist.

    Args:
        spec: The spec.
        cases: Its cases.

    Raises:
        InputError: If one counts in a scenario that never rests, or a rise time along a moving set-point.
    """
    for group in cases.groups:
        scenario = cases.layout.scenario_of(group.box[0])
        for name in group.objectives:
            objective = spec.objectives[name]
            remedy = "Name the other scenarios under in, and use peak, rms or outside for this one."
            if objective.definition.is_a_time and not scenario.rests:
                raise InputError(
                    f"objectives.{name}: the scenario {group.name} never comes to rest, so it has no "
                    f"{objective.definition.title}. {remedy}"
                )
            if objective.rise is not None and scenario.moves_a_target:
                raise InputError(
                    f"objectives.{name}: in {group.name} a set-point follows a path, so there is no rise time. {remedy}"
                )


def check_steps(spec: Spec, cases: CaseSet, setup: LoopSetup, nominal: np.ndarray, scales: np.ndarray) -> None:
    """Check that percentages and rise times count only where their signal makes a step.

    Args:
        spec: The spec.
        cases: Its cases.
        setup: How those are run.
        nominal: The signals at the nominal equilibrium.
        scales: The natural size of each.

    Raises:
        InputError: If that signal can start on the value on which it should end.
    """
    if not any(objective.needs_a_step for objective in spec.objectives.values()):
        return
    process = Process(spec.plant, setup._replace(keeps_the_step=True), peaks=False)

    def steps(case: Vector) -> Vector:
        beginning = process.begin(process.case_layout.resolve(case), nominal[-spec.plant.n_inputs :])
        return (nominal - process.layout.split(beginning.state).first) / scales

    traced = trace(steps, cases.layout.size)
    for group in cases.groups:
        at_the_corners = traced(_corners(group))
        for name in group.objectives:
            objective = spec.objectives[name]
            own = at_the_corners[:, spec.signals.index(objective.signal)]
            if objective.needs_a_step and own.min() <= NO_STEP and own.max() >= -NO_STEP:
                raise InputError(
                    f"objectives.{name}: {_without_a_step(objective, group, bool(np.abs(own).max() > NO_STEP))}"
                )


def _corners(group: CaseGroup) -> np.ndarray:
    low, high = group.box
    return np.vstack([low, high, np.where(np.random.default_rng(0).random((_N_CORNERS, len(low))) < 0.5, low, high)])


def _without_a_step(objective: Objective, group: CaseGroup, sometimes: bool) -> str:
    needs = "a percentage is one of the step" if objective.relative else "a rise time needs a step"
    if sometimes:
        return (
            f"{needs}, but the ranges of {group.name} include a run in which {objective.signal} makes none. "
            "Split it into a scenario for each direction."
        )
    other = "give it in the signal's own units" if objective.relative else "use settle"
    return f"{needs}, but {objective.signal} makes none in {group.name}. Name other scenarios under in, or {other}."
