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
from gym_lyapunov.tasks import checks, feasibility, objective_checks
from gym_lyapunov.tasks.baselines import Fixed, Given, build, within_limits
from gym_lyapunov.tasks.case_set import CaseSet, start_box
from gym_lyapunov.tasks.feedforward import design_feedforward
from gym_lyapunov.tasks.margins import AskedMargins
from gym_lyapunov.tasks.operating_conditions import corner_points, extreme_equilibria
from gym_lyapunov.tasks.proof_scope import proof_scope
from gym_lyapunov.tasks.scaling import Scaling
from gym_lyapunov.tasks.scenarios import as_run, check_scenarios
from gym_lyapunov.tasks.spec import MAX_STEPS, Spec
from gym_lyapunov.tasks.units import with_typed_degrees
from gym_lyapunov.trim import OperatingPoint, OperatingPoints, Trim, find_operating_points
from gym_lyapunov.trim.equilibrium_map import equilibrium_map

RESERVED_NAMES = ("pid", "lqr", "learned")
"""The names of the built-in methods, which no baseline may have."""
_NEARBY = (0.9, 1.1)  # factors on a further parameter, with which to see whether it moves the equilibrium
_ROUNDING = 1e-9  # relative: horizon / dt may fall just short of a whole number of samples
_SOLVED = ("equilibria", "scaling", "baseline_controllers", "held", "feedforward", "_trims")  # copies share these


class Task(Spec):
    """A plant, what happens to it, and the objectives that a controller must meet on it.

    The keywords are the keys of a spec file, which `load_task` reads. Building a task checks them, and solves for the
    equilibrium. Numbers are in the plant's own units. A range is `(low, high)`, an angle may be text such as
    `"30 deg"`, and a time text such as `"20 ms"`. A task needs at least one of `start`, `scenarios` and `uncertain`, or
    an objective with its own start.

    Args:
        plant: The `Plant`: its equations, sampling time and limits. Required.
        horizon: The seconds over which a run is judged, at most 20,000 samples. Required.
        objectives: From 1 to 16 objectives, by name. Each names its signal under one of `settle`, `overshoot`, `peak`,
            `rms`, `rate`, `offset`, `iae`, `rise`, `above`, `below`, `outside`, `travel` and `mean`, and has the
            thresholds `good` and `bad`. `settle` and `outside` also need a `band`. It may be measured `about` a value,
            count only `in` some scenarios, or have its own `start`. Required.
        sensors: All that a controller reads: a list of states, outputs and parameters, or a mapping from those to their
            `noise`, `resolution` and `delay`. By default it reads every state, or every output of a transfer function,
            exactly.
        start: A number or a range for the start value of some states. The others start at the equilibrium.
        target: The set-points of some states or outputs, from which the equilibrium is solved. By default it is the
            origin.
        guess: Rough values of some states or inputs, for an equilibrium that the search misses.
        wrap: The names of the states and outputs that are angles, whose errors are taken the short way round.
        schedule: A set-point or a measured state on which PID and LQR schedule their gains. By default, one is tried
            where the gain of the plant changes threefold.
        pid: "PI" or "PID" makes the tuned PID a plain one, for hardware that takes only gains. The default, "full",
            adds feedforward, set-point weights, cascades and schedules where they pay.
        scenarios: Up to 12 events in service, by name. Each may give signals to set-points under `target` and to
            `params`, a time `at` which they begin, and a `start`. Without a start, it begins in steady operation, at
            the set-points under `from` if it has that. A signal is a step, a table, a sine or a random process.
        uncertain: A range for up to 12 of the plant's parameters, which must hold the nominal value. Every objective
            must be met over all of it.
        margins: The `gain`, `phase`, `input_error`, `delay_error` and `sensitivity` that a controller must stand, or
            `"none"`. The defaults are 6 dB, 35 deg, 10% and 20%, with no limit on the sensitivity.
        chip: The `core` and the `clock` of the microcontroller, and the `load` that it may have. Only a controller that
            fits is recommended.
        learner: How the learned controller is trained, such as its `algorithm`, `steps` and `settings`. The defaults
            need no tuning.
        baselines: Up to 12 controllers to compare or to tune, by name. Each is a `Controller`, a scikit-fuzzy
            `ControlSystem`, or a recipe under one of `file`, `pid`, `lqr`, `fuzzy`, `skfuzzy`, `blend` and `law`.
        shown: Up to 4 starts for the report to plot, such as `[{"level": 0.5}]`. By default it plots the hardest.
        units: The unit in which to show each signal or parameter: a name, or a `name` and a `factor`. It changes no
            stored number.
        show_times_in: "us", "ms", "s", "min" or "h". By default it is the unit that the horizon was typed in, or else
            one that suits its length.
        name: The title of the report and of the run's folder, by default "task".
        note: A sentence to add to the verdict.

    Raises:
        InputError: If a keyword is unknown or wrong, or the task is impossible, as with a set-point that the inputs
            cannot hold. The message names the key and the remedy.

    Example:
        >>> from gym_lyapunov import Plant, Task
        >>> def heater(x, u, gain=0.8, room=20.0):
        ...     return (gain * u - (x - room)) / 60
        >>> plant = Plant(
        ...     heater, dt=1, states={"temperature": (0, 100)}, inputs={"power": (0, 100)},
        ...     params={"gain": 0.8, "room": 20.0},
        ... )
        >>> task = Task(
        ...     plant,
        ...     horizon="5 min",
        ...     target={"temperature": 40},
        ...     sensors={"temperature": {"noise": 0.05}},
        ...     uncertain={"gain": (0.7, 0.9)},
        ...     scenarios={"warm": {"target": {"temperature": 50}}, "draught": {"params": {"room": 10}}},
        ...     objectives={
        ...         "fast": {"settle": "temperature", "band": 0.5, "good": 30, "bad": 120},
        ...         "calm": {"overshoot": "temperature", "good": 0.5, "bad": 3, "in": "warm"},
        ...     },
        ... )
        >>> task.steps, task.operating_point.u.round(3).tolist()
        (300, [25.0])
    """

    def __init__(self, plant: Plant | None = None, **fields: object) -> None:
        with located(""):
            Strict.__init__(self, **{"plant": plant, **fields, "units": with_typed_degrees(fields)})

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # so model_validate keeps its context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= self.horizon / self.plant.dt * (1 + _ROUNDING) < MAX_STEPS + 1:
            raise InputError(f"horizon: horizon / dt must be between 1 and the limit of {MAX_STEPS:,} samples")
        with located("guess"):
            require_known("state or input", self.guess, self.plant.signals)
        with located("wrap"):
            checks.check_wrap(self)
        if tuple(self.plant.wrap) != self.wrap:
            object.__setattr__(self, "plant", replace(self.plant, wrap=self.wrap))
        with located("target"):
            checks.require_no_feedthrough(self, list(self.target), "have a set-point")
            feasibility.check_outputs_at_rest(self, self.nominal_signals)
        objective_checks.check_signals(self)
        with located("sensors"):
            checks.check_sensors(self)
        with located("uncertain"):
            checks.check_uncertain(self)
        with located("schedule"):
            checks.check_schedule(self)
        check_scenarios(self)
        _ = self._as_given
        object.__setattr__(self, "scenarios", as_run(self, self.set_points))
        object.__setattr__(self, "objectives", self._about_fixed_values())
        objective_checks.check_rest(self, self.case_set)
        feasibility.check_something_to_do(self, self.case_set.starts, self.operating_point)
        with located("plant"):
            checks.check_inputs(self, self.varied)
            object.__setattr__(self, "plant", self._sampled_plant())
            feasibility.check_sizes(self, self.operating_point, self.scaling)
        with located("sensors"):
            feasibility.check_detectable(self, self.scaling)
        feasibility.check_holdable(self, self.trim)
        feasibility.check_outputs_at_the_starts(self, self.case_set, self.operating_point)
        objective_checks.check_steps(self, self.case_set, self.loop_setup, self.nominal_signals, self.scaling.signals)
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

    @cached_property
    def _as_given(self) -> dict[str, object]:
        """The keywords that building the task rewrites, as they were before. A variant is built from these."""
        return {"scenarios": self.scenarios, "objectives": self.objectives}

    def _about_fixed_values(self) -> dict[str, Objective]:
        """The objectives. A rate is that of the signal itself, so it must not be taken about a target that moves."""
        if not any(scenario.is_timed or scenario.moves_a_target for scenario in self.scenarios.values()):
            return self.objectives
        nominal = dict(zip(self.signals, self.nominal_signals.tolist(), strict=True))
        return {
            name: each.model_copy(update={"about": nominal[each.signal]})
            if each.definition.counts_the_first_move
            else each
            for name, each in self.objectives.items()
        }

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
        """Build a task that differs in some keywords. It is checked and solved anew.

        Args:
            **fields: The keywords of `Task` to replace.

        Returns:
            The new task.
        """
        own = {name: getattr(self, name) for name in Task.model_fields}
        return Task(**{**own, **self._as_given, **fields})

    def with_plant(self, plant: Plant, objectives: Mapping[str, Objective] | None = None) -> "Task":
        """Copy the task for a variant of its own plant, such as one with a finer integrator. Nothing is solved anew.

        Args:
            plant: The variant, which must have the same equilibrium.
            objectives: Objectives to replace the task's, if any.

        Returns:
            The copy.
        """
        return self._copy(plant=plant, objectives=objectives or self.objectives)

    def with_margins(self, margins: AskedMargins) -> "Task":
        """Copy the task with other margins. Nothing is checked or solved anew.

        Args:
            margins: A `Margins`, or "none".

        Returns:
            The copy.
        """
        return self._copy(margins=margins)

    def with_feedforward(self, feedforward: Feedforward) -> "Task":
        """Copy the task with another feedforward in its `frame`, such as one with a further axis of a gain schedule.

        Args:
            feedforward: It must have the same set-points.

        Returns:
            The copy.
        """
        copy = self._copy()
        object.__setattr__(copy, "feedforward", feedforward)
        return copy

    def without_units(self) -> "Task":
        """Copy the task without its `units`, so that figures are shown as the plant's own numbers."""
        return self._copy(units={})

    def _copy(self, **changes: object) -> "Task":
        copy = Task.model_construct(None, **{**{name: getattr(self, name) for name in Task.model_fields}, **changes})
        for solved in _SOLVED:
            object.__setattr__(copy, solved, getattr(self, solved))
        as_given = {name: given for name, given in self._as_given.items() if getattr(copy, name) is getattr(self, name)}
        object.__setattr__(copy, "_as_given", as_given)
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
        """The states, outputs and inputs at the nominal equilibrium, in the order of `signals`."""
        values = self.plant.readout(self.outputs, self.operating_point.x, self.operating_point.u, self.plant.params)
        outputs = [self.target.get(name, value) for name, value in zip(self.outputs, values, strict=True)]
        return np.concatenate([self.operating_point.x, outputs, self.operating_point.u])

    @cached_property
    def set_points(self) -> dict[str, float]:
        """The nominal set-points. Without a `target`, they are the equilibrium values of the signals that move."""
        moved = {name for scenario in self.scenarios.values() for name in scenario.target_levels}
        nominal = zip(self.signals, self.nominal_signals.tolist(), strict=True)
        return self.target or {name: value for name, value in nominal if name in moved}

    def span_of_target(self, name: str, otherwise: float) -> tuple[float, float]:
        """Find the range of a set-point over all cases.

        Args:
            name: The signal's name.
            otherwise: The value to take as nominal if the signal has no set-point.

        Returns:
            The lowest and the highest set-point, the nominal one included.
        """
        values = [self.set_points.get(name, otherwise), *self.values_in_scenarios(name)]
        return min(values), max(values)

    @property
    def trim(self) -> Trim:
        """The trim problem, which gives the equilibrium for any parameters and set-points."""
        return self._trim_with(())

    @cached_property
    def corner_points(self) -> OperatingPoints:
        """The nominal equilibrium, and those at every corner of `uncertain` and of each scenario's end."""
        return corner_points(self, self.trim)

    @cached_property
    def held(self) -> list[str]:
        """The states and outputs that the spec names and the inputs can hold at any values. Set-points come first."""
        settled = [objective.signal for objective in self.objectives.values() if objective.settles]
        names = [*self.case_layout.moved, *self.set_points, *settled, *self.objective_signals]
        direct = self.plant.readout.direct if self.outputs else ()
        return self.trim.holdable(name for name in names if name not in direct)

    @property
    def regulated(self) -> set[str]:
        """The signals that have to end on their targets: those with a set-point, a settling time or an offset."""
        return {*self.set_points, *(each.signal for each in self.objectives.values() if each.settles or each.offset)}

    @property
    def named_states(self) -> list[str]:
        """The names of the states that have a set-point or an objective."""
        return [name for name in self.plant.states if name in (*self.set_points, *self.objective_signals)]

    @cached_property
    def scaling(self) -> Scaling:
        """The natural size of each signal, and the linear model in those units."""
        ends = self._extreme_equilibria[:, None, : self.plant.n_states].repeat(2, axis=1)
        starts = np.concatenate([self.case_set.starts, ends])
        return Scaling.of(self, self.operating_point, starts)

    @property
    def scales(self) -> dict[str, float]:
        """The natural size of each state, output and input, by name."""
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
        """The trim problem in which the `further` parameters vary too, with its traced map to the equilibrium."""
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
        samples = np.hstack([resolved.after, resolved.targets])
        if any(scenario.origin or scenario.first_parameters for scenario in self.scenarios.values()):
            samples = np.vstack([samples, np.hstack([resolved.before, resolved.earlier_targets])])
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
        nominal = dict(zip(self.signals, self.nominal_signals.tolist(), strict=True))
        angles = {name: value for name, value in nominal.items() if name in self.wrap}
        return CaseLayout(
            self.plant,
            tuple(self.uncertain),
            scenarios,
            self.set_points,
            self.is_random,
            ranges=self.uncertain,
            angles=angles,
        )

    @cached_property
    def case_set(self) -> CaseSet:
        """All cases, and the objectives that are judged on each."""
        return CaseSet.of(self, self.case_layout, self.operating_point.x)

    @property
    def varied(self) -> list[str]:
        """The names of the parameters that differ between cases."""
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
        """Build a `loop_setup` in which more parameters vary.

        Args:
            further: The names of those parameters. A case gives their values after those of the uncertain ones.

        Returns:
            The cases and the sensors, from which a `Process` is built.
        """
        equilibria = self._trim_with(tuple(further)).equilibria
        shifts = bool(self.scenarios) or not set(self.objective_signals) <= set(self.target or self.plant.states)
        layout = replace(self._layout_with(further), equilibria=equilibria, shifts=shifts)
        return LoopSetup(layout, self.sensed, self.outputs, self.has_percentages, self._angle_slopes)

    @cached_property
    def _angle_slopes(self) -> dict[str, dict[str, float]]:
        followers = [name for name in self.case_layout.angles if name not in self.set_points]
        if not (followers and self.case_layout.moved) or self.trim.equilibria is None:
            return {}
        by_target = self.trim.equilibria.solve.jacobian(self.trim.nominal_conditions)[:, len(self.varied) :]
        return {
            name: dict(zip(self.trim.moved, by_target[self.signals.index(name)].tolist(), strict=True))
            for name in followers
        }

    def _layout_with(self, further: Sequence[str]) -> CaseLayout:
        return replace(self.case_layout, uncertain=(*self.uncertain, *further))

    @cached_property
    def scorecard(self) -> Scorecard:
        """The running measures of the objectives over the horizon, about the nominal equilibrium."""
        of_inputs = [item for item in self.objectives.values() if item.signal in self.plant.inputs]
        return Scorecard(
            objectives=self.objectives,
            states=(*self.plant.states, *self.outputs),
            inputs=tuple(self.plant.inputs),
            rest=self.nominal_signals,
            dt=self.plant.dt,
            steps=self.steps,
            first_move=any(item.definition.counts_the_first_move for item in of_inputs) or None,
            scales=tuple(self.scaling.signals) if self.has_percentages else (),
            angles=self.wrap,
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
    def schedule_axes(self) -> Sequence[ScheduleAxis]:
        """The axes of the gain schedule in its `frame`."""
        return () if self.feedforward is None else self.feedforward.schedule

    def read_controller(self, path: PathLike) -> Controller:
        """Read a controller for this task.

        Args:
            path: Its JSON file, or an ONNX network that maps the measurements to the inputs in the plant's units.

        Returns:
            The controller.

        Raises:
            InputError: If the file holds no controller, or a network that is no MLP or does not fit the task.
        """
        return read_controller(path, self._given_frame)

    @property
    def _given_frame(self) -> ControllerInterface:
        """The interface of a controller that is not tuned here. It has sensors and set-points only if the loop does."""
        return frame(self.plant, self.operating_point) if self.ideal else self.frame

    def require_readings(self, controller: Controller) -> None:
        """Refuse a controller that reads what no sensor gives.

        Args:
            controller: The controller to check.

        Raises:
            InputError: If one of its measurements has no sensor.
        """
        needed = self.plant.signals_for(controller.measured)
        if missing := [name for name in needed if name not in self.sensed]:
            raise InputError(f"the controller reads {', '.join(missing)}, but the sensors are {', '.join(self.sensed)}")

    def require_fit(self, controller: Controller) -> None:
        """Refuse a controller that cannot be judged on this task as it would be exported.

        Args:
            controller: The controller to check.

        Raises:
            InputError: If it does not fit the plant, its input limits or its sensors, or lacks a moved set-point.
        """
        controller.require_one_law(self.plant)
        self.require_readings(controller)
        if fixed := [name for name in self.case_layout.moved if name in self.held and name not in controller.targets]:
            raise InputError(f"a scenario moves the target of {fixed[0]}, but this controller has no such set-point")

    def adapted(self, controller: Controller) -> Controller:
        """Give a controller this task's nominal set-points, safe inputs, levels and angles, to be judged and exported.

        Args:
            controller: A controller that may have been made for another task.

        Returns:
            A copy with those values, or the controller itself if there is nothing to set.
        """
        changes: dict[str, object] = {}
        if self.other_targets(controller):
            own = controller.nominal_targets
            changes["first_targets"] = tuple(self.set_points.get(name, value) for name, value in own.items())
        if self.plant.safe_input is not None:
            changes["safe_input"] = self.plant.safe_input
        for name, value in (("resolution", self.plant.resolution), ("wrap", controller.angles_of(self.plant))):
            if controller[name] != value:
                changes[name] = value
        return controller.model_copy(update=changes) if changes else controller

    def other_targets(self, controller: Controller) -> dict[str, float]:
        """Find the set-points in which a controller differs from this task after a reset.

        Args:
            controller: A controller that may have been made for another task.

        Returns:
            The controller's own values of those set-points, by name.
        """
        own = controller.nominal_targets
        return {name: value for name, value in own.items() if self.set_points.get(name, value) != value}

    @cached_property
    def baseline_controllers(self) -> dict[str, Controller]:
        """The baselines as controllers, by name, with this task's input limits, set-points and safe inputs."""
        controllers = {}
        for name, given in self.baselines.items():
            with located(f"baselines.{name}"):
                controllers[name] = self.adapted(within_limits(self.built(given), self.plant))
                self.require_fit(controllers[name])
        return controllers

    @property
    def tuned_baselines(self) -> list[str]:
        """The names of the baselines that `design` tunes. `baseline_controllers` has them as they were given."""
        return [name for name, given in self.baselines.items() if isinstance(given, Fixed) and given.tune]

    def built(self, given: Given) -> Controller:
        """Build a controller that is written like a baseline.

        Args:
            given: A validated recipe, or a controller, which is taken as it is.

        Returns:
            The controller, checked against the plant.
        """
        has_a_law = isinstance(given, Fixed) and given.has_a_law  # which reads set-points even in an ideal loop
        return build(given, self.plant, self.frame if has_a_law else self._given_frame, self.set_points)
