"""The kernel that runs any number of PPO's rollouts and updates in one call."""

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import plants, policy, update
from sb3_ext.compiled.plants import STEPS, Envs, restart_lane, step_lane
from sb3_ext.compiled.policy import Buffer, Policy, act_inside, bootstrap_inside, estimate_inside
from sb3_ext.compiled.update import Adam, Settings, update_inside
from sb3_ext.training import aplr_rule

USES = (*plants.USES, *policy.USES, plants.__name__, policy.__name__, update.__name__, aplr_rule.__name__)

# What `train` returns.
FINE = 0
BAD_STEP = 1  # an action, a reward or an observation was not finite
BAD_GRADIENT = 2  # a gradient was not finite


@inner(inline="always")
def _observe(envs: Envs, buffer: Buffer, step: int) -> None:
    for lane in range(len(envs.obs)):
        buffer.starts[step, lane] = envs.elapsed[lane] == 0
        for i in range(envs.obs.shape[1]):
            buffer.features[step, lane, i] = envs.obs[lane, i]


@kernel(uses=USES, _nrt=False)
def train(
    policy: Policy,
    buffer: Buffer,
    adam: Adam,
    settings: Settings,
    envs: Envs,
    discounts: tuple[float, float],
    noise: np.ndarray,
    rates: np.ndarray,
    orders: np.ndarray,
    stats: np.ndarray,
) -> int:
    """Alternate rollouts and updates. With empty `noise` it only updates, and with empty `rates` it only collects.

    Args:
        policy: The networks, whose parameters are updated in place.
        buffer: It holds the latest rollout.
        adam: The optimiser's state.
        settings: PPO's fixed settings.
        envs: The envs, which are stepped in place.
        discounts: (gamma, gae_lambda).
        noise: For sampling actions, of shape (rollouts, steps, envs, actions).
        rates: The fields of `Rates` for each update, of shape (updates, 4).
        orders: The samples in the order of each epoch, of shape (updates, epochs, samples).
        stats: It receives the statistics of the last update.

    Returns:
        `FINE`, or `BAD_STEP` or `BAD_GRADIENT` as soon as a value is not finite.
    """
    steps, lanes = buffer.log_probs.shape
    for iteration in range(max(len(noise), len(rates))):
        if len(noise):
            for step in range(steps):
                _observe(envs, buffer, step)
                act_inside(policy, buffer, step, noise[iteration, step])
                envs.counts[STEPS] += 1
                for lane in range(lanes):
                    rewards = buffer.rewards[step, lane]
                    finite, done, truncated = step_lane(envs, lane, buffer.actions[step, lane], rewards)
                    if not finite:
                        return BAD_STEP
                    if truncated:
                        bootstrap_inside(policy, envs.obs[lane], discounts[0], rewards)
                    if done:
                        restart_lane(envs, lane)
            _observe(envs, buffer, steps)
            estimate_inside(policy, buffer, discounts[0], discounts[1])
        if len(rates) and not update_inside(policy, buffer, adam, settings, rates[iteration], orders[iteration], stats):
            return BAD_GRADIENT
    return FINE
