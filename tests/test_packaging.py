"""What importing the package loads, and what it depends on."""

import re
import tomllib

import pytest
from support.commands import python
from support.paths import ROOT


def test_importing_the_package_loads_nothing_heavy():
    assert "[]" in python(
        "-c", "import sys, gym_lyapunov; print([m for m in ('torch', 'numba', 'matplotlib') if m in sys.modules])"
    )


@pytest.mark.parametrize(("package", "floor"), [("tensorboard", (2, 21)), ("typer", (0, 18))])
def test_no_release_that_crashes_beside_our_other_dependencies_is_allowed(package, floor):
    """The floors were found by running each release beside NumPy 2, setuptools 84 and click 8.5."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (version,) = (match[1] for each in wanted if (match := re.fullmatch(rf"{package}>=([\d.]+)", each)))
    assert tuple(map(int, version.split("."))) >= floor
