"""Ways to run the command and Python, in this process or in another."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time
from unittest import mock

from gym_lyapunov.cli import main
from support.paths import ROOT

ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests/lib", ROOT])),
    "OMP_NUM_THREADS": "1",
    "SDL_VIDEODRIVER": "dummy",
    "MPLBACKEND": "Agg",
}


def command(*arguments):
    """Run the command in this process. Gives (exit code, all output)."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["gym-lyapunov", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            main()
        except SystemExit as stop:
            return stop.code, output.getvalue()
    raise AssertionError("the command did not exit")


def python(*arguments, code=0):
    """Run Python in a new process, and give its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=ENVIRONMENT, timeout=400
    )
    assert done.returncode == code, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def start_command(*arguments):
    """The command in a process of its own, which heeds Ctrl-C even if the tests run in the background."""
    return subprocess.Popen(
        [sys.executable, "-m", "gym_lyapunov", *map(str, arguments)],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
