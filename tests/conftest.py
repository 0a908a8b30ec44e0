"""Settings and fixtures that hold for every test."""

import os
import signal

import pytest
import torch
from hypothesis import settings

import gym_lyapunov  # noqa: F401  (registers the envs)

pytest.register_assert_rewrite("support")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # for subprocesses
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def nothing_left_behind(request):
    def visible():
        return {path.name for path in request.config.rootpath.iterdir() if not path.name.startswith(".")}

    before = visible()
    yield
    assert visible() == before


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell ignores SIGINT in its background jobs, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
