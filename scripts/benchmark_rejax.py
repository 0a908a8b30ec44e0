"""The rejax side of benchmark.py. JAX cannot run our traced env, so the cart-pole and its reward are restated here."""

import time
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from rejax import PPO

LIMITS = jnp.array([jnp.pi / 2, 5.0])
THIRDS = [
    [0, 1, 2, 3, 4, 3],
    [1, 2, 3, 4, 5, 4],
    [2, 3, 4, 5, 4, 3],
    [3, 4, 5, 4, 3, 2],
    [4, 5, 4, 3, 2, 1],
    [3, 4, 3, 2, 1, 0],
]
TABLE = jnp.array(THIRDS) / 3 + jnp.array([0, 0.5, 1, 1, 0.5, 0])[:, None]


@struct.dataclass
class State:
    x: Any
    time: Any


def slope(x: Any, force: Any) -> Any:
    sin = jnp.sin(x[0])
    cos = jnp.cos(x[0])
    return jnp.array([x[1], (9.8 * sin - (0.5 * x[1] ** 2 * sin + force) * cos / 19) / (2 / 3 - 0.5 * cos**2 / 19)])


class CartPole(environment.Environment):
    @property
    def default_params(self) -> Any:
        return environment.EnvParams(max_steps_in_episode=2400)

    def step_env(self, key: Any, state: State, action: Any, params: Any) -> Any:
        force = 850 * jnp.clip(action[0], -1, 1)
        x = state.x
        k1 = slope(x, force)
        k2 = slope(x + 0.025 * k1, force)
        k3 = slope(x + 0.025 * k2, force)
        y = x + 0.05 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + 0.05 * k3, force))
        before, after = (11 * point[0] ** 2 + point[1] ** 2 for point in (x, y))
        grades = jnp.maximum(1 - 2.5 * jnp.abs(jnp.clip(y / LIMITS, -1, 1)[:, None] - jnp.linspace(-1, 1, 6)), 0)
        firing = jnp.minimum(grades[0][:, None], grades[1])
        reward = 0.1 * jnp.where(after <= 1e-3, 5, after < before) + 3 / 8 * (firing * TABLE).sum() / firing.sum()
        outside = (jnp.abs(y) > LIMITS).any()
        following = state.replace(x=y, time=state.time + 1)  # type: ignore[attr-defined]
        return y, following, jnp.where(outside, -1.0, reward), outside | (following.time >= 2400), {}

    def reset_env(self, key: Any, params: Any) -> Any:
        x = jnp.array([jax.random.uniform(key, minval=-jnp.pi / 3, maxval=jnp.pi / 3), 0.0])
        return x, State(x, 0)  # type: ignore[call-arg]

    def action_space(self, params: Any) -> Any:
        return spaces.Box(-1.0, 1.0, (1,))

    def observation_space(self, params: Any) -> Any:
        return spaces.Box(-LIMITS, LIMITS, (2,))


def measure_rejax(setting: dict[str, Any], steps: int) -> dict[str, float]:
    """Seconds to compile the whole run, and to run it. Evaluation is off."""
    algorithm = PPO.create(
        env=CartPole(),
        agent_kwargs={"hidden_layer_sizes": tuple(setting["units"]), "activation": "tanh"},
        total_timesteps=steps,
        eval_freq=steps,
        num_envs=setting["envs"],
        num_steps=setting["n_steps"],
        num_minibatches=setting["envs"] * setting["n_steps"] // setting["batch"],
        num_epochs=setting["epochs"],
        learning_rate=1e-4,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: 0.0)
    key = jax.random.PRNGKey(0)
    begun = time.perf_counter()
    train = jax.jit(algorithm.train).lower(key).compile()
    compiled = time.perf_counter()
    jax.block_until_ready(train(key))
    return {"first": compiled - begun, "seconds": time.perf_counter() - compiled}
