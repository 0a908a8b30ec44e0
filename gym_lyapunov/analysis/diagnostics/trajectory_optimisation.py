"""The best open-loop trajectory for one case, by multiple shooting in scaled units."""

import math
from functools import cached_property

import casadi as ca
import numpy as np

from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.run_program import ON_TARGET
from gym_lyapunov.controllers import Controller
from gym_lyapunov.objectives import Objective, ramp
from gym_lyapunov.objectives.kind import PlannedSignal
from gym_lyapunov.plants.actuated import ActuatedPlant
from gym_lyapunov.plants.actuators import in_samples
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task

_MOST_KNOTS = 200  # a longer trajectory holds each input for several samples
_DEADLINES = 1.5  # a trajectory lasts this many times its latest settling deadline
_LEAST_STEPS = 10  # but no fewer samples than this
_REGULARISATION = 1e-4  # the weight on the size of the trajectory, which makes the optimum unique
_ENOUGH = -0.02  # an excess this far below zero ends the solve: the level is met
_GAP_TOLERANCE = 1e-5  # of a state's scale: the largest defect in the dynamics between two knots
_EXCESS_TOLERANCE = 1e-4  # the largest excess at which a level counts as met
_ROUNDING = 1e-9  # of a knot's period: a deadline this little before a knot falls on it
_WILDEST_GUESS = 10.0  # scales, to which a run that diverges is cut
_IPOPT = {"print_level": 0, "sb": "yes", "max_iter": 80, "tol": 1e-8, "mu_strategy": "adaptive"}


def can_be_planned(task: Task, objectives: list[Objective], case: np.ndarray) -> bool:
    """Tell whether an open-loop trajectory says anything about what feedback could do in a case.

    It would foresee a load that goes on changing. And a count, such as a rise time, makes no smooth constraint.

    Args:
        task: The task.
        objectives: Those that are judged in the case.
        case: The vector that defines the run.

    Returns:
        Whether the parameters only step, without a dead time; the run comes to rest; the inputs have no levels; each
        objective has `constraints`; nothing moves before the event; and no angle goes the other way round.
    """
    scenario = task.case_layout.scenario_of(case)
    delayed = any(each.source in scenario.params for each in task.plant.delayed_loads)
    only_steps = all(signal.is_step for signal in scenario.params.values()) and not delayed
    smooth = all(each.definition.can_be_planned for each in objectives) and task.plant.resolution is None
    if not (only_steps and scenario.rests and smooth) or (scenario.is_timed and scenario.start is not None):
        return False
    resolved = task.loop_setup.case_layout.resolve_all(case)
    final = resolved.final_equilibrium if resolved.final_equilibrium.size else task.nominal_signals
    wraps = [name in task.wrap for name in task.plant.states]
    return bool((np.abs(resolved.x - final[: len(wraps)])[wraps] <= np.pi).all())


class TrajectoryProblem:
    """The nonlinear program for an open-loop trajectory that meets the objectives to a level of satisfaction.

    It minimises the largest excess over the objectives' bounds. The unknowns are (x, u) at each knot, scaled and about
    the case's last equilibrium; the size of each error whose area counts; and that excess. The inputs keep their dead
    time and slew, and stay as they were until a sensor could have shown what has happened.

    Args:
        task: The task, which gives the plant and its limits.
        objectives: Those that are judged in this case.
        controller: Its run gives the start, the set-points and a first guess.
        case: The vector that defines the run.
        reached: The satisfaction that the controller reaches. The trajectory is long enough for any level above it.

    Attributes:
        work: An estimate of the instructions for the second derivatives of one trajectory.
        converged: Whether IPOPT converged, and did not merely give up, in the last solve that missed its level.
    """

    def __init__(
        self, task: Task, objectives: list[Objective], controller: Controller, case: np.ndarray, reached: float
    ) -> None:
        plant = task.plant
        case = case.copy()
        task.case_layout.split(case).event[:] = 0.0  # nothing can be done before it
        resolved = task.loop_setup.case_layout.resolve_all(case)
        self._follows_a_path = task.case_layout.scenario_of(case).moves_a_target
        steps = task.steps
        if deadlines := [objective.allowed(reached) for objective in objectives if objective.settles]:
            steps = min(task.scored_steps, max(round(_DEADLINES * max(deadlines) / plant.dt), _LEAST_STEPS))
        if self._follows_a_path:
            steps = task.scored_steps
        self._task = task
        # A trajectory that knows the parameters and has settled leaves no offset.
        self._objectives = [each for each in objectives if not (each.offset and deadlines)]
        self._hold = math.ceil(steps / _MOST_KNOTS)  # samples from one knot to the next
        self._knots = math.ceil(steps / self._hold)
        self._period = self._hold * plant.dt
        self.work = steps * len(plant.step.tape.code) * len(plant.signals)

        self._run = response(task, controller, case, (self._knots + 1) * self._hold)
        self._targets = self._run.references[:: self._hold][: self._knots + 1].T  # of the states, outputs and inputs
        self._equilibrium = np.delete(self._run.references[-1], plant.n_states + np.arange(len(task.outputs)))
        self._scale = np.concatenate([task.scaling.x, task.scaling.u])
        self._earlier_input = resolved.u if resolved.steady[0] else controller.rest_input
        self._blind = _blind_samples(task, case)
        self._n_sizes = sum(each.definition.needs_sizes for each in self._objectives) * (self._knots + 1)
        self._solved: dict[bytes, np.ndarray | None] = {}
        self.converged = True

    @property
    def resolution(self) -> float:
        """The satisfaction that a deadline can lose by falling between two knots."""
        spans = [objective.bad - objective.good for objective in self._objectives if objective.settles]
        return (self._period - self._task.plant.dt) / min(spans, default=math.inf)

    @property
    def straight_path(self) -> np.ndarray:
        """A straight line to the target over the first half of the time, as a guess for `solve`."""
        first = np.append(self._start, np.zeros(self._task.plant.n_inputs))
        remaining = np.linspace(1, -1, self._knots + 1).clip(0)
        return np.append(np.outer(remaining, first), np.ones(self._n_sizes + 1))

    @property
    def controllers_path(self) -> np.ndarray:
        """The controller's own run, clipped where it diverges, as a guess for `solve`."""
        u = np.roll(self._run.u, -self._blind, axis=0)
        path = (np.hstack([self._run.x[:-1], u])[:: self._hold] - self._equilibrium) / self._scale
        return np.append(np.clip(np.nan_to_num(path), -_WILDEST_GUESS, _WILDEST_GUESS), np.ones(self._n_sizes + 1))

    def met_with(self, level: float) -> float:
        """Find the level that a solution meets. Deadlines are rounded down to knots, so it may be higher than asked.

        Args:
            level: The satisfaction for which `solve` found a trajectory.

        Returns:
            The satisfaction that this trajectory is known to reach.
        """
        return min(
            float(ramp(self._first_due(each, level) * self._period, each.good, each.bad)) if each.settles else level
            for each in self._objectives
        )

    def solve(self, level: float, guess: np.ndarray) -> np.ndarray | None:
        """Look for a trajectory that satisfies every objective to a level.

        Args:
            level: The satisfaction to reach, from 0 to 1.
            guess: The unknowns to start from: an earlier solution, `controllers_path` or `straight_path`.

        Returns:
            The unknowns of such a trajectory, or None if none is found.
        """
        solver, n_gaps, sizes = self._program
        each = [self._ceiling(objective, size, level) for objective, size in zip(self._objectives, sizes, strict=False)]
        ceilings = np.concatenate([*each, np.zeros(sizes[-1])])
        key = ceilings.tobytes()
        if key in self._solved and level:  # at 0, the caller tries several guesses
            return self._solved[key]
        lower = np.r_[np.zeros(n_gaps), np.full(len(ceilings), -np.inf)]
        upper = np.r_[np.zeros(n_gaps), ceilings]
        result = solver(x0=guess, lbg=lower, ubg=upper, **self._bounds)
        found = result["x"].full().ravel()
        values = result["g"].full().ravel()
        gaps = values[:n_gaps]
        rows = values[n_gaps:] + found[-1]
        met = np.abs(gaps).max() < _GAP_TOLERANCE and (rows - ceilings).max() < _EXCESS_TOLERANCE
        if not met:
            self.converged = bool(solver.stats()["success"])
        self._solved[key] = found if met else None
        return self._solved[key]

    @property
    def _start(self) -> np.ndarray:
        n = self._task.plant.n_states
        return np.asarray((self._run.x[0] - self._equilibrium[:n]) / self._scale[:n])

    @cached_property
    def _bounds(self) -> dict[str, np.ndarray]:
        plant = self._task.plant
        limits = (np.hstack([plant.state_limits, plant.input_limits]) - self._equilibrium) / self._scale
        bounds = np.repeat(limits[:, None], self._knots + 1, axis=1)
        bounds[:, 0, : plant.n_states] = self._start
        free = np.full(self._n_sizes, np.inf)
        return {"lbx": np.r_[bounds[0].ravel(), -free, _ENOUGH], "ubx": np.r_[bounds[1].ravel(), free, np.inf]}

    @cached_property
    def _program(self) -> tuple[ca.Function, int, list[int]]:
        """The solver, its number of gaps between knots, and the size of each objective's row and the limits'."""
        task = self._task
        n = self._task.plant.n_states
        count = self._knots + 1
        path = ca.MX.sym("path", len(self._scale), count)
        excess = ca.MX.sym("excess")
        signals = ca.diag(self._scale) @ path + ca.repmat(self._equilibrium, 1, count)
        x = signals[:n, :]
        commands = ca.horzcat(self._earlier_input, signals[n:, :-1])
        following, overruns = self._between_knots(x[:, :-1], commands)
        gaps = ca.vec(ca.diag(1 / task.scaling.x) @ (following - x[:, 1:]))
        states_and_outputs = [x]
        if task.outputs:
            readout = task.plant.readout.traced(task.outputs, task.varied).differentiable
            parameters = ca.repmat(ca.DM(self._run.parameters), 1, count)
            states_and_outputs.append(readout.map(count)(ca.vertcat(x, commands, parameters)))
        rows = []
        sizes = []
        limits = [
            ca.vec(overruns),
            self._slewing(commands),
            self._beyond_output_limits(ca.vertcat(*states_and_outputs)),
        ]
        for objective in self._objectives:
            values, error = self._signal(objective, ca.vertcat(*states_and_outputs), commands)
            if objective.definition.needs_sizes:
                sizes.append(size := ca.MX.sym("size", count))
                limits += [sign * error - size[: error.numel()] for sign in (1, -1)] + [-size[-1]]
                error = size[: error.numel()]
            stepwise = objective.signal in task.plant.inputs
            planned = PlannedSignal(
                values, error, self._hold, self._period, task.steps, stepwise, self._side(objective)
            )
            rows.append(objective.definition.constraints(planned))
        rows.append(ca.vertcat(*limits))
        # In units of the controller's own path, or a signal with a small scale would outweigh the excess.
        usual = max(float(np.sum(self.controllers_path[: path.numel()] ** 2)), self._knots)
        problem = {
            "x": ca.vertcat(ca.vec(path), *sizes, excess),
            "f": excess + _REGULARISATION * ca.sumsqr(path) / usual,
            "g": ca.vertcat(gaps, *(row - excess for row in rows)),
        }
        options = {"ipopt": _IPOPT, "print_time": False, "show_eval_warnings": False}
        return ca.nlpsol("limit", "ipopt", problem, options), gaps.numel(), [row.numel() for row in rows]

    def _between_knots(self, x: ca.MX, commands: ca.MX) -> tuple[ca.MX, ca.MX]:
        """From each knot: the next one's state, and how far the peaks on the way lie beyond the limits.

        The knots keep the limits as bounds. The peaks count only where each knot is one sample.
        """
        task = self._task
        plant = self._task.plant
        n = self._task.plant.n_states
        uncertain = Mismatch.of_ranges(plant, {}, task.uncertain)
        delay_errors = uncertain.errors_at(plant, dict(zip(task.varied, self._run.parameters, strict=True)))
        actuated_plant = ActuatedPlant(plant, task.varied, mismatch=uncertain)
        advance = actuated_plant.integrator(actuated_plant.constants(self._run.parameters))
        # Which command acts in each sample of a knot at each age, counted from that knot's own.
        samples, ages = np.ogrid[: self._hold, : int(actuated_plant.lengths.max()) + 1]
        offsets = (samples - ages - self._blind) // self._hold
        used = np.unique(offsets[:, actuated_plant.ages])
        watched = np.isfinite(plant.state_limits.ravel()) & (self._hold == 1 and len(plant.grid) > 1)
        least, most = np.where(np.isfinite(plant.state_limits), plant.state_limits, 0.0)

        def knot(state: Vector, inputs: Vector) -> dict[str, Vector]:
            columns = inputs.reshape(len(used), plant.n_inputs)
            for row in offsets:
                by_age = columns[np.searchsorted(used, row).clip(max=len(used) - 1)]
                moved = actuated_plant.move(state, list(by_age.T), advance, delay_errors)
                state = moved.x
            beyond = np.concatenate([least - moved.lowest, moved.highest - most]) / np.tile(task.scaling.x, 2)
            return {"x": state, "beyond": beyond[watched]}

        step = trace(knot, n, len(used) * plant.n_inputs).differentiable
        inputs = [commands[:, np.maximum(np.arange(self._knots) + offset + 1, 0).tolist()] for offset in used]
        results = step.map(self._knots)(ca.vertcat(x, *inputs))
        return results[:n, :], results[n:, :]

    def _beyond_output_limits(self, states_and_outputs: ca.MX) -> ca.MX:
        """How far each output lies beyond each of its limits at each knot, in its own scale."""
        task = self._task
        rows = [ca.MX(0, 1)]
        passable = can_be_passed(task.plant).T[task.plant.n_states :]
        for (name, limits), sides in zip(task.plant.limits.items(), passable, strict=True):
            values = states_and_outputs[task.signals.index(name), :].T
            for outward, limit, counts in zip((-1, 1), limits, sides, strict=True):
                if counts and np.isfinite(limit):
                    rows.append(outward * (values - limit) / task.scales[name])
        return ca.vertcat(*rows)

    def _slewing(self, commands: ca.MX) -> ca.MX:
        """How far each move exceeds its input's slew, as a fraction of that."""
        rows = [ca.MX(0, 1)]
        for place, most in enumerate(self._task.plant.largest_moves * self._hold):
            if most:
                moves = ca.diff(commands[place, :].T) / most
                moves[0] /= (self._hold + 1) / (2 * self._hold)  # a held command stands for the mean of a ramp
                rows += [moves - 1, -moves - 1]
        return ca.vertcat(*rows)

    def _signal(self, objective: Objective, states_and_outputs: ca.MX, commands: ca.MX) -> tuple[ca.MX, ca.MX]:
        """An objective's signal and its errors, in units of its band or its `bad`. An input begins before time 0."""
        place = self._task.signals.index(objective.signal)
        unit = objective.band or objective.bad
        step = abs(self._run.first_signals[place] - self._task.nominal_signals[place]) if objective.relative else 1.0
        targets = self._targets[place] if objective.about is None else np.full(self._knots + 1, objective.about)
        on_an_input = place >= states_and_outputs.shape[0]
        values = commands[place - states_and_outputs.shape[0], :].T if on_an_input else states_and_outputs[place, :].T
        deviation = values[1:] - targets[:-1] if on_an_input else values - targets
        error = (deviation / step - objective.centre) / unit
        return values / unit, error

    def _side(self, objective: Objective) -> float | None:
        """The side from which the signal approaches its target, as `PlannedSignal` has it."""
        task = self._task
        if objective.signal in task.plant.inputs or self._follows_a_path:
            return None
        signal = objective.signal
        first = self._run.errors(signal)[0] if objective.about is None else self._run[signal][0] - objective.about
        return float(np.sign(first)) if abs(first) > ON_TARGET * task.scales[objective.signal] else 0.0

    def _first_due(self, objective: Objective, level: float) -> int:
        """The knot from which a band must hold. It holds at the last in any case."""
        return min(int(objective.allowed(level) / self._period + _ROUNDING), self._knots - 1)

    def _ceiling(self, objective: Objective, size: int, level: float) -> np.ndarray:
        """The upper bounds on an objective's `size` constraints, for it to reach `level`."""
        if objective.settles:  # the row holds the errors, and then their negatives
            due = np.arange(size // 2) >= self._first_due(objective, level)
            return np.tile(np.where(due, 1.0, np.inf), 2)
        fraction = objective.allowed(level) / objective.bad
        return np.full(size, objective.definition.ceiling(fraction))


def _reads_any(task: Task, output: str, parameters: list[str]) -> bool:
    """Whether the formula of an `output` uses any of these `parameters`."""
    tape = task.plant.readout.traced([output], parameters).tape
    return any(tape.uses(len(task.plant.signals) + place) for place in range(len(parameters)))


def _blind_samples(task: Task, case: np.ndarray) -> int:
    """How long no controller can know that anything has happened: a load shows only in its effect on a sensor."""
    resolved = task.loop_setup.case_layout.resolve_all(case)
    new_target = (resolved.targets != resolved.earlier_targets).any() or task.case_layout.scenario_of(
        case
    ).moves_a_target
    if new_target or not resolved.steady[0]:
        return 0
    changed = task.case_layout.changed(case)
    params = {**task.plant.params, **dict(zip(task.varied, resolved.after, strict=True))}
    delays = {
        name: in_samples(each.with_nominal_delay(params).delay, task.plant.dt) for name, each in task.sensed.items()
    }
    direct = [name for name in task.outputs if _reads_any(task, name, changed)]
    at_once = [math.ceil(delays[name]) for name in (*changed, *direct) if name in delays]
    by_its_effect = [math.floor(delays[name]) + 1 for name in (*task.plant.states, *task.outputs) if name in delays]
    return min([*at_once, *by_its_effect], default=0)
