"""Noise that can be traced. A generator's whole state is one number, and it is also the last draw."""

import numpy as np

from gym_lyapunov.symbolic import Value, Vector, array

MODULUS, _MULTIPLIER = 2147483647.0, 48271.0  # Park and Miller's generator, whose products are exact in float64
_LEAST_SEED, _SEEDS = 543_210_987, 1_000_000_007  # a small seed would begin with small draws


def seeded(fraction: Vector) -> Vector:
    """A generator for each number between 0 and 1."""
    return np.floor(_LEAST_SEED + fraction * _SEEDS)


def uniform(generator: Vector, count: int) -> tuple[Vector, Vector]:
    """So many numbers between 0 and 1, and the generator after them."""
    fractions: list[Value] = []
    for _ in range(count):
        product = generator * _MULTIPLIER
        generator = product - MODULUS * np.floor(product / MODULUS)
        fractions.append(generator[0] / MODULUS)
    return array(fractions), generator


def normal(generator: Vector, count: int) -> tuple[Vector, Vector]:
    """The same for standard normal numbers, by Box and Muller's method."""
    fractions, generator = uniform(generator, 2 * count)
    return np.sqrt(-2 * np.log(fractions[:count])) * np.cos(2 * np.pi * fractions[count:]), generator
