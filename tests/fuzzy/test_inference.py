"""Rule tables and Mamdani systems against plain loops and scikit-fuzzy."""

import itertools

import numpy as np
import pytest
import skfuzzy
from skfuzzy import control
from skfuzzy import control as ctrl
from support.fuzzy_systems import declared

from gym_lyapunov import InputError
from gym_lyapunov.fuzzy import Mamdani, Partition, RuleTable
from gym_lyapunov.symbolic import trace


@pytest.mark.parametrize(("conjunction", "join"), [("product", np.multiply), ("min", np.minimum)])
def test_49_rules_on_100_000_points_equal_a_plain_loop(conjunction, join):
    rng = np.random.default_rng(0)
    uneven = Partition([(0, 0, 1.6), *((k - 1.3, k, k + 1.6) for k in range(2, 7)), (6, 8, 8)])
    table = RuleTable([Partition.even(-1, 1, 7), uneven], rng.normal(size=(7, 7)), conjunction)
    points = rng.uniform([-1.5, -1], [1.5, 9], (100_000, 2))
    first, second = (
        [skfuzzy.trimf(np.clip(column, *partition.span), list(triangle)) for triangle in partition.triangles]
        for column, partition in zip(points.T, table.inputs, strict=True)
    )
    above = below = 0
    for i, j in itertools.product(range(7), repeat=2):
        above = above + join(first[i], second[j]) * table.consequents[i, j]
        below = below + join(first[i], second[j])
    np.testing.assert_allclose(table(points), above / below, atol=1e-12, rtol=0)
    np.testing.assert_allclose(trace(table, 2)(points[:50])[:, 0], (above / below)[:50], atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"and_func": np.multiply}])
def test_mamdani_equals_scikit_fuzzy(options):
    system = declared(**options)
    points = np.random.default_rng(0).uniform([-1.2, -1], [1.2, 11], (40, 2))
    simulation = ctrl.ControlSystemSimulation(system)
    expected = []
    for point in points:
        simulation.inputs(dict(zip("xy", point, strict=True)))
        simulation.compute()
        expected.append(simulation.output["z"])
    np.testing.assert_allclose(Mamdani(system, ["x", "y"])(points), expected, atol=1e-10)
    np.testing.assert_allclose(Mamdani(system, ["y", "x"])(points[0, ::-1]), expected[0], atol=1e-10)


def test_a_gap_is_named_when_the_system_is_built():
    with pytest.raises(InputError, match="no rule fires at 5"):
        Partition([(0, 0, 5), (5, 10, 10)])
    x = ctrl.Antecedent(np.arange(11), "x")
    z = ctrl.Consequent(np.arange(11), "z")
    x["low"], x["high"] = skfuzzy.trimf(x.universe, [0, 0, 5]), skfuzzy.trimf(x.universe, [5, 10, 10])
    z.automf(3)
    with pytest.raises(InputError, match="no rule fires at x = 5"):
        Mamdani(ctrl.ControlSystem([ctrl.Rule(x["low"], z["poor"]), ctrl.Rule(x["high"], z["good"])]))


def test_a_table_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"shape \(3, 3\)"):
        RuleTable([Partition.even(0, 1, 3)] * 2, np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("accumulate", "conjunction"), [(lambda *each: np.sum(each), np.fmin), (np.fmax, lambda *each: np.prod(each))]
)
def test_a_fuzzy_join_that_takes_only_numbers_gives_what_scikit_fuzzy_does(accumulate, conjunction):
    grid = np.linspace(-1, 1, 41)
    names = ["n", "z", "p"]
    e = control.Antecedent(grid, "e")
    d = control.Antecedent(grid, "d")
    out = control.Consequent(grid, "out")
    for variable in (e, d, out):
        variable.automf(names=names)
    out.accumulation_method = accumulate
    system = control.ControlSystem(
        [
            control.Rule(e[names[i]] & d[names[j]], out[names[np.clip(i + j - 1, 0, 2)]], and_func=conjunction)
            for i, j in np.ndindex(3, 3)
        ]
    )
    theirs = control.ControlSystemSimulation(system)
    theirs.inputs({"e": 0.3, "d": -0.6})
    theirs.compute()
    assert Mamdani(system, ["e", "d"])([0.3, -0.6]) == pytest.approx(theirs.output["out"])
