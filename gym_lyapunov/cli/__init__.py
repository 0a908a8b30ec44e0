"""The `gym-lyapunov` command. It only parses and prints; heavy packages load inside the commands that need them."""

import atexit
import gc
import io
import sys

from gym_lyapunov.cli.commands import app
from gym_lyapunov.cli.signals import exit_by_signal
from gym_lyapunov.errors import InputError, NonFiniteError

_OBJECTS_PER_COLLECTION = 100_000  # at Python's 700, looking for garbage takes a third of the time of our imports


def main() -> None:
    """Run the command line. A user's error is printed without a traceback.

    The exit status is 2 for bad input or a failed file operation, and 1 for a `NonFiniteError`.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console that lacks a unit's letter must still get the verdict
            stream.reconfigure(errors="backslashreplace")
    gc.freeze()  # what is loaded by now stays for good
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        with exit_by_signal():
            app(prog_name="gym-lyapunov")
    except (InputError, NonFiniteError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, NonFiniteError) else 2)
    finally:
        atexit.register(gc.freeze)  # spares the seconds that collecting torch's objects takes at exit
