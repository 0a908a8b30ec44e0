"""Stepping any traced env inside a kernel. It mirrors `gym_lyapunov.envs.batch.Batch`."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs import draws
from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled import programs
from sb3_ext.compiled.programs import Program, run

USES = (draws.__name__, programs.__name__)

# The columns of a finished episode's record.
LANE = 0  # the index of its env
LENGTH = 1  # its number of steps
TOTALS = 2  # the first of its tracked sums

# The entries of `Envs.counts`.
FINISHED = 0  # the number of records written
STEPS = 1  # the number of steps that the batch has taken
BAD_LANE = 2  # the env that gave a value that is not finite

_draw = inner()(draws.draw)


class Envs(NamedTuple):
    """The programs and the running episodes of a batch of envs. A lane is one env of the batch.

    Attributes:
        begin: The program that starts an episode. It outputs the memory first, and then the observation.
        advance: The program that takes a step from the memory and the action. Its outputs start in the same way.
        registers: The float64 registers of both programs.
        n_draws: How many random numbers `begin` takes.
        time_limit: The largest number of steps in an episode.
        terminated: The register that holds this flag after `advance`.
        rewards: The registers of the rewards to learn from, of shape (objectives,).
        reward_scale: The factor on each of those rewards.
        tracked: The registers to sum over each episode.
        memory: The whole state of each env, of shape (lanes, memory).
        obs: The current observations, of shape (lanes, n_observations).
        elapsed: The steps so far in each episode, of shape (lanes,).
        streams: The state of each env's random generator, of shape (lanes,).
        totals: The sums so far, of shape (lanes, tracked).
        episodes: A record for each finished episode, with the columns `LANE`, `LENGTH`, and the sums from `TOTALS` on.
        counts: int64, with the entries `FINISHED`, `STEPS` and `BAD_LANE`.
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
    memory: np.ndarray
    obs: np.ndarray
    elapsed: np.ndarray
    streams: np.ndarray
    totals: np.ndarray
    episodes: np.ndarray
    counts: np.ndarray


@inner(inline="always")
def _read(envs: Envs, program: Program, lane: int) -> None:
    """Copy the memory and the observation that a program has just computed into a lane."""
    size = envs.memory.shape[1]
    for i in range(size):
        envs.memory[lane, i] = envs.registers[program.n_in + i]
    for i in range(envs.obs.shape[1]):
        envs.obs[lane, i] = envs.registers[program.n_in + size + i]


@inner()
def step_lane(envs: Envs, lane: int, action: np.ndarray, rewards: np.ndarray) -> tuple[bool, bool, bool]:
    """Advance one env by one step.

    Args:
        envs: The batch, which is changed in place.
        lane: The index of the env.
        action: Of shape (actions,).
        rewards: It receives the scaled rewards, of shape (objectives,).

    Returns:
        Whether the action, rewards and observation are all finite; whether the episode is done; and whether it was
        truncated by the time limit.
    """
    size = envs.memory.shape[1]
    probe = 0.0  # 0 * x is NaN unless x is finite, so this sum tests every value without a branch
    for i in range(size):
        envs.registers[i] = envs.memory[lane, i]
    for j in range(len(action)):
        envs.registers[size + j] = action[j]
        probe += 0 * action[j]
    run(envs.advance.address, envs.registers)
    _read(envs, envs.advance, lane)
    envs.elapsed[lane] += 1
    for k in range(len(rewards)):
        rewards[k] = envs.registers[envs.rewards[k]] * envs.reward_scale[k]
        probe += 0 * rewards[k]
    for i in range(envs.obs.shape[1]):
        probe += 0 * envs.obs[lane, i]
    for k in range(len(envs.tracked)):
        envs.totals[lane, k] += envs.registers[envs.tracked[k]]
    terminated = envs.registers[envs.terminated] != 0
    at_time_limit = envs.elapsed[lane] >= envs.time_limit
    if probe != 0:
        envs.counts[BAD_LANE] = lane
    return probe == 0, terminated or at_time_limit, at_time_limit and not terminated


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
    for i in range(envs.begin.n_in):
        envs.registers[i] = 0.0
    _draw(envs.streams, lane, envs.registers[: envs.n_draws])
    run(envs.begin.address, envs.registers)
    _read(envs, envs.begin, lane)
