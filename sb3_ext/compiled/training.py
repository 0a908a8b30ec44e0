"""The kernel that runs any number of PPO's rollouts and updates in one call."""

import math

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import losses, normaliser, plants, policy, update
from sb3_ext.compiled.normaliser import RunningNormaliser, learn_moments, observe, scale_rewards
from sb3_ext.compiled.plants import NOT_FINITE, RUNNING, STEPS, TRUNCATED, Envs, restart_lane, step_lane
from sb3_ext.compiled.policy import Buffer, Policy, act_inside, bootstrap_inside, estimate_inside
from sb3_ext.compiled.team import Team, claim_task, claimed_task
from sb3_ext.compiled.tiles import WIDTH
from sb3_ext.compiled.update import BAD_GRADIENT, STATE, Adam, Settings, update_inside
from sb3_ext.training import aplr_rule

_MODULES = (losses, normaliser, plants, policy, update, aplr_rule)
USES = (*plants.USES, *policy.USES, *(module.__name__ for module in _MODULES))

ALL_FINITE = -1
"""The value of `bad_lane` while no env has given a value that is not finite."""


@inner(forceinline=True)
def _observe(envs: Envs, normaliser: RunningNormaliser, buffer: Buffer, step: int, lane: int) -> None:
    buffer.starts[step, lane] = envs.elapsed[lane] == 0
    observe(normaliser.observations, envs.obs[lane], buffer.features[step, lane])


@inner(inline="always")
def _close_step(policy: Policy, envs: Envs, normaliser: RunningNormaliser, gamma: float, rewards: np.ndarray) -> int:
    """Do what follows a step of all envs, in the order of SB3's wrappers. Gives the first bad lane, or `ALL_FINITE`."""
    envs.counts[STEPS] += 1
    ended = 0
    for lane in range(len(rewards)):
        if envs.outcomes[lane] == NOT_FINITE:
            return lane
        if envs.outcomes[lane] != RUNNING:
            ended += 1
            restart_lane(envs, lane)
    if normaliser.observations.learns:
        learn_moments(normaliser.observations, envs.obs, normaliser.epsilon)
    scale_rewards(normaliser, envs.paid, rewards)
    for lane in range(len(rewards) if ended else 0):
        if envs.outcomes[lane] != RUNNING:
            normaliser.returns[lane, 0] = 0.0
        if envs.outcomes[lane] == TRUNCATED:
            observe(normaliser.observations, envs.last_obs[lane], policy.critic.single)
            bootstrap_inside(policy, gamma, rewards[lane])
    return ALL_FINITE


@kernel(uses=USES, _nrt=False)
def train(
    team: Team,
    policy: Policy,
    buffer: Buffer,
    adam: Adam,
    settings: Settings,
    envs: Envs,
    normaliser: RunningNormaliser,
    discounts: tuple[float, float],
    noise: np.ndarray,
    rates: np.ndarray,
    orders: np.ndarray,
    stats: np.ndarray,
    bad_lane: np.ndarray,
) -> None:
    """Alternate rollouts and updates. With empty `noise` it only updates, and with empty `rates` it only collects.

    Each thread of the team calls this. All return as soon as a value or a gradient is not finite.

    Args:
        team: This thread's view of the team.
        policy: The networks, whose parameters are updated in place.
        buffer: It holds the latest rollout.
        adam: The optimiser's state.
        settings: PPO's fixed settings.
        envs: The envs, which are stepped in place.
        normaliser: What a `VecNormalize` does to the envs. It is updated in place.
        discounts: (gamma, gae_lambda).
        noise: For sampling actions, of shape (rollouts, steps, envs, actions).
        rates: The fields of `Rates` for each update, of shape (updates, 4).
        orders: The samples in the order of each epoch, of shape (updates, epochs, samples).
        stats: It receives the statistics of the last update.
        bad_lane: Of shape (1,). It must be `ALL_FINITE`, and receives the index of an env whose action, reward or
            observation is not finite.
    """
    steps, lanes = buffer.log_probs.shape
    for iteration in range(max(len(noise), len(rates))):
        if len(noise):
            for step in range(steps):
                while claim_task(team, math.ceil(lanes / WIDTH)):
                    tile = claimed_task(team)
                    own = range(tile * WIDTH, min((tile + 1) * WIDTH, lanes))
                    for lane in own:
                        _observe(envs, normaliser, buffer, step, lane)
                    act_inside(policy, buffer, step, tile * WIDTH, noise[iteration, step])
                    for lane in own:
                        step_lane(envs, lane, buffer.actions[step, lane], buffer.rewards[step, lane])
                while claim_task(team, 1):
                    bad_lane[0] = _close_step(policy, envs, normaliser, discounts[0], buffer.rewards[step])
                if bad_lane[0] != ALL_FINITE:
                    return
            while claim_task(team, 1):
                for lane in range(lanes):
                    _observe(envs, normaliser, buffer, steps, lane)
            estimate_inside(team, policy, buffer, discounts[0], discounts[1])
        if len(rates):
            update_inside(team, policy, buffer, adam, settings, rates[iteration], orders[iteration], stats)
            if adam.counts[STATE] == BAD_GRADIENT:
                return
