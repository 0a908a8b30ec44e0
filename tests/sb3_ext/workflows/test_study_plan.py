"""Reading a study's file, and telling which of its runs are stale."""

import json
import sys
from pathlib import Path

import pytest
from support.commands import command
from support.training import STUDY

from gym_lyapunov import InputError, load_task
from sb3_ext import APLRPPO, design
from sb3_ext.workflows.study import single_run
from sb3_ext.workflows.study.plan import load_plan


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_steps: 64\n", "n_step: 64\n", "unknown setting 'n_step'. Did you mean 'n_steps'?"),
        ("algo: ppo", "algo: poo", "arms.stock: unknown algo 'poo'"),
        ("Pendulum-v1", "Pendulum-v9", "arms.stock: unknown env"),
        ("length: 1.1", "lenght: 1.1", "arms.revived: unknown keyword 'lenght'"),
        ("measure: upright", "measure: uprite", "Did you mean 'upright'?"),
        ("net_arch=[8]", "net_arch=print(8)", "policy_kwargs: write a mapping"),
        ("normalize: true", "env_wrapper: no.Such", "no.Such cannot be imported"),
        ("seeds: 4", "seeds: 0", "seeds"),
    ],
)
def test_a_bad_study_file_is_refused_before_anything_is_written(old, new, message):
    Path("study.yaml").write_text(STUDY.replace(old, new))
    code, output = command("study", "study.yaml", "--out", "out")
    assert code == 2
    assert "study.yaml: " in output
    assert message in output
    assert not Path("out").exists()


@pytest.mark.parametrize(("name", "arms"), [("chen2020", 5), ("kang-bien", 18)])
@pytest.mark.slow
def test_the_built_in_studies_run(name, arms):
    plan = load_plan(name)
    assert len({single_run.fingerprint(arm, plan.written[key]) for key, arm in plan.arms.items()}) == arms
    last = list(plan.arms.values())[-1].model_copy(update={"n_timesteps": 4000})
    outcome = single_run.run(last, 0)
    assert outcome.pop("files")[".zip"].startswith(b"PK")
    result = json.loads(json.dumps(outcome, allow_nan=False))
    assert result["curve"]
    assert {"upright from angle = 1.047", "final_swing"} & result["values"].keys()


@pytest.mark.slow
def test_no_is_false_and_a_setting_of_the_wrong_type_is_refused():
    def arm(settings):
        Path("study.yaml").write_text(
            f"arms: {{a: {{algo: aplr_ppo, env: LyapunovTask-v0, n_timesteps: 9, {settings}}}}}"
        )
        plan = load_plan("study.yaml")
        return single_run.build(plan.arms["a"], 0), single_run.fingerprint(plan.arms["a"], plan.written["a"])

    settings = "aplr: {0}, policy_kwargs: {{ortho_init: {0}}}, env_kwargs: {{task: crane-tight, progress: {0}}}"
    (model, mark), (_, same_mark) = arm(settings.format("no")), arm(settings.format("false"))
    assert (model.aplr, model.policy.ortho_init, model.observation_space.shape) == (False, False, (4,))
    assert mark == same_mark
    for wrong, message in (("aplr: nope", "aplr must be true or false"), ("gamma: yes", "gamma must be a number")):
        with pytest.raises(InputError, match=message):
            arm(wrong)
    with pytest.raises(InputError, match="aplr must be true or false"):
        APLRPPO("MlpPolicy", "Pendulum-v1", aplr="no")
    learner = {"algorithm": "aplr_ppo", "steps": 64, "settings": {"aplr": "off"}}
    assert design(load_task("cartpole").changed(learner=learner), only="learned", proof_budget=0).model.aplr is False


def test_editing_your_own_env_wrapper_or_their_helper_makes_runs_stale(monkeypatch):
    files = {
        "own_env": "import gymnasium as gym\nfrom gymnasium.envs.classic_control import PendulumEnv\n"
        "class Own(PendulumEnv): pass\ngym.register('Own-v0', entry_point=Own)\n",
        "own_wrapper": "from own_data import GAIN\ndef wrap(env): return env\n",
        "own_data": "GAIN = 1\n",
    }
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))  # the study adds its own folder
    Path("study.yaml").write_text(
        "arms: {a: {algo: ppo, env: 'own_env:Own-v0', n_timesteps: 9, env_wrapper: own_wrapper.wrap}}"
    )
    plan = load_plan("study.yaml")
    marks = [single_run.fingerprint(plan.arms["a"], plan.written["a"]) for _ in range(2)]
    for name, text in files.items():
        Path(f"{name}.py").write_text(text + "EDITED = True\n")
        marks.append(single_run.fingerprint(plan.arms["a"], plan.written["a"]))
    assert marks[0] == marks[1]
    assert len(set(marks)) == 4
