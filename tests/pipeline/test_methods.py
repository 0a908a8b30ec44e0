"""A user's own method takes part in a design on the same terms as the built-in ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.simple_plants import SLEDGE_TASK

from gym_lyapunov import LQR, Candidate, InputError, Method, UnsuitedError, design, load_controller, score
from gym_lyapunov.pipeline import scheduler


class Fixed(Method):
    def __init__(self, name, gain=(2.0, 2.0), **attributes):
        self.name = name
        self.gain = gain
        vars(self).update(attributes)

    def fit(self, task, context, earlier):
        return Candidate(LQR(**task.frame, gain=[self.gain]), details={"seed": context.seed})


class Softened(Method):
    name = "softened"

    def needs(self, task):
        return ("first",)

    def fit(self, task, context, earlier):
        first = earlier["first"]
        return Candidate(LQR(**task.frame, gain=first.controller.gain / 2), details={"earlier_score": first.score})


class Hopeless(Method):
    name = "hopeless"
    title = "the hopeless method"

    def fit(self, task, context, earlier):
        raise UnsuitedError("it needs a second input.")


@pytest.fixture(params=[True, False], ids=["forked", "in one process"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(scheduler, "can_fork", lambda: request.param)


def run(methods, only, **options):
    return design(SLEDGE_TASK, methods=methods, only=only, **{"proof_budget": 0, **options})


@pytest.mark.slow
def test_its_controller_is_scored_proved_stored_and_exported_under_a_safe_name():
    found = run([Fixed("mine/2", title="my regulator")], "mine/2", out="run", seed=3, proof_budget=2)
    row = json.loads(Path("run/result.json").read_text())["controllers"]["mine/2"]
    stored = load_controller(Path("run", row["file"]))
    assert stored == found.controller
    assert (row["seed"], row["proof"]) == (3, "proved")
    assert row["min_satisfaction"] == score(SLEDGE_TASK, stored).min_satisfaction
    assert "my regulator" in found.result["verdict"][0]
    assert [file.suffix for file in sorted(Path("run/export").iterdir())] == [".c", ".c", ".h", ".h"]


@pytest.mark.usefixtures("either_way")
def test_it_starts_from_a_scored_candidate_that_need_not_be_compared():
    found = run([Fixed("first"), Softened()], "softened")
    assert list(found.controllers) == ["softened"]
    assert found.controller.gain.tolist() == [[1, 1]]
    first = score(SLEDGE_TASK, LQR(**SLEDGE_TASK.frame, gain=[[2, 2]]))
    assert found.result["controllers"]["softened"]["earlier_score"] == first.min_satisfaction


@pytest.mark.parametrize("simplest", ["a", "b"])
def test_the_rank_breaks_a_tie(simplest):
    assert run([Fixed(name, rank=int(name != simplest)) for name in "ab"], "a,b").recommended == simplest


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("in_main_process", [False, True])
def test_one_that_does_not_suit_is_left_out_with_its_reason(in_main_process):
    hopeless = Hopeless()
    hopeless.in_main_process = in_main_process
    found = run([hopeless, Fixed("other")], "hopeless,other")
    assert list(found.controllers) == ["other"]
    assert "The hopeless method does not suit this plant: it needs a second input." in found.result["verdict"]
    with pytest.raises(InputError, match=r"needs a second input\. Include pid or lqr"):
        run([hopeless], "hopeless")


class Bare(Method):
    name = "bare"

    def fit(self, task, context, earlier):
        return LQR(**task.frame, gain=[[1, 1]])


@pytest.mark.parametrize(
    ("methods", "only", "message"),
    [
        (Hopeless(), None, "give a list of instances"),
        ([Hopeless], None, "give a list of instances"),
        ([Fixed("")], None, "Fixed needs a name"),
        ([Fixed("pid")], None, "the name pid is taken"),
        ([Fixed("learned")], None, "the name learned is taken"),
        ([Fixed("twin"), Fixed("twin")], None, "the name twin is taken"),
        ([Softened()], "softened", "what softened needs: unknown earlier method 'first'"),
        ([Bare()], "bare", r"the fit of bare must return Candidate\(controller\)"),
    ],
)
def test_a_wrong_method_is_refused_by_name(methods, only, message):
    with pytest.raises(InputError, match=message):
        run(methods, only)


class Detailed(Method):
    name = "detailed"

    def __init__(self, **details):
        self.details = details

    def fit(self, task, context, earlier):
        return Candidate(LQR(**task.frame, gain=[[2, 2]]), details=self.details)


def test_details_may_be_arrays_but_replace_no_figure_and_a_failed_design_frees_its_folder():
    assert run([Detailed(poles=np.array([1.0, 2]))], "detailed").result["controllers"]["detailed"]["poles"] == [1, 2]
    for key in ("min_satisfaction", "proof"):
        with pytest.raises(InputError, match=f"has its own {key}"):
            run([Detailed(**{key: 1})], "detailed", out="run")
    assert not Path("run").exists()
