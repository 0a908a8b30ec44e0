"""A task: a spec with its plant trimmed and its cases laid out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.controllers import Controller, ControllerInterface, frame
from gym_lyapunov.controllers.feedforward import Feedforward, ScheduleAxis
from gym_lyapunov.controllers.importing import read_controller
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.loop import LoopSetup
from gym_lyapunov.loop.cases import CaseLayout
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.adapters.fidelity import require_same_values
from gym_lyapunov.schema import Strict
from gym_lyapunov.tasks import checks, feasibility
from gym_lyapunov.tasks.baselines import Given, build, within_limits
from gym_lyapunov.tasks.case_set import CaseSet, start_box
from gym_lyapunov.tasks.feedforward import design_feedforward
from gym_lyapunov.tasks.margins import AskedMargins
from gym_lyapunov.tasks.operating_conditions import corner_points, extreme_equilibria
from gym_lyapunov.tasks.proof_scope import proof_scope
from gym_lyapunov.tasks.scaling import Scaling
from gym_lyapunov.tasks.spec import MAX_STEPS, Spec
from gym_lyapunov.tasks.units import with_typed_degrees
from gym_lyapunov.trim import OperatingPoint, OperatingPoints, Trim, find_operating_points
from gym_lyapunov.trim.equilibrium_map import equilibrium_map

RESERVED_NAMES = ("pid", "lqr", "learned")
"""Those of the built-in methods, which no baseline may have."""
_NEARBY = (0.9, 1.1)  # factors on a further parameter, with which to see whether it moves the equilibrium
_SOLVED = ("equilibria", "scaling", "baseline_controllers", "held", "feedforward", "_trims")  # copies share these


class Task(Spec):
    """A plant, what happens to it, and the objectives that it must meet within `horizon` seconds.

    The keywords are those of a spec file.
    """

    def __init__(self, plant: Plant | None = None, **fields: object) -> None:
        with located(""):
            Strict.__init__(self, **{"plant": plant, **fields, "units": with_typed_degrees(fields)})

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # so model_validate keeps its context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= self.horizon / self.plant.dt * (1 + 1e-9) < MAX_STEPS + 1:
            raise InputError(f"horizon: horizon / dt must be between 1 and the limit of {MAX_STEPS:,} samples")
        with located("guess"):
            require_known("state or input", self.guess, self.plant.signals)
        with located("target"):
            _ = self.operating_point
        with located(""):
            _ = self.scorecard
        with located("sensors"):
            checks.check_sensors(self)
        with located("uncertain"):
            checks.check_uncertain(self)
        checks.check_scenarios(self)
        feasibility.check_something_to_do(self, self.case_set.starts, self.operating_point)
        with located("plant"):
            checks.check_inputs(self, self.varied)
            object.__setattr__(self, "plant", self._sampled_plant())
            feasibility.check_sizes(self, self.operating_point, self.scaling)
        with located("sensors"):
            feasibility.check_detectable(self, self.scaling)
        feasibility.check_holdable(self, self.trim)
        if self.learner.algorithm == "maxmin_fuzzy" and not self.ideal:
            raise InputError("learner: maxmin_fuzzy reads the exact state and holds one target. Use maxmin_apg.")
        for name in self.baselines:
            if name.casefold() in RESERVED_NAMES:
                raise InputError(f"baselines.{name}: this name is taken by a tuned controller. Choose another.")
        _ = self.baseline_controllers
        _ = self.shown_starts
        with located("units"):
            checks.check_units(self)
        return self

    def _sampled_plant(self) -> Plant:
        """The plant with an integrator that is accurate on this task's cases, and with what a proof must cover."""
        plant = self.plant
        point = self.operating_point
        resolved = self.case_layout.resolve_all(self.case_set.representative)
        points = np.vstack([self._extreme_equilibria, np.hstack([resolved.x, resolved.after])])
        with_inputs = np.insert(points, [plant.n_states] * plant.n_inputs, point.u, axis=1)
        require_same_values(plant.physics, with_inputs, self.varied)
        sampled = plant.sampled_for(points, self.varied, point.u, self.scored_steps)
        return replace(sampled, proof_scope=proof_scope(self, self.case_set.starts, point.x))

    # Variants.

    def changed(self, **fields: object) -> "Task":
        """The same task with some fields replaced."""
        return Task(**{**{name: getattr(self, name) for name in Task.model_fields}, **fields})

    def with_plant(self, plant: Plant, objectives: Mapping[str, Objective] | None = None) -> "Task":
        """A copy for a variant of its own plant, such as one with a finer integrator. Nothing is solved anew."""
        return self._copy(plant=plant, objectives=objectives or self.objectives)

    def with_margins(self, margins: AskedMargins) -> "Task":
        return self._copy(margins=margins)

    def without_units(self) -> "Task":
        return self._copy(units={})

    def _copy(self, **changes: object) -> "Task":
        copy = Task.model_construct(None, **{**{name: getattr(self, name) for name in Task.model_fields}, **changes})
        for solved in _SOLVED:
            object.__setattr__(copy, solved, getattr(self, solved))
        return copy

    # The trim.

    @cached_property
    def equilibria(self) -> list[OperatingPoint]:
        """The nominal plant's equilibria on the target, the easiest to hold first."""
        return find_operating_points(self.plant, self.target, self.guess)

    @property
    def operating_point(self) -> OperatingPoint:
        """The nominal equilibrium that controllers hold."""
        return self.equilibria[0]

    @cached_property
    def nominal_signals(self) -> np.ndarray:
        """The states, outputs and inputs there."""
        values = self.plant.readout(self.outputs, self.operating_point.x, self.plant.params)
        outputs = [self.target.get(name, value) for name, value in zip(self.outputs, values, strict=True)]
        return np.concatenate([self.operating_point.x, outputs, self.operating_point.u])

    @cached_property
    def set_points(self) -> dict[str, float]:
        """The target or, in a spec that has none, the rest values of the signals that its scenarios move."""
        moved = {name for scenario in self.scenarios.values() for name in scenario.target}
        equilibria = zip(self.signals, self.nominal_signals.tolist(), strict=True)
        return self.target or {name: value for name, value in equilibria if name in moved}

    def span_of_target(self, name: str, otherwise: float) -> tuple[float, float]:
        """The lowest and the highest set-point of a signal in any case. `otherwise` is for one that has none."""
        profiles = [scenario.target[name] for scenario in self.scenarios.values() if name in scenario.target]
        values = np.concatenate([[self.set_points.get(name, otherwise)], *(np.ravel(each.values) for each in profiles)])
        return float(values.min()), float(values.max())

    @property
    def trim(self) -> Trim:
        """How the equilibrium moves with the parameters and the set-points."""
        return self._trim_with(())

    @cached_property
    def corner_points(self) -> OperatingPoints:
        """The nominal equilibrium, and those at every corner of `uncertain` and of each scenario's end."""
        return corner_points(self, self.trim)

    @cached_property
    def held(self) -> list[str]:
        """The states and outputs that the spec names and the inputs can hold at any values. Set-points come first."""
        settled = [objective.signal for objective in self.objectives.values() if objective.settles]
        return self.trim.holdable([*self.case_layout.moved, *self.set_points, *settled, *self.objective_signals])

    @property
    def named_states(self) -> list[str]:
        """Those that the target or an objective names."""
        return [name for name in self.plant.states if name in (*self.set_points, *self.objective_signals)]

    @cached_property
    def scaling(self) -> Scaling:
        """The natural size of each signal, and the linear model in those units."""
        ends = self._extreme_equilibria[:, None, : self.plant.n_states].repeat(2, axis=1)
        starts = np.concatenate([self.case_set.starts, ends])
        return Scaling.of(self.plant, self.operating_point, starts, self.scorecard, self.outputs)

    @property
    def scales(self) -> dict[str, float]:
        """Of each signal."""
        return dict(zip(self.signals, self.scaling.signals, strict=True))

    @cached_property
    def _extreme_equilibria(self) -> np.ndarray:
        return extreme_equilibria(self, self.nominal_signals, self.set_points, self.varied)

    @cached_property
    def _trims(self) -> dict[tuple[str, ...], Trim]:
        return {}

    def _trim_with(self, further: tuple[str, ...]) -> Trim:
        if further not in self._trims:
            self._trims[further] = self._solved_trim(further)
        return self._trims[further]

    def _solved_trim(self, further: tuple[str, ...]) -> Trim:
        layout = self._layout_with(further)
        trim = Trim(
            plant=layout.plant,
            outputs=self.outputs,
            nominal=self.nominal_signals,
            scale=self.scaling.signals,
            set_points=self.set_points,
            varied=tuple(layout.varied),
            moved=tuple(layout.moved),
            guess=self.guess,
        )
        cases = self.case_set.representative
        nearby = np.outer(np.linspace(*_NEARBY, len(cases)), self.plant.parameter_values(further))
        before, after = np.split(cases, [self.plant.n_states + len(self.uncertain)], axis=1)
        resolved = layout.resolve_all(np.hstack([before, nearby, after]))
        samples = np.hstack([resolved.after, layout.last_values(resolved.values)])
        targeted = [name for name in self.signals if name in (self.target or self.plant.states)]
        judged = [name for name in targeted if name in self.objective_signals]
        required = list(self.set_points) if self.scenarios and self.set_points else judged
        wanted = list(dict.fromkeys([*judged, *targeted]))
        return replace(trim, equilibria=equilibrium_map(trim, samples, required, wanted, always=bool(self.scenarios)))

    # The cases, and how they are run and measured.

    @cached_property
    def case_layout(self) -> CaseLayout:
        """The format of a case. That of `loop_setup` also knows the equilibrium of each."""
        scenarios = tuple(self.scenarios.values())
        return CaseLayout(self.plant, tuple(self.uncertain), scenarios, self.set_points, self.noisy)

    @cached_property
    def case_set(self) -> CaseSet:
        """All cases, and the objectives that are judged on each."""
        return CaseSet.of(self, self.case_layout, self.operating_point.x)

    @property
    def varied(self) -> list[str]:
        """The parameters that differ between cases."""
        return self.case_layout.varied

    @cached_property
    def shown_starts(self) -> list[np.ndarray]:
        """The start states that the spec asks the report to plot."""
        points = [{name: (value, value) for name, value in start.items()} for start in self.shown]
        with located("shown"):
            return [start_box(self, point, self.operating_point.x)[0] for point in points]

    @cached_property
    def loop_setup(self) -> LoopSetup:
        """The cases and the sensors, from which a `Process` is built."""
        return self.loop_setup_with(())

    def loop_setup_with(self, further: Sequence[str]) -> LoopSetup:
        """The `loop_setup` for cases that also give the `further` parameters, after the uncertain ones."""
        equilibria = self._trim_with(tuple(further)).equilibria
        shifts = bool(self.scenarios) or not set(self.objective_signals) <= set(self.target or self.plant.states)
        layout = replace(self._layout_with(further), equilibria=equilibria, shifts=shifts)
        return LoopSetup(layout, self.sensed, self.outputs)

    def _layout_with(self, further: Sequence[str]) -> CaseLayout:
        return replace(self.case_layout, uncertain=(*self.uncertain, *further))

    @cached_property
    def scorecard(self) -> Scorecard:
        input_rate = any(item.rate in self.plant.inputs for item in self.objectives.values())
        return Scorecard(
            objectives=self.objectives,
            states=(*self.plant.states, *self.outputs),
            inputs=tuple(self.plant.inputs),
            rest=self.nominal_signals,
            dt=self.plant.dt,
            steps=self.steps,
            first_move=input_rate or None,
        )

    # Its controllers.

    @property
    def frame(self) -> ControllerInterface:
        """The interface of a controller for this plant, sensors and set-points. Build one with `**task.frame`."""
        sensors = None if list(self.sensed) == list(self.plant.states) else tuple(self.sensed)
        return frame(self.plant, self.operating_point, sensors, self.feedforward)

    @cached_property
    def feedforward(self) -> Feedforward | None:
        """The equilibrium as a controller computes it, or None if it is the nominal one and the state is measured."""
        return design_feedforward(self, self.trim, self.held)

    @property
    def schedule(self) -> Sequence[ScheduleAxis]:
        """The measured parameters on which gains are scheduled."""
        return () if self.feedforward is None else self.feedforward.schedule

    def read_controller(self, path: PathLike) -> Controller:
        """From its JSON file, or from an ONNX network that maps the measurements to the inputs."""
        return read_controller(path, self._given_frame)

    @property
    def _given_frame(self) -> ControllerInterface:
        """A controller that is not tuned here has sensors and targets only if the loop needs them."""
        return frame(self.plant, self.operating_point) if self.ideal else self.frame

    def require_readings(self, controller: Controller) -> None:
        """Refuse a controller that reads what no sensor gives."""
        needed = self.plant.signals_for(controller.measured)
        if missing := [name for name in needed if name not in self.sensed]:
            raise InputError(f"the controller reads {', '.join(missing)}, but the sensors are {', '.join(self.sensed)}")

    def require_fit(self, controller: Controller) -> None:
        """Refuse a controller that cannot be judged on this task as it would be exported."""
        controller.require_one_law(self.plant)
        self.require_readings(controller)
        if fixed := [name for name in self.case_layout.moved if name in self.held and name not in controller.targets]:
            raise InputError(f"a scenario moves the target of {fixed[0]}, but this controller has no such set-point")

    def adapted(self, controller: Controller) -> Controller:
        """The controller as it is judged here, and so as it must ship: with this task's targets and safe inputs."""
        changes: dict[str, object] = {}
        if self.other_targets(controller):
            own = controller.nominal_targets
            changes["first_targets"] = tuple(self.set_points.get(name, value) for name, value in own.items())
        if self.plant.safe_input is not None:
            changes["safe_input"] = self.plant.safe_input
        return controller.model_copy(update=changes) if changes else controller

    def other_targets(self, controller: Controller) -> dict[str, float]:
        """Those of the controller's set-points after a reset that are not this task's."""
        own = controller.nominal_targets
        return {name: value for name, value in own.items() if self.set_points.get(name, value) != value}

    @cached_property
    def baseline_controllers(self) -> dict[str, Controller]:
        """The baselines, built."""
        controllers = {}
        for name, given in self.baselines.items():
            with located(f"baselines.{name}"):
                controllers[name] = self.adapted(within_limits(self.built(given), self.plant))
                self.require_fit(controllers[name])
        return controllers

    def built(self, given: Given) -> Controller:
        """A recipe's controller."""
        return build(given, self.plant, self._given_frame)
