"""Noise that can be traced. A generator's whole state is one number, and it is also the last draw."""

import numpy as np

from gym_lyapunov.symbolic import Value, Vector, array

MODULUS = 2147483647.0  # of Park and Miller's generator: 2^31 - 1
_MULTIPLIER = 48271.0  # of that generator; its products are exact in float64
_LEAST_SEED = 543_210_987  # a small seed would begin with small draws
_SEEDS = 1_000_000_007  # the number of distinct seeds


def seeded(fraction: Vector) -> Vector:
    """Seed random generators.

    Args:
        fraction: A number between 0 and 1 for each generator.

    Returns:
        The generators' states, of the same shape.
    """
    return np.floor(_LEAST_SEED + fraction * _SEEDS)


def uniform(generator: Vector, count: int) -> tuple[Vector, Vector]:
    """Draw uniform random numbers between 0 and 1.

    Args:
        generator: The generator's state, of shape (1,).
        count: How many to draw.

    Returns:
        The numbers, of shape (count,), and the generator's state after them.
    """
    fractions: list[Value] = []
    for _ in range(count):
        product = generator * _MULTIPLIER
        generator = product - MODULUS * np.floor(product / MODULUS)
        fractions.append(generator[0] / MODULUS)
    return array(fractions), generator


def normal(generator: Vector, count: int) -> tuple[Vector, Vector]:
    """Draw standard normal random numbers, by Box and Muller's method.

    Args:
        generator: The generator's state, of shape (1,).
        count: How many to draw.

    Returns:
        The numbers, of shape (count,), and the generator's state after them.
    """
    fractions, generator = uniform(generator, 2 * count)
    radius = np.sqrt(-2 * np.log(fractions[:count]))
    angle = 2 * np.pi * fractions[count:]
    return radius * np.cos(angle), generator
