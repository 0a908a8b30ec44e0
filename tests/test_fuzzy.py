import itertools

import numpy as np
import pytest
import skfuzzy
from skfuzzy import control as ctrl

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
        above, below = above + join(first[i], second[j]) * table.consequents[i, j], below + join(first[i], second[j])
    np.testing.assert_allclose(table(points), above / below, atol=1e-12, rtol=0)
    np.testing.assert_allclose(trace(table, 2)(points[:50])[:, 0], (above / below)[:50], atol=1e-12)


def declared(**rule_options):
    x, y = ctrl.Antecedent(np.linspace(-1, 1, 21), "x"), ctrl.Antecedent(np.linspace(0, 10, 31), "y")
    z = ctrl.Consequent(np.linspace(0, 5, 26), "z")
    x.automf(3, names=["low", "mid", "high"])
    y["near"], y["far"] = skfuzzy.gaussmf(y.universe, 1, 3), skfuzzy.trapmf(y.universe, [2, 6, 10, 10])
    z["small"], z["some"] = skfuzzy.trapmf(z.universe, [0, 0, 1, 2.5]), skfuzzy.gaussmf(z.universe, 2.5, 0.7)
    z["large"] = skfuzzy.trimf(z.universe, [3, 5, 5])
    rules = [
        (x["low"] & y["near"], z["small"]),
        (x["mid"] | y["far"], z["some"] % 0.6),
        (x["high"] & ~y["far"], z["large"]),
        (x["low"] & y["far"], z["large"]),
    ]
    return ctrl.ControlSystem([ctrl.Rule(*rule, **rule_options) for rule in rules])


@pytest.mark.parametrize("options", [{}, {"and_func": np.multiply}])
def test_mamdani_equals_scikit_fuzzy(options):
    system, points = declared(**options), np.random.default_rng(0).uniform([-1.2, -1], [1.2, 11], (40, 2))
    simulation, expected = ctrl.ControlSystemSimulation(system), []
    for point in points:
        simulation.inputs(dict(zip("xy", point, strict=True)))
        simulation.compute()
        expected.append(simulation.output["z"])
    np.testing.assert_allclose(Mamdani(system, ["x", "y"])(points), expected, atol=1e-10)
    np.testing.assert_allclose(Mamdani(system, ["y", "x"])(points[0, ::-1]), expected[0], atol=1e-10)


def test_a_gap_is_named_when_the_system_is_built():
    with pytest.raises(InputError, match="no rule fires at 5"):
        Partition([(0, 0, 5), (5, 10, 10)])
    x, z = ctrl.Antecedent(np.arange(11), "x"), ctrl.Consequent(np.arange(11), "z")
    x["low"], x["high"] = skfuzzy.trimf(x.universe, [0, 0, 5]), skfuzzy.trimf(x.universe, [5, 10, 10])
    z.automf(3)
    with pytest.raises(InputError, match="no rule fires at x = 5"):
        Mamdani(ctrl.ControlSystem([ctrl.Rule(x["low"], z["poor"]), ctrl.Rule(x["high"], z["good"])]))


def test_a_table_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"shape \(3, 3\)"):
        RuleTable([Partition.even(0, 1, 3)] * 2, np.zeros((3, 2)))
