"""scikit-fuzzy systems."""

import numpy as np
import skfuzzy
from skfuzzy import control as ctrl
from skfuzzy import control as skfuzzy_control


def fuzzy_pd(points=9, most=4):
    """A scikit-fuzzy system from the error `e` and its rate `de` to `push`."""
    e, de = (skfuzzy_control.Antecedent(np.linspace(-size, size, points), name) for name, size in (("e", 1), ("de", 4)))
    push = skfuzzy_control.Consequent(np.linspace(-most, most, points + 2), "push")
    for variable in (e, de, push):
        variable.automf(names=["low", "zero", "high"])
    rules = [
        skfuzzy_control.Rule(e["low"] | de["low"], push["low"]),
        skfuzzy_control.Rule(e["zero"] & de["zero"], push["zero"]),
        skfuzzy_control.Rule(e["high"] | de["high"], push["high"]),
        skfuzzy_control.Rule(~e["zero"] & de["zero"], push["zero"] % 0.3),
    ]
    return skfuzzy_control.ControlSystem(rules)


def declared(**rule_options):
    x, y = ctrl.Antecedent(np.linspace(-1, 1, 21), "x"), ctrl.Antecedent(np.linspace(0, 10, 31), "y")
    z = ctrl.Consequent(np.linspace(0, 5, 26), "z")
    x.automf(3, names=["low", "mid", "high"])
    y["near"] = skfuzzy.gaussmf(y.universe, 1, 3)
    y["far"] = skfuzzy.trapmf(y.universe, [2, 6, 10, 10])
    z["small"] = skfuzzy.trapmf(z.universe, [0, 0, 1, 2.5])
    z["some"] = skfuzzy.gaussmf(z.universe, 2.5, 0.7)
    z["large"] = skfuzzy.trimf(z.universe, [3, 5, 5])
    rules = [
        (x["low"] & y["near"], z["small"]),
        (x["mid"] | y["far"], z["some"] % 0.6),
        (x["high"] & ~y["far"], z["large"]),
        (x["low"] & y["far"], z["large"]),
    ]
    return ctrl.ControlSystem([ctrl.Rule(*rule, **rule_options) for rule in rules])
