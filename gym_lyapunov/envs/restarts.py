"""Beginning episodes in a numba kernel, for vector envs and compiled rollouts. It mirrors `Batch.reset`."""

import numpy as np

from gym_lyapunov.envs import draws
from gym_lyapunov.symbolic import programs
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.symbolic.programs import run

USES = (draws.__name__, programs.__name__)

_draw = inner()(draws.draw)


@inner(forceinline=True)
def read_episode(outputs: np.ndarray, memory: np.ndarray, obs: np.ndarray) -> None:
    """Copy what one of an env's programs has just computed into a lane.

    Args:
        outputs: The program's registers from its first output on, which are the memory and then the observation.
        memory: The lane's memory.
        obs: The lane's observation.
    """
    observed = outputs[len(memory) :]  # loops over slices need no test for negative indices, and so vectorise
    for i in range(len(memory)):
        memory[i] = outputs[i]
    for i in range(len(obs)):
        obs[i] = observed[i]


@inner()
def draw_episode(address: int, n_in: int, n_draws: int, registers: np.ndarray, streams: np.ndarray, lane: int) -> None:
    """Draw a lane's next start, and run the env's `begin` on it.

    Args:
        address: That of the program.
        n_in: The number of its inputs.
        n_draws: How many of those are random numbers.
        registers: The program's, which receive its outputs.
        streams: The state of each lane's random stream.
        lane: The index of the lane.
    """
    for i in range(n_in):
        registers[i] = 0.0
    _draw(streams, lane, registers[:n_draws])
    run(address, registers)


@kernel(uses=USES, _nrt=False)
def restart(
    address: int,
    n_in: int,
    n_draws: int,
    registers: np.ndarray,
    streams: np.ndarray,
    memory: np.ndarray,
    obs: np.ndarray,
    elapsed: np.ndarray,
    lanes: np.ndarray,
) -> None:
    """Begin new episodes in some lanes of a batch.

    Args:
        address: That of the env's `begin`.
        n_in: The number of its inputs.
        n_draws: How many of those are random numbers.
        registers: The program's.
        streams: The batch's, which is updated in place, as are the next three.
        memory: The batch's.
        obs: The batch's.
        elapsed: The batch's.
        lanes: The indices of those lanes.
    """
    for lane in lanes:
        draw_episode(address, n_in, n_draws, registers, streams, lane)
        read_episode(registers[n_in:], memory[lane], obs[lane])
        elapsed[lane] = 0
