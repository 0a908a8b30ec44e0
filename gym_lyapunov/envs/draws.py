"""The random numbers behind each env's starts.

An env's generator seeds one 64-bit SplitMix stream. The stream is a plain array entry, so the compiled rollout
continues it exactly as Python would, and a checkpoint can store it.
"""

import numpy as np

# The constants of SplitMix64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_SHIFTS = tuple(np.uint64(bits) for bits in (30, 27, 31))
_DROPPED = np.uint64(11)  # bits: a float64 holds the other 53 exactly


def draw(streams: np.ndarray, lane: int, uniforms: np.ndarray) -> None:
    """Draw uniform numbers from one lane's stream. numba compiles this function too.

    Args:
        streams: The state of each lane's stream, as uint64. That of `lane` advances in place.
        lane: The index of the stream.
        uniforms: A vector, which is filled with numbers in [0, 1).
    """
    for i in range(len(uniforms)):
        streams[lane] += _INCREMENT
        bits = streams[lane]
        bits = (bits ^ (bits >> _SHIFTS[0])) * _FIRST_MULTIPLIER
        bits = (bits ^ (bits >> _SHIFTS[1])) * _SECOND_MULTIPLIER
        bits = bits ^ (bits >> _SHIFTS[2])
        uniforms[i] = float(bits >> _DROPPED) * 2.0**-53
