"""The manual and the docstrings are true: their examples run, their links lead somewhere, and nothing is left out."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import pytest
import typer
import yaml
from support.commands import command
from support.paths import ROOT

import gym_lyapunov
import sb3_ext
from gym_lyapunov import LQR, Task, load_task
from gym_lyapunov.cli import app
from gym_lyapunov.envs import is_ours
from gym_lyapunov.envs.suite import JOBS
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.objectives import Objective
from gym_lyapunov.plants.actuators import Actuator
from gym_lyapunov.tasks.baselines import Fixed
from gym_lyapunov.tasks.learner import Learner
from gym_lyapunov.tasks.loading import SPECS, _PlantSpec
from gym_lyapunov.tasks.margins import Margins
from gym_lyapunov.tasks.units import Unit
from sb3_ext.workflows.study import single_run
from sb3_ext.workflows.study.plan import load_plan

DOCS = ROOT / "docs"
MANUAL = sorted(page for page in DOCS.rglob("*.md") if "_build" not in page.relative_to(DOCS).parts)
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *MANUAL]
SOURCES = sorted(file for package in ("gym_lyapunov", "sb3_ext") for file in (ROOT / package).rglob("*.py"))
WITH_DOCTESTS = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in SOURCES
    if ">>> " in file.read_text(encoding="utf-8")
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


# The tutorial's only Python is its plant, which test_yaml_examples_load runs.
WITH_PROGRAMS = [page for page in PAGES if blocks(page, "python") and page.name != "your-plant.md"]


@pytest.mark.parametrize("page", WITH_PROGRAMS, ids=name_of)
@pytest.mark.slow
def test_python_examples_run(page, capsys, monkeypatch):
    for block in blocks(page, "python"):
        program = ModuleType("example")  # pickle looks an example's own classes up by their module
        monkeypatch.setitem(sys.modules, program.__name__, program)
        exec(compile(block, page.name, "exec"), vars(program))
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed.split()


@pytest.mark.parametrize("module", WITH_DOCTESTS)
@pytest.mark.slow
def test_docstring_examples_run(module):
    outcome = doctest.testmod(importlib.import_module(module), verbose=False)
    assert outcome.attempted
    assert not outcome.failed


def test_shell_examples_name_real_commands_and_options():
    commands = typer.main.get_command(app).commands
    lines = [
        shlex.split(line, comments=True)
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.splitlines()
    ]
    ours = [words[1:] for words in lines if words and words[0] in ("gym-lyapunov", "scripts/run")]
    assert len(ours) > 10
    for name, *arguments in ours:
        commands[name].make_context(name, arguments)


BOARD = """
#include <math.h>
#include <stdio.h>
static double level = 1.2, valve = 0.45357, motor;
float board_level(void) { return (float)level; }
float board_set_point(void) { return 1.5f; }
void board_motor(float command) { motor = command; }
void board_alarm(void) { level = NAN; }
int main(void) {
    control_start();
    for (int i = 0; i < 30000; ++i) {
        if (i % 100 == 0) control_tick();
        level += 0.001 * (0.25 * sin(valve) - 0.1 * sqrt(level)) / 0.5;
        valve += 0.001 * 0.5 * motor;
    }
    printf("%f", level);
}
"""


@pytest.mark.slow
def test_the_tutorials_firmware_fills_the_tank():
    page = ROOT / "docs/your-plant.md"
    init, design, _, export, _ = (shlex.split(line, comments=True) for line in "".join(blocks(page, "sh")).splitlines())
    for words in (init, [*design, "--only", "pid", "--proof-budget", "0"], export):
        code, output = command(*words[1:])
        assert code == 0, output
    Path("firmware/main.c").write_text(blocks(page, "c")[0] + BOARD)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "firmware/main.c", "firmware/tank.c", "-lm"], check=True)
    assert float(subprocess.check_output("./a.out")) == pytest.approx(1.5, abs=0.005)


def test_the_references_have_every_key_name_and_option():
    def missing(page, names):
        text = (ROOT / "docs" / page).read_text()
        return [name for name in names if not re.search(rf"[`{{ .\[]{name}\b", text)]

    derived = ("delay_parameter", "relative", "centre")  # a spec gives these by the form of another key
    parts = (Task, _PlantSpec, Actuator, Sensor, Scenario, Objective, Margins, Learner, Fixed, Unit)
    assert not missing(
        "spec.md",
        [field.alias or name for part in parts for name, field in part.model_fields.items() if name not in derived],
    )
    assert not missing("reference.md", [*gym_lyapunov.__all__, *gym_lyapunov.controllers.__all__, *sb3_ext.__all__])
    commands = typer.main.get_command(app).commands
    options = [name for each in commands.values() for param in each.params for name in param.opts if name[0] == "-"]
    assert not missing("commands.md", [*commands, *options])


def test_the_api_pages_have_every_public_name_and_env_class():
    text = "".join(page.read_text() for page in (DOCS / "api").glob("*.md"))
    documented = set(re.findall(r"^\.\. (?:auto\w+|py:data):: (\S+)", text, re.MULTILINE))
    public = {f"{package.__name__}.{name}" for package in (gym_lyapunov, sb3_ext) for name in package.__all__}
    envs = {spec.entry_point.replace(":", ".") for env_id, spec in gym.registry.items() if is_ours(env_id)}
    assert not (public | envs) - documented


def test_the_longer_import_paths_give_the_same_objects():
    rows = re.findall(r"^\| `(\w+\.[\w.]+)` \| (.*)", (DOCS / "reference.md").read_text(), re.MULTILINE)
    assert rows
    for path, names in rows:
        module = importlib.import_module(path)
        package = importlib.import_module(path.split(".")[0])
        for name in re.findall(r"`(\w+)`", names) or module.__all__:
            assert getattr(module, name) is getattr(package, name)


def test_every_env_id_has_a_page():
    text = "".join(page.read_text() for page in (DOCS / "envs").glob("*.md"))
    assert not [env_id for env_id in gym.registry if is_ours(env_id) and f"`{env_id}`" not in text]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_a_jobs_page_has_its_spec_and_spaces(job):
    page = DOCS / f"envs/{job}.md"
    (spec,) = blocks(page, "yaml")
    assert yaml.safe_load(spec) == yaml.safe_load((SPECS / f"{job}.yaml").read_text())
    env = gym.make(f"{JOBS[job].env}-v1")
    assert f"| Action | {env.action_space.shape[0]} value" in page.read_text()
    assert f"| Observation | {env.observation_space.shape[0]} scaled value" in page.read_text()


def test_yaml_examples_load():
    command("init", "tank")
    starter = load_task("tank/spec.yaml")
    first, uncertain, sensors, scenarios, objectives = blocks(ROOT / "docs/your-plant.md", "yaml")
    measures, units, baselines = blocks(ROOT / "docs/spec.md", "yaml")
    LQR.design(starter.plant, [1, 1], 1, starter.operating_point).save("tank/old/controllers/lqr.json")
    Path("tank/plant.py").write_text(blocks(ROOT / "docs/your-plant.md", "python")[0])
    Path("tank/spec.yaml").write_text(first + objectives + uncertain + sensors + scenarios)
    task = load_task("tank/spec.yaml")
    assert (task.plant.digest, task.sensed, task.objectives) == (
        starter.plant.digest,
        starter.sensed,
        starter.objectives,
    )
    Path("tank/spec.yaml").write_text(re.sub("units:.*\n", units, first) + baselines)
    assert len(load_task("tank/spec.yaml").baseline_controllers) == 5
    (column,) = (block for block in blocks(ROOT / "docs/real-loops.md", "yaml") if "transfer" in block)
    Path("column.yaml").write_text(column)
    assert load_task("column.yaml").outputs == ("top", "bottom")
    for text in yaml.safe_load(measures)["objectives"].values():
        Objective.model_validate(text)
    for text in yaml.safe_load(blocks(ROOT / "docs/scenarios.md", "yaml")[0])["scenarios"].values():
        Scenario.model_validate(text)
    Path("study.yaml").write_text(blocks(ROOT / "docs/studies.md", "yaml")[0])
    plan = load_plan("study.yaml")
    assert len({single_run.fingerprint(arm, plan.written[name]) for name, arm in plan.arms.items()}) == 2


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_only_the_index_and_the_api_pages_need_sphinx():
    """GitHub shows a directive as a block of code."""
    plain = [page for page in MANUAL if page != DOCS / "index.md" and page.parent != DOCS / "api"]
    assert not [name_of(page) for page in plain if "```{" in page.read_text()]
