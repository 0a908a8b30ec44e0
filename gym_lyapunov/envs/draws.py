"""The random numbers behind each env's starts.

An env's generator seeds one 64-bit SplitMix stream. The stream is a plain array entry, so the compiled rollout
continues it exactly as Python would, and a checkpoint can store it.
"""

import numpy as np


def draw(streams: np.ndarray, lane: int, uniforms: np.ndarray) -> None:
    """Fill `uniforms` with numbers in [0, 1) from one lane's stream. numba compiles this function too."""
    for i in range(len(uniforms)):
        streams[lane] += np.uint64(0x9E3779B97F4A7C15)
        bits = streams[lane]
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniforms[i] = ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
