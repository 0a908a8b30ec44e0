"""The two packages have no circular imports, and each public class name has one meaning."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest
from support.paths import ROOT

PACKAGES = ("gym_lyapunov", "sb3_ext")


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those under TYPE_CHECKING."""
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.parse(file.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    files[node.name].append(str(file.relative_to(ROOT)))
    assert "Plant" in files
    assert {name: places for name, places in files.items() if len(places) > 1} == {}
