"""The verifier's compiled kernels and their cache."""

from pathlib import Path

import pytest
from support.commands import python


@pytest.mark.slow
def test_loading_the_verifier_leaves_a_proof_nothing_to_compile():
    script = """
from support.simple_plants import benchmark_pendulum
from gym_lyapunov import certify
from gym_lyapunov.controllers import LQR
from gym_lyapunov.verify import flow, forms, zonotope
from gym_lyapunov.verify.kernels import load_kernels
load_kernels()
task = benchmark_pendulum()
assert certify(task, LQR.design(task.plant, [1, 1], 1), 0.2).volume > 0
print([len(each.signatures) for each in (flow.follow, flow.prove_cells, forms.evaluate, zonotope._evaluate)])
"""
    assert python("-c", script).strip() == "[1, 1, 1, 1]"


def test_kernels_run_where_no_cache_can_be_written():
    script = """
import numba.core.caching
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
from gym_lyapunov.symbolic.jit import kernel
def double(x): return 2 * x
print(kernel()(double)(21))
"""
    Path("script.py").write_text(script)
    assert python("script.py").strip() == "42"
