"""Stepping any traced env inside a kernel. It mirrors `gym_lyapunov.envs.stepping.Stepper`."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs import restarts
from gym_lyapunov.envs.restarts import draw_episode, read_episode
from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.symbolic.programs import Program, run

USES = (*restarts.USES, restarts.__name__)

# The columns of a finished episode's record.
LANE = 0  # the index of its env
LENGTH = 1  # its number of steps
TOTALS = 2  # the first of its tracked sums

# The entries of `Envs.counts`.
FINISHED = 0  # the number of records written
STEPS = 1  # the number of steps that the batch has taken

# What a step leaves in `Envs.outcomes`.
RUNNING = 0
TERMINATED = 1
TRUNCATED = 2  # by the time limit
NOT_FINITE = 3  # an action, a reward or an observation was not finite


class Envs(NamedTuple):
    """The programs and the running episodes of a batch of envs. A lane is one env of the batch.

    Attributes:
        begin: The program that starts an episode. It outputs the memory first, and then the observation.
        advance: The program that takes a step from the memory and the action. Its outputs start in the same way.
        registers: The float64 registers of both programs. Each thread needs its own.
        n_draws: How many random numbers `begin` takes.
        time_limit: The largest number of steps in an episode.
        terminated: The register that holds this flag after `advance`.
        rewards: The registers of the rewards to learn from, of shape (objectives,).
        reward_scale: The factor on each of those rewards.
        tracked: The registers to sum over each episode.
        n_paid: How many of the first of those are the env's own reward, which may be a vector.
        memory: The whole state of each env, of shape (lanes, memory).
        obs: The current observations, of shape (lanes, n_observations).
        elapsed: The steps so far in each episode, of shape (lanes,).
        streams: The state of each env's random generator, of shape (lanes,).
        totals: The sums so far, of shape (lanes, tracked).
        paid: Each env's last reward as a float, of shape (lanes,). Of a vector, it is the change in the worst return.
        outcomes: How each env's last step ended: `RUNNING`, `TERMINATED`, `TRUNCATED` or `NOT_FINITE`.
        last_obs: The last observation of each env's last finished episode, in the shape of `obs`.
        episodes: A record for each finished episode, with the columns `LANE`, `LENGTH`, and the sums from `TOTALS` on.
        counts: int64, with the entries `FINISHED` and `STEPS`.
    """

    begin: Program
    advance: Program
    registers: np.ndarray
    n_draws: int
    time_limit: int
    terminated: int
    rewards: np.ndarray
    reward_scale: np.ndarray
    tracked: np.ndarray
    n_paid: int
    memory: np.ndarray
    obs: np.ndarray
    elapsed: np.ndarray
    streams: np.ndarray
    totals: np.ndarray
    paid: np.ndarray
    outcomes: np.ndarray
    last_obs: np.ndarray
    episodes: np.ndarray
    counts: np.ndarray


@inner(fastmath={"reassoc"})
def _probe(values: np.ndarray) -> np.float32:
    """0 if all values are finite, and otherwise NaN."""
    zero = np.float32(0)
    probe = zero
    for i in range(len(values)):
        probe += zero * values[i]
    return probe


@inner(inline="always")
def _worst_return(envs: Envs, lane: int) -> float:
    worst = np.inf
    for k in range(envs.n_paid):
        worst = min(worst, envs.totals[lane, k])
    return worst


@inner(forceinline=True)
def step_lane(envs: Envs, lane: int, action: np.ndarray, rewards: np.ndarray) -> int:
    """Advance one env by one step.

    Args:
        envs: The batch, which is changed in place.
        lane: The index of the env.
        action: Of shape (actions,).
        rewards: It receives the scaled rewards, of shape (objectives,).

    Returns:
        The env's new entry of `outcomes`.
    """
    size = envs.memory.shape[1]
    probe = 0.0  # 0 * x is NaN unless x is finite, so this sum tests every value without a branch
    for i in range(size):
        envs.registers[i] = envs.memory[lane, i]
    for j in range(len(action)):
        envs.registers[size + j] = action[j]
        probe += 0 * action[j]
    run(envs.advance.address, envs.registers)
    read_episode(envs.registers[envs.advance.n_in :], envs.memory[lane], envs.obs[lane])
    envs.elapsed[lane] += 1
    for k in range(len(rewards)):
        rewards[k] = envs.registers[envs.rewards[k]] * envs.reward_scale[k]
        probe += 0 * rewards[k]
    probe += _probe(envs.obs[lane])
    before = _worst_return(envs, lane)
    for k in range(len(envs.tracked)):
        envs.totals[lane, k] += envs.registers[envs.tracked[k]]
    envs.paid[lane] = envs.registers[envs.tracked[0]] if envs.n_paid == 1 else _worst_return(envs, lane) - before
    if probe != 0:
        outcome = NOT_FINITE
    elif envs.registers[envs.terminated] != 0:
        outcome = TERMINATED
    else:
        outcome = TRUNCATED if envs.elapsed[lane] >= envs.time_limit else RUNNING
    envs.outcomes[lane] = outcome
    return outcome


@inner()
def restart_lane(envs: Envs, lane: int) -> None:
    """Record an env's finished episode, and begin the next.

    Args:
        envs: The batch, which is changed in place. Its `episodes` must have room for another record.
        lane: The index of the env.
    """
    record = envs.episodes[envs.counts[FINISHED]]
    envs.counts[FINISHED] += 1
    record[LANE] = lane
    record[LENGTH] = envs.elapsed[lane]
    for k in range(len(envs.tracked)):
        record[TOTALS + k] = envs.totals[lane, k]
        envs.totals[lane, k] = 0.0
    envs.elapsed[lane] = 0
    for i in range(envs.obs.shape[1]):
        envs.last_obs[lane, i] = envs.obs[lane, i]
    draw_episode(envs.begin.address, envs.begin.n_in, envs.n_draws, envs.registers, envs.streams, lane)
    read_episode(envs.registers[envs.begin.n_in :], envs.memory[lane], envs.obs[lane])
