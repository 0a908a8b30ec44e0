"""Runs each command line of a JSON list in its own process, forked after the slow imports."""

import json
import os
import runpy
import sys

import rl_zoo3.exp_manager  # noqa: F401
import torch._dynamo  # noqa: F401  (Adam imports it)

import sb3_ext.backend.trainer  # noqa: F401
from gym_lyapunov.cli import main

if __name__ == "__main__":
    results = []
    for arguments in json.loads(sys.argv[1]):
        if not (child := os.fork()):
            log = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(log, 1), os.dup2(log, 2)
            sys.argv = ["gym-lyapunov", *arguments]
            if arguments[0] == "plain":
                del sys.argv[1]
                runpy.run_module("rl_zoo3.train", run_name="__main__")
                sys.exit(0)
            main()
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with open("output.txt") as output:
            results.append([code, output.read()])
    with open("results.json", "w") as file:
        json.dump(results, file)
