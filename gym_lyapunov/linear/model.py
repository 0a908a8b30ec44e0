"""The linear model of a sampled plant, and the linearisation that gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.errors import InputError, number, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuated import ActuatedPlant
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.trim import OperatingPoint, OperatingPoints, find_operating_point
from gym_lyapunov.trim.equilibria import require_plant

if TYPE_CHECKING:
    import control


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A sampled plant near an equilibrium: `x[k+1] = A x[k] + sum of B_delayed[j] u[k-j]`, and `y = C x + D u`.

    x, u and y are deviations from the equilibrium. The models of several operating points share one `LinearModel`,
    whose matrices then have a first axis for the points. Index it to get one of them.

    Attributes:
        A: Of shape (n_states, n_states).
        B_delayed: Of shape (ages, n_states, n_inputs): the effect of the input that was given 0, 1, ... samples ago.
            Without dead time there is only one.
        C: Of shape (n_outputs, n_states).
        D: Of shape (n_outputs, n_inputs): the direct feedthrough of the input as it reaches the plant.
        dt: The sampling time in seconds.
        states: The names of the entries of x.
        inputs: The names of the entries of u.
        outputs: The names of the entries of y.

    Example:
        >>> from gym_lyapunov import Plant, linearize
        >>> lag = Plant(lambda x, u: 2 * u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> model = linearize(lag)
        >>> model.A.round(3), model.B.round(3)
        (array([[0.905]]), array([[0.19]]))
    """

    A: np.ndarray
    B_delayed: np.ndarray
    C: np.ndarray
    D: np.ndarray
    dt: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __getitem__(self, point: int) -> "LinearModel":
        if self.A.ndim == 2:
            raise IndexError("this model is of a single operating point")
        return replace(self, A=self.A[point], B_delayed=self.B_delayed[point], C=self.C[point], D=self.D[point])

    @property
    def B(self) -> np.ndarray:
        """The effect of a constant input, of shape (n_states, n_inputs). It leaves out when that arrives."""
        return np.asarray(self.B_delayed.sum(axis=-3))

    @property
    def poles(self) -> np.ndarray:
        """The eigenvalues of `A`. Those inside the unit circle are stable."""
        return np.linalg.eigvals(self.A)

    def rows(self, names: Sequence[str]) -> np.ndarray:
        """Give the output matrix for some states or outputs.

        Args:
            names: The names of those signals.

        Returns:
            The matrix from x to them, of shape (..., len(names), n_states).

        Raises:
            InputError: If a name is neither a state nor an output of this model.
        """
        known = [*self.states, *self.outputs]
        require_known("state or output", names, known)
        identity = np.broadcast_to(np.eye(len(self.states)), self.A.shape)
        return np.concatenate([identity, self.C], axis=-2)[..., [known.index(name) for name in names], :]

    def scaled(self, x: np.ndarray, u: np.ndarray, y: np.ndarray) -> "LinearModel":
        """The same model in other units.

        Args:
            x: The size of each state that is to count as 1.
            u: That of each input.
            y: That of each output.

        Returns:
            The model whose signals are these multiples.
        """
        return replace(
            self,
            A=self.A * x / x[:, None],
            B_delayed=self.B_delayed * u / x[:, None],
            C=self.C * x / y[:, None],
            D=self.D * u / y[:, None],
        )

    def to_control(self) -> "control.StateSpace":
        """The model of one operating point as a discrete system of python-control, which must be installed.

        Returns:
            A system with the signals' names. With dead time, the past inputs follow the plant's own states.

        Example:
            >>> from gym_lyapunov import Plant, linearize
            >>> lag = Plant(lambda x, u: 2 * u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
            >>> round(float(linearize(lag).to_control().dcgain()), 6)
            2.0
        """
        import control

        if self.A.ndim != 2:
            raise InputError("this model holds several operating points. Pick one first, as in model[0].")
        ages, n, m = self.B_delayed.shape
        if ages > 1 and self.D.any():
            raise InputError("an output with direct feedthrough needs dead_time=False. Or leave that output out.")
        n_past = (ages - 1) * m
        a = np.zeros((n + n_past, n + n_past))
        a[:n] = np.hstack([self.A, *self.B_delayed[1:]])
        a[n:, n:] = np.eye(n_past, k=-m)  # each past input grows one sample older
        b = np.vstack([self.B_delayed[0], np.eye(n_past, m)])
        c = np.pad(self.C, [(0, 0), (0, n_past)])
        past = [f"{name}_{age}_ago" for age in range(1, ages) for name in self.inputs]
        names = {"states": [*self.states, *past], "inputs": list(self.inputs), "outputs": list(self.outputs)}
        return control.ss(a, b, c, self.D, self.dt, **names)


def linearize(
    plant: Plant,
    point: OperatingPoint | OperatingPoints | None = None,
    outputs: Sequence[str] | None = None,
    *,
    dead_time: bool = True,
    extra_delay: float = 0.0,
) -> LinearModel:
    """Linearise a sampled plant by its exact Jacobian. Limits and slew limits are left out.

    The infinite derivative of a root at 0, as for an empty tank, counts as 0.

    Args:
        plant: The plant. For a task's, pass `task.plant` and `task.operating_point`.
        point: Where to linearise, by default at the origin. Rows of points give a model for each. One that you build
            yourself is taken as it is, whether it is an equilibrium or not.
        outputs: The names of the states or outputs that make up y. By default they are every state, or the outputs
            of a transfer function.
        dead_time: Whether the inputs arrive after their dead times, as they do in the plant, or at once.
        extra_delay: With `dead_time`, samples of delay to add to every input.

    Returns:
        The model, in the plant's own units.

    Raises:
        InputError: If the dynamics have no finite derivative at a single `point`. Among rows, that gives NaN.

    Example:
        >>> from gym_lyapunov import linearize, load_task
        >>> task = load_task("cartpole")
        >>> model = linearize(task.plant, task.operating_point)
        >>> model.A.shape, model.B.shape, bool(abs(model.poles).max() > 1)
        ((2, 2), (2, 1), True)
    """
    require_plant(plant)
    number("extra_delay", extra_delay, 0)
    point = find_operating_point(plant) if point is None else point
    if point.x.shape[-1:] != (plant.n_states,) or point.u.shape[-1:] != (plant.n_inputs,):
        raise InputError(f"the point needs {plant.n_states} states and {plant.n_inputs} inputs, as the plant has")
    outputs = [outputs] if isinstance(outputs, str) else outputs
    outputs = tuple(plant.measurable if outputs is None else outputs)
    names = list(point.parameters)
    params = np.reshape(list(point.parameters.values()), (len(names), *point.x.shape[:-1])).T
    if plant.sampling is None and plant.fixed_integrator is None:  # then choose one that is accurate just here
        equilibrium_input = np.atleast_2d(point.u)[0]
        plant = plant.sampled_for(np.atleast_2d(np.hstack([point.x, params])), names, equilibrium_input)
    n = plant.n_states
    if dead_time:
        delays = {name: np.ravel(point.parameters[name]) for name in names if name in plant.delay_parameters}
        timing = Mismatch.of_ranges(plant, {}, _ranges_from_nominal(plant, delays))
        actuated = ActuatedPlant(plant, names, extra_delay, peaks=False, mismatch=timing)
        jacobian = _delayed_jacobian(plant, actuated, timing, point, params)
    else:
        jacobian = plant.sampled(names).step.jacobian(point.x, point.u, params, columns=n + plant.n_inputs)
    if point.x.ndim == 1 and not np.isfinite(jacobian).all():
        raise InputError("the dynamics have no finite derivative at the equilibrium. Choose another target.")
    by_age = jacobian[..., n:].reshape(*jacobian.shape[:-1], -1, plant.n_inputs).swapaxes(-2, -3)
    c, d = np.split(_output_jacobian(plant, outputs, point, params), [n], axis=-1)
    return LinearModel(jacobian[..., :n], by_age, c, d, plant.dt, tuple(plant.states), tuple(plant.inputs), outputs)


def _ranges_from_nominal(plant: Plant, values: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """The range of each of these parameters that holds its nominal value too, unless it has no other."""
    with_nominal = {name: np.append(own, plant.params[name]) for name, own in values.items()}
    return {name: (own.min(), own.max()) for name, own in with_nominal.items() if np.ptp(own)}


def _delayed_jacobian(
    plant: Plant, actuated: ActuatedPlant, timing: Mismatch, point: OperatingPoint | OperatingPoints, params: np.ndarray
) -> np.ndarray:
    """The Jacobian of the next state, by the state and then by the inputs of each age."""
    n = point.x.shape[-1]
    m = point.u.shape[-1]
    ages = int(actuated.lengths.max()) + 1

    def step(x: Vector, inputs: Vector, values: Vector) -> Vector:
        lines = list(inputs.reshape(ages, m).T)
        errors = timing.errors_at(plant, dict(zip(point.parameters, values, strict=True)))
        return actuated.move(x, lines, actuated.integrator(actuated.constants(values)), errors).x

    traced = trace(step, n, ages * m, params.shape[-1])
    return traced.jacobian(point.x, np.tile(point.u, ages), params, columns=n + ages * m)


def _output_jacobian(
    plant: Plant, outputs: Sequence[str], point: OperatingPoint | OperatingPoints, params: np.ndarray
) -> np.ndarray:
    """The Jacobian of the named states or outputs by the state and the input, which is C beside D."""
    n = plant.n_states
    size = n + plant.n_inputs
    computed = plant.outputs_among(outputs)
    known = [*plant.states, *computed]
    if others := [name for name in outputs if name not in known]:
        require_known("state or output", others, [*plant.states, *plant.readout.names])
    rows = np.broadcast_to(np.eye(n, size), (*point.x.shape[:-1], n, size))
    if computed:
        readout = plant.readout.traced(computed, list(point.parameters))
        rows = np.concatenate([rows, readout.jacobian(point.x, point.u, params, columns=size)], axis=-2)
    return rows[..., [known.index(name) for name in outputs], :]
