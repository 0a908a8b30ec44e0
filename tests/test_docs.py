import re
import shlex
from pathlib import Path

import pytest
import typer
from support import ROOT, command

from gym_lyapunov import load_task
from gym_lyapunov.cli import app
from gym_lyapunov.controllers import LQR
from sb3_ext.workflows.study import single_run
from sb3_ext.workflows.study.plan import load_plan

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.slow
def test_python_examples_run(page, capsys):
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {})
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed.split()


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


def test_yaml_examples_load():
    command("init", "tank")
    starter = load_task("tank/spec.yaml")
    first, uncertain, sensors, scenarios, objectives, baselines = blocks(ROOT / "docs/your-plant.md", "yaml")
    LQR.design(starter.plant, [1, 1], 1, starter.rest).save("tank/old/controllers/lqr.json")
    Path("tank/plant.py").write_text(blocks(ROOT / "docs/your-plant.md", "python")[0])
    Path("tank/spec.yaml").write_text(first + objectives + uncertain + sensors + scenarios)
    task = load_task("tank/spec.yaml")
    assert (task.plant.digest, task.sensed, task.objectives) == (
        starter.plant.digest,
        starter.sensed,
        starter.objectives,
    )
    Path("tank/spec.yaml").write_text(first + baselines)
    assert len(load_task("tank/spec.yaml").fixed) == 5
    (column,) = (block for block in blocks(ROOT / "docs/real-loops.md", "yaml") if "transfer" in block)
    Path("column.yaml").write_text(column)
    assert load_task("column.yaml").outputs == ("top", "bottom")
    Path("study.yaml").write_text(blocks(ROOT / "docs/studies.md", "yaml")[0])
    plan = load_plan("study.yaml")
    assert len({single_run.fingerprint(arm, plan.written[name]) for name, arm in plan.arms.items()}) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        ]
