"""All of a task's predictive controller that is not searched."""

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.controllers import MPC
from gym_lyapunov.controllers.mpc.extended_kalman_filter import ExtendedKalmanFilter, SensorLag
from gym_lyapunov.controllers.mpc.first_estimate import FirstEstimate
from gym_lyapunov.controllers.mpc.horizon import Horizon
from gym_lyapunov.controllers.mpc.limits import Limits
from gym_lyapunov.controllers.mpc.model import PredictionModel
from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.symbolic import HUGE, TINY
from gym_lyapunov.synthesis.design_model import sensed_signals, sensor_lags, shared_delay
from gym_lyapunov.synthesis.mpc.model import MOST_POINTS, Disturbance, modes, prediction_model
from gym_lyapunov.synthesis.paths import has_paths, with_path
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim.problem import INDEPENDENT

_BLOCKS = {1: 4, 2: 3, 3: 3}  # by the number of inputs; with more there are two, since the cost of a step is cubic
_LAST_BLOCK = 0.04  # of a tuning run, which is about an eighth of a good loop's settling time
_LARGEST_TURN = 1.5  # radians that a mode may turn in one block, or e-foldings that it may grow
_ITERATIONS_PER_VARIABLE = 10
_DOMAIN_ROOM = 0.1  # of a state's scale: how far the estimate may lie beyond a limit at which the equations go on


def untuned_mpc(task: Task) -> MPC:
    """Build a task's predictive controller, with every weight and noise level at 1.

    Args:
        task: The task.

    Returns:
        The controller, whose bounds are the plant's own limits.
    """
    plant = task.plant
    n = plant.n_states
    m = plant.n_inputs
    model, disturbances = prediction_model(task)
    sensed = sensed_signals(task)
    lags = [
        SensorLag(signal=sensed.index(name), fraction=fraction)
        for name, (sections, fraction) in sensor_lags(task).items()
        for _ in range(sections)
    ]
    size = n + len(lags) + len(disturbances)
    estimator = ExtendedKalmanFilter(
        lags=tuple(lags),
        process_noise=np.ones(size),
        input_noise=np.ones(m),
        sensor_noise=np.ones(len(sensed)),
        covariance=np.eye(size),
    )
    held = [name for name in task.held if name in task.regulated] or task.held
    spare = _spare_rows(task, held)
    n_errors = len(held) + len(spare)
    blocks = _blocks(task)
    horizon = Horizon(
        blocks=blocks,
        error_weights=np.ones(n_errors),
        rate_weights=np.ones(n),
        move_weights=np.ones(m),
        effect_weights=np.ones(n),
        terminal=np.eye(n + n_errors),
        largest_errors=np.ones(n_errors),
    )
    interface = task.frame
    if has_paths(task) and task.feedforward is not None:
        interface = task.with_feedforward(with_path(task, task.feedforward)).frame
    return MPC(
        **interface,
        model=model,
        estimator=estimator,
        start=_first_estimate(task, model, disturbances),
        held=tuple(held),
        spare=spare,
        horizon=horizon,
        limits=_limits(task),
        iterations=_ITERATIONS_PER_VARIABLE * (m * len(blocks) + 1),
        adapts=not model.is_linear,
        sensor_delay=shared_delay(task),
    )


def _blocks(task: Task) -> tuple[int, ...]:
    """Lengths that grow from one sample. They are powers of two, whose transitions are the cheapest."""
    eigenvalues = modes(task, task.corner_points.thinned(MOST_POINTS))
    if task.plant.method == "discrete":
        eigenvalues = np.log(eigenvalues + 1 + TINY * 1j)
    lasting = eigenvalues[eigenvalues.real > -np.abs(eigenvalues.imag)]  # a well damped mode cannot be missed
    longest = min(_LAST_BLOCK * task.tuning_steps, _LARGEST_TURN / np.abs(lasting).max(initial=TINY))
    exponents = np.linspace(0, np.floor(np.log2(max(longest, 1.0))), _BLOCKS.get(task.plant.n_inputs, 2))
    return tuple(2 ** int(exponent) for exponent in np.ceil(exponents))


def _spare_rows(task: Task, held: list[str]) -> np.ndarray:
    """The coordinates of the directions in which the equilibrium can move while the held signals stay."""
    model = task.scaling.model
    n, m = model.B.shape
    balance = np.hstack([model.A - np.eye(n), model.B])
    balance /= np.abs(balance).max(axis=1, keepdims=True) + TINY
    equations = np.vstack([balance, np.pad(model.rows(held), [(0, 0), (0, m)])])
    directions = scipy.linalg.null_space(equations, INDEPENDENT).T
    by_input = directions * (np.arange(n + m) >= n)  # the inputs are known exactly, and so serve better if they can
    if np.linalg.matrix_rank(by_input, np.sqrt(INDEPENDENT)) == len(directions) > 0:
        directions = np.linalg.pinv(by_input).T
    return np.asarray(directions / np.r_[task.scaling.x, task.scaling.u])


def _limits(task: Task) -> Limits:
    """Those of the signals that have any, and that the inputs can move."""
    plant = task.plant
    model = task.scaling.model
    bounds = np.where(can_be_passed(plant), plant.signal_limits, [[-HUGE], [HUGE]])
    reached = model.B.any(axis=1)
    for _ in plant.states:
        reached = reached | (model.A != 0) @ reached
    kept = np.r_[reached, np.ones(len(plant.limits), dtype=bool)] & (np.abs(bounds) < HUGE).any(axis=0)
    names = [name for name, is_kept in zip(plant.limited_signals, kept, strict=True) if is_kept]
    scales = np.array([task.scales[name] for name in names])
    return Limits(largest_moves=plant.largest_moves, signals=tuple(names), bounds=bounds[:, kept], scales=scales)


def _first_estimate(task: Task, model: PredictionModel, disturbances: list[Disturbance]) -> FirstEstimate:
    """A disturbance of one scale moves some rate about as much as a state or an input of one scale does.

    One that enters nonlinearly has half its span instead, so that no step of the estimate leaps far beyond that.
    """
    n_disturbances = len(disturbances)
    plant = task.plant
    point = task.operating_point
    n_signals = len(plant.signals)
    constants = np.r_[np.zeros(n_disturbances), plant.parameter_values(task.measured_parameters)]
    jacobian = model.rate.traced.jacobian(point.x, point.u, constants, columns=n_signals + n_disturbances)
    rate_scales = np.abs(jacobian[:, :n_signals] * np.r_[task.scaling.x, task.scaling.u]).max(axis=1)
    rate_scales = np.where(rate_scales > 0, rate_scales, task.scaling.x)
    disturbance_scales = 1 / np.abs(jacobian[:, n_signals:] / rate_scales[:, None]).max(axis=0)
    spans = np.array([np.ptp(each.span) for each in disturbances])
    disturbance_scales = np.where(spans > 0, spans / 2, disturbance_scales)
    domain = plant.finite_limits.copy()
    for side, place in np.ndindex(domain.shape):
        beyond = point.x.copy()
        beyond[place] = domain[side, place] + (2 * side - 1) * _DOMAIN_ROOM * task.scaling.x[place]
        if np.isfinite(model.rate.traced(beyond, point.u, constants)).all():
            domain[side, place] = beyond[place]
    return FirstEstimate(
        scales=np.r_[task.scaling.x, disturbance_scales],
        rate_scales=rate_scales,
        sensor_scales=np.array([task.scales[name] for name in sensed_signals(task)]),
        domain=domain,
    )
