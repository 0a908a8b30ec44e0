"""Plants, oracles and ways to run the command, shared by the tests."""

import contextlib
import io
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy.integrate import solve_ivp
from skfuzzy import control as skfuzzy_control
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gym_lyapunov import Plant, Task
from gym_lyapunov.cli import main
from gym_lyapunov.controllers import Features, Layer, Network, frame
from gym_lyapunov.plants import pendulum

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests", ROOT])),
    "OMP_NUM_THREADS": "1",
    "SDL_VIDEODRIVER": "dummy",
    "MPLBACKEND": "Agg",
}


def command(*arguments):
    """Run the command in this process. Gives (exit code, all output)."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["gym-lyapunov", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            main()
        except SystemExit as stop:
            return stop.code, output.getvalue()
    raise AssertionError("the command did not exit")


def python(*arguments, code=0):
    """Run Python in a new process, and give its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=ENVIRONMENT, timeout=400
    )
    assert done.returncode == code, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def events(folder):
    (file,) = Path(folder).rglob("events.out.*")
    return EventAccumulator(str(file), size_guidance={"scalars": 0}).Reload()


def scalars(folder, tag):
    return [event.value for event in events(folder).Scalars(tag)]


def weights(model):
    return torch.cat([tensor.flatten().double() for tensor in model.policy.state_dict().values()]).numpy()


def double_integrator(dt=0.05, limit=1.0):
    states = {"x": (-10, 10), "v": (-10, 10)}
    return Plant(lambda x, u: np.array([x[1], u[0]]), dt=dt, states=states, inputs={"u": (-limit, limit)})


def settle_task(plant, signal, band=0.05, **fields):
    objectives = {"fast": {"settle": signal, "band": band, "good": 1, "bad": 8}}
    return Task(plant, **{"horizon": 10, "objectives": objectives, **fields})


def benchmark_pendulum():
    """The pendulum of Wu et al. (NeurIPS 2023)."""
    plant = Plant(
        pendulum.dynamics,
        dt=0.05,
        method="euler",
        states={"angle": (-12, 12), "rate": (-12, 12)},
        inputs={"torque": (-6, 6)},
        params={"mass": 0.15, "length": 0.5, "damping": 0.1},
    )
    return settle_task(plant, "angle", start={"angle": (-1, 1), "rate": (-1, 1)})


def network(plant, *layers, **fields):
    stack = tuple(Layer(weight=weight, bias=bias, activation=activation) for weight, bias, activation in layers)
    own = {} if "rest_state" in fields else frame(plant)
    return Network(**{**own, "features": Features.raw(plant.n_states), "layers": stack, **fields})


def plain_run(plant, controller, start, steps, **params):
    """A simulation that uses none of the tracing: the user's function, a textbook integrator and `controller(x)`."""

    def f(x, u):
        return np.array(plant.dynamics(x, u, **{**plant.params, **params}), dtype=float)

    controller.reset()
    xs, us, h = [np.array(start, dtype=float)], [], plant.dt
    for _ in range(steps):
        x = xs[-1]
        us.append(u := controller(x))
        k1 = f(x, u)
        if plant.method == "rk4":
            k2 = f(x + h / 2 * k1, u)
            k3 = f(x + h / 2 * k2, u)
            k1 = (k1 + 2 * k2 + 2 * k3 + f(x + h * k3, u)) / 6
        xs.append(x + h * k1)
    return np.array(xs), np.array(us)


def settling_time(errors, band, dt):
    outside = np.flatnonzero(np.abs(errors) > band)
    return 0.0 if not len(outside) else np.inf if outside[-1] == len(errors) - 1 else (outside[-1] + 1) * dt


def true_run(f, controller, start, dt, steps, points=1):
    """f(x, u) under SciPy's LSODA, with `controller(x)` held over each sample. Gives `points` states a sample."""
    controller.reset()
    xs = [np.array(start, dtype=float)]
    for _ in range(steps):
        u, times = controller(xs[-1]), np.linspace(0, dt, points + 1)[1:]
        solution = solve_ivp(lambda _, x, u=u: f(x, u), (0, dt), xs[-1], "LSODA", times, rtol=1e-10, atol=1e-13)
        xs += list(solution.y.T)
    return np.array(xs)


def write_spec(folder, plant, spec):
    """A plant file and a spec that names its function `dynamics`. Gives the spec's path."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "plant.py").write_text("import numpy as np\n" + textwrap.dedent(plant))
    Path(folder, "spec.yaml").write_text(textwrap.dedent(spec))
    return Path(folder, "spec.yaml")


def starter(folder="tank", *replacements):
    """The plant that `init` writes in an ideal loop, with pairs of (old, new) text replaced in its spec."""
    command("init", folder)
    spec = Path(folder, "spec.yaml")
    spec.write_text((ROOT / "tests/ideal_tank.yaml").read_text())
    for old, new in replacements:
        assert old in spec.read_text()
        spec.write_text(spec.read_text().replace(old, new))
    return spec


def fuzzy_pd(points=9, most=4):
    """A scikit-fuzzy system from the error `e` and its rate `de` to `push`."""
    e, de = (skfuzzy_control.Antecedent(np.linspace(-size, size, points), name) for name, size in (("e", 1), ("de", 4)))
    push = skfuzzy_control.Consequent(np.linspace(-most, most, points + 2), "push")
    for variable in (e, de, push):
        variable.automf(names=["low", "zero", "high"])
    rules = [
        skfuzzy_control.Rule(e["low"] | de["low"], push["low"]),
        skfuzzy_control.Rule(e["zero"] & de["zero"], push["zero"]),
        skfuzzy_control.Rule(e["high"] | de["high"], push["high"]),
        skfuzzy_control.Rule(~e["zero"] & de["zero"], push["zero"] % 0.3),
    ]
    return skfuzzy_control.ControlSystem(rules)
