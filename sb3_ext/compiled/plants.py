"""Stepping any traced env inside a kernel. It mirrors `gym_lyapunov.envs.batch.Batch`."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs import draws
from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled import programs
from sb3_ext.compiled.programs import Program, run

USES = (draws.__name__, programs.__name__)
LANE, LENGTH, TOTALS = range(3)
"""The columns of a finished episode's record."""
FINISHED, STEPS, BAD_LANE = range(3)
"""The entries of `Envs.counts`: records written, steps of the batch taken, and the lane of a non-finite value."""

_draw = inner()(draws.draw)


class Envs(NamedTuple):
    """The programs and the running episodes of a batch. Both output the memory first, then the observation."""

    begin: Program
    advance: Program
    registers: np.ndarray
    n_draws: int
    time_limit: int
    terminated: int  # the register that holds this flag after `advance`
    rewards: np.ndarray  # the registers of the rewards to learn from
    reward_scale: np.ndarray
    tracked: np.ndarray  # the registers to sum over each episode
    memory: np.ndarray
    obs: np.ndarray
    elapsed: np.ndarray
    streams: np.ndarray
    totals: np.ndarray  # (lanes, tracked)
    episodes: np.ndarray  # a record for each finished episode
    counts: np.ndarray  # int64


@inner(inline="always")
def _read(envs: Envs, program: Program, lane: int) -> None:
    size = envs.memory.shape[1]
    for i in range(size):
        envs.memory[lane, i] = envs.registers[program.n_in + i]
    for i in range(envs.obs.shape[1]):
        envs.obs[lane, i] = envs.registers[program.n_in + size + i]


@inner()
def step_lane(envs: Envs, lane: int, action: np.ndarray, rewards: np.ndarray) -> tuple[bool, bool, bool]:
    """Advance one lane, and write its rewards. Gives (all finite, ended, cut by the time limit)."""
    size = envs.memory.shape[1]
    probe = 0.0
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
    late = envs.elapsed[lane] >= envs.time_limit
    if probe != 0:
        envs.counts[BAD_LANE] = lane
    return probe == 0, terminated or late, late and not terminated


@inner()
def restart_lane(envs: Envs, lane: int) -> None:
    """Record the lane's finished episode, and begin the next."""
    record = envs.episodes[envs.counts[FINISHED]]
    envs.counts[FINISHED] += 1
    record[LANE], record[LENGTH] = lane, envs.elapsed[lane]
    for k in range(len(envs.tracked)):
        record[TOTALS + k], envs.totals[lane, k] = envs.totals[lane, k], 0.0
    envs.elapsed[lane] = 0
    for i in range(envs.begin.n_in):
        envs.registers[i] = 0.0
    _draw(envs.streams, lane, envs.registers[: envs.n_draws])
    run(envs.begin.address, envs.registers)
    _read(envs, envs.begin, lane)
