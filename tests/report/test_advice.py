"""What a report advises to try next."""

from support.simple_plants import settle_task

from gym_lyapunov import Plant
from sb3_ext import design


def lag_verdict(kp, objective, method="rk4", **fields):
    states = {"a": (-9, 9)}
    inputs = {"u": (-fields.pop("limit", 99), 99)}
    plant = Plant(lambda x, u, c: (c - 1) * x + u, dt=0.1, states=states, inputs=inputs, params={"c": 0}, method=method)
    mine = {"pid": [{"state": "a", "input": "u", "kp": kp}]}
    task = settle_task(plant, "a", start={"a": 1}, objectives={"aim": objective}, baselines={"mine": mine}, **fields)
    return design(task, only="mine", proof_budget=0).result["verdict"]


def test_the_advice_never_leads_to_a_controller_that_fails_or_away_from_the_objective():
    strict = {"settle": "a", "band": 0.001, "good": 0.1, "bad": 0.2}
    assert lag_verdict(14, strict, uncertain={"c": (0, 0)})[-1].startswith("Next: do not use it.")
    assert "leave out method" in lag_verdict(9, {**strict, "band": 0.01}, "euler", margins="none")[-1]
    assert "widen the limits" not in lag_verdict(3, {"rms": "u", "good": 0.1, "bad": 1}, limit=0.5, horizon=2)[-1]
