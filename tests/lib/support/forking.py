"""Runs each command line of a JSON list in its own process, forked after the slow imports."""

import gc
import json
import os
import runpy
import sys
import traceback

import torch._dynamo  # noqa: F401  (stock SB3's Adam imports it)

import sb3_ext.backend.trainer
import sb3_ext.workflows.zoo  # noqa: F401
from gym_lyapunov.cli import main


def run(arguments):
    try:
        if arguments[0] == "plain":
            sys.argv = arguments
            runpy.run_module("rl_zoo3.train", run_name="__main__")
        else:
            sys.argv = ["gym-lyapunov", *arguments]
            main()
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    gc.freeze()
    results = []
    for arguments in json.loads(sys.argv[1]):
        if not (child := os.fork()):
            log = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(log, 1), os.dup2(log, 2)
            code = run(arguments)
            sys.stdout.flush(), sys.stderr.flush()
            os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with open("output.txt") as output:
            results.append([code, output.read()])
    with open("results.json", "w") as file:
        json.dump(results, file)
