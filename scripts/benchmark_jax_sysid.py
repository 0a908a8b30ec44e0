"""jax-sysid on the fitted.csv and test.csv that benchmark_fit.py has written. It prints the error on the test.

It gets our equations with the same first guesses, a dead time and both offsets. Without equations it gets the residual
network or the linear model of its README, with that page's settings. The test's first rows set its state, as for ours.
"""

import json
import sys

import jax
import jax.numpy as jnp
import measured_plants
import numpy as np
from jax_sysid.models import LinearModel, Model

_UNITS = 5
_STATE_ROWS = 50
_STATE_FRACTION = 0.04


def network(rng: np.random.Generator) -> Model:
    def following(x: jax.Array, u: jax.Array, params: list[jax.Array]) -> jax.Array:
        a, b, w1, w2, w3, b1, b2 = params[:7]
        return a @ x + b @ u + w3 @ jax.nn.sigmoid(w1 @ x + w2 @ u + b1) + b2

    def output(x: jax.Array, u: jax.Array, params: list[jax.Array]) -> jax.Array:
        c, w4, w5, b3, b4 = params[7:]
        return c @ x + w5 @ jax.nn.sigmoid(w4 @ x + b3) + b4

    h = _UNITS
    sizes = [(2, 1), (h, 2), (h, 1), (2, h), (h,), (2,), (1, 2), (h, 2), (1, h), (h,), (1,)]
    scales = [0.1, 0.1, 0.5, 0.5, 0, 0, 0.1, 0.5, 0.5, 0, 0]
    model = Model(2, 1, 1, state_fcn=jax.jit(following), output_fcn=jax.jit(output))
    model.init(
        params=[0.5 * np.eye(2), *(rng.normal(0, scale, size) for scale, size in zip(scales, sizes, strict=True))]
    )
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
    return model


def equations(name: str, dt: float, guesses: dict[str, float]) -> Model:
    """The last state is the input of the sample before, for a dead time of up to a sample."""
    measured_plants.np = jnp
    sizes = np.array([abs(value) or 0.01 for value in guesses.values()])

    def following(x: jax.Array, u: jax.Array, params: list[jax.Array]) -> jax.Array:
        delay, offset, _ = params[1]

        def rate(state: jax.Array) -> jax.Array:
            return getattr(measured_plants, name)(state, u + delay * (x[2] - u) + offset, *(sizes * params[0]))

        k1 = rate(x[:2])
        k2 = rate(x[:2] + dt / 2 * k1)
        k3 = rate(x[:2] + dt / 2 * k2)
        return jnp.concatenate([x[:2] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x[:2] + dt * k3)), u])

    def output(x: jax.Array, u: jax.Array, params: list[jax.Array]) -> jax.Array:
        return x[int(name == "tanks")][None] + params[1][2]

    model = Model(3, 1, 1, state_fcn=jax.jit(following), output_fcn=jax.jit(output))
    model.init(params=[np.array(list(guesses.values())) / sizes, np.zeros(3)], x0=np.full(3, 5.0 * (name == "tanks")))
    model.loss(rho_x0=1e-8, rho_th=1e-8)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, adam_eta=0.01, iprint=-1)
    return model


def main() -> None:
    kind, dt, guesses = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    np.random.seed(0)  # the linear model draws its first weights from this
    fitted, test = (np.loadtxt(name, delimiter=",", skiprows=1) for name in ("fitted.csv", "test.csv"))
    mean, scale = (fitted.mean(axis=0), fitted.std(axis=0)) if guesses == "null" else (np.zeros(2), np.ones(2))
    if kind == "linear":
        model = LinearModel(5, 1, 1, feedthrough=False)  # room for the dead time
        model.loss(rho_x0=1e-3, rho_th=1e-4)
        model.optimization(lbfgs_epochs=1000, iprint=-1)
    else:
        model = (
            network(np.random.default_rng(0)) if kind == "network" else equations(kind, float(dt), json.loads(guesses))
        )
    u, y = np.hsplit((fitted - mean) / scale, 2)
    model.fit(y, u)
    u, y = np.hsplit((test - mean) / scale, 2)
    rows = max(_STATE_ROWS, int(_STATE_FRACTION * len(u)))
    first = model.learn_x0(u[:rows], y[:rows])
    print(f"{scale[1] * np.sqrt(np.mean((model.predict(first, u)[0] - y) ** 2)):.3g}")


if __name__ == "__main__":
    main()
