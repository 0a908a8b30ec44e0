"""Tuning the structures that a user gives."""

from pathlib import Path

import numpy as np
import pytest
from skfuzzy import control
from support.own_laws import lag_with

from gym_lyapunov import design, score
from gym_lyapunov.symbolic import trace
from gym_lyapunov.synthesis.given.fuzzy import FuzzyScales
from gym_lyapunov.synthesis.given.tuner import tune_baseline
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError

RULES = """
from skfuzzy import control

def system():
    e, de = (control.Antecedent(np.linspace(-4, 4, 5), name) for name in ("e", "de"))
    du = control.Consequent(np.linspace(-2, 2, 9), "du")
    e.automf(names=["low", "zero", "high"])
    de.automf(names=["low", "zero", "high"])
    du.automf(names=["drop", "ease", "hold", "lift", "<push>"])
    rules = [
        control.Rule(e[first] & de[second], du[list(du.terms)[row + column]])
        for row, first in enumerate(e.terms)
        for column, second in enumerate(de.terms)
    ]
    return control.ControlSystem(rules)
"""
FUZZY = "{mine: {skfuzzy: {system: laws.py:system, ports: {e: {error: y}, de: {rate: y}, du: {rate: u}}}, tune: true}}"


@pytest.mark.slow
def test_a_law_and_the_same_loop_are_tuned_alike_and_the_law_is_proved_and_exported():
    law = "law: laws.py:law, memory: 1, gains: {kp: 0.1, ki: [0.01, 9]}"
    task = lag_with(
        f"{{law: {{{law}, tune: true}}, loop: {{pid: [{{state: y, input: u, kp: 9, ki: 9}}], tune: true}}}}"
    )
    found = design(task, "run", only="law,loop", proof_budget=3, all_proofs=True)
    rows = found.result["controllers"]
    assert all(score(task, given).min_satisfaction == 0 for given in task.baseline_controllers.values())
    assert rows["law"]["min_satisfaction"] == pytest.approx(rows["loop"]["min_satisfaction"], abs=0.03)
    assert rows["law"]["min_satisfaction"] > 0.7
    assert all(row["has_margins"] and row["proof"] == "proved" for row in rows.values())
    assert rows["law"]["gains"] == found.controllers["law"].gains
    (loop,) = found.controllers["loop"].loops
    assert (loop.kd, loop.weight) == (0, 1)
    assert Path("run/export/law.c").is_file()


@pytest.mark.slow
def test_gains_of_the_wrong_sign_are_named_as_the_cause():
    task = lag_with("{mine: {pid: [{state: y, input: u, ki: -1}], tune: true}}")
    with pytest.raises(UnsuitedError, match="Check their signs"):
        tune_baseline("mine", task)


@pytest.mark.slow
def test_the_given_gains_are_kept_where_no_others_have_the_margins_and_they_score_higher():
    task = lag_with("{mine: {law: laws.py:law, memory: 1, gains: {kp: 1.5, ki: 2}, tune: true}}")
    task = task.changed(margins={"input_error": 0.9})  # with which no input can hold the target
    given = task.baseline_controllers["mine"]
    tuned = tune_baseline("mine", task).controller
    assert score(task, tuned).min_satisfaction >= score(task, given).min_satisfaction > 0


def test_the_fuzzy_system_that_is_searched_is_the_one_that_is_kept():
    form = FuzzyScales(lag_with(FUZZY, RULES).baseline_controllers["mine"])
    rng = np.random.default_rng(0)
    (parameters,) = form.parameters(rng.uniform(0.4, 0.6, (1, form.n_parameters)))
    searched = trace(lambda own, *others: form.controller(own).law(*others), form.n_parameters, 2, 2)
    for reading, memory in rng.normal(size=(9, 2, 2)):
        kept = np.concatenate(form.controller(parameters).law(reading, memory))
        assert searched(parameters, reading, memory) == pytest.approx(kept)


@pytest.mark.slow
def test_a_tuned_fuzzy_system_comes_back_in_scikit_fuzzy_and_in_the_report():
    task = lag_with(FUZZY, RULES)
    found = design(task, "run", only="mine", proof_budget=0)
    row = found.result["controllers"]["mine"]
    assert row["has_margins"]
    assert row["min_satisfaction"] > score(task, task.baseline_controllers["mine"]).min_satisfaction + 0.3
    simulation = control.ControlSystemSimulation(found.controller.to_skfuzzy())
    (inference,) = found.controller.inferences
    for fractions in np.random.default_rng(0).uniform(-1, 1, (9, 2)):
        values = fractions * [each.universe[-1] for each in inference.inputs]
        simulation.inputs(dict(zip(("e", "de"), values, strict=True)))
        simulation.compute()
        assert simulation.output["du"] == pytest.approx(inference(values))
    page = Path("run/report.html").read_text()
    assert "If e is high and de is high, then du is &lt;push&gt;" in page
    assert "What the rules of mine give for du" in page
