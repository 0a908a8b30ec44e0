"""The batched elimination agrees with LAPACK, and `grows` with the eigenvalues."""

import numpy as np

from gym_lyapunov.linear.schur_complement import eliminated, inverted
from gym_lyapunov.linear.stability import grows


def test_inverses_and_determinants():
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(7, 5, 3, 3)) + 1j * rng.normal(size=(7, 5, 3, 3))
    inverses, determinants = inverted(matrices)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-10)
    np.testing.assert_allclose(determinants, np.linalg.det(matrices), rtol=1e-10)


def test_a_tiny_diagonal_entry_is_not_the_first_pivot():
    whole = np.array([[1e-14, 1, 1], [1, 1, 2], [3, 1, 0]])
    cells = {place: np.array([value]) for place, value in np.ndenumerate(whole)}
    expected = -whole[2, :2] @ np.linalg.solve(whole[:2, :2], whole[:2, 2])
    np.testing.assert_allclose(eliminated(cells, 2, (1,), (1, 1)).complement.item(), expected, rtol=1e-12)


def test_growth_is_told_as_by_the_spectral_radius():
    matrices = np.random.default_rng(0).normal(size=(6, 4, 4))
    radii = np.array([0.3, 0.9999, 1 - 1e-8, 1 + 1e-7, 1.01, 50])
    scaled = matrices * (radii / np.abs(np.linalg.eigvals(matrices)).max(axis=1))[:, None, None]
    assert grows(scaled).tolist() == (radii > 1).tolist()


def test_nor_is_one_that_is_tiny_at_the_last_frequency():
    whole = np.array([[1e-15, 1, 1], [1, 0.9, 2], [3, 1, 0]])
    cells = {place: np.array([2.0 if place == (0, 0) else value, value]) for place, value in np.ndenumerate(whole)}
    expected = -whole[2, :2] @ np.linalg.solve(whole[:2, :2], whole[:2, 2])
    np.testing.assert_allclose(eliminated(cells, 2, (2,), (1, 1)).complement[1].item(), expected, rtol=1e-12)
