"""Controllers' C on an emulated Cortex-M, beside the estimates of the report and Python's own inputs.

    python scripts/benchmark_chip.py [FILE...] [--core cortex-m4f] [--double]

Without files it takes the suite's tuned controllers. It needs arm-none-eabi-gcc with newlib, and qemu-system-arm. The
readings are scattered about the equilibrium. A solver is also run with all its iterations, for its longest step.
"""

import argparse
import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gym_lyapunov
from gym_lyapunov import Controller, load_controller
from gym_lyapunov.export.c import write_c
from gym_lyapunov.export.footprint import footprint

_STEPS = 12
_SCATTER = 0.002  # of each reading's size, or of a tenth where it rests at zero
_FLAGS = {
    "cortex-m0": ["-mcpu=cortex-m0"],
    "cortex-m4f": ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
    "cortex-m7": ["-mcpu=cortex-m7", "-mfloat-abi=hard", "-mfpu=fpv5-d16"],
}
_MAIN = """
#include <string.h>
#include "law.h"
static const REAL readings[STEPS][CONTROLLER_STATES] = { READINGS };
static controller_state state;
static void ask_the_host(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
__attribute__((noinline)) static void print(const unsigned char *bytes, unsigned count)
{
    for (unsigned i = 0; i < count; ++i) {
        const char digits[] = { "0123456789abcdef"[bytes[i] / 16], "0123456789abcdef"[bytes[i] % 16], 0 };
        ask_the_host(4, digits);
    }
}
__attribute__((noinline)) void run(void)
{
    REAL u[CONTROLLER_INPUTS];
    controller_reset(&state);
    for (int step = 0; step < STEPS; ++step) {
        controller_step(&state, readings[step], u);
        print((const unsigned char *)u, sizeof u);
    }
}
void start(void)
{
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* switches the FPU on */
    run();
    ask_the_host(0x18, (const void *)0x20026);
}
__attribute__((section(".vectors"), used)) static void *const vectors[] = { (void *)0x20100000, start };
"""


class Measured(NamedTuple):
    steps: list[int]  # the instructions of each
    inputs: np.ndarray
    flash: int
    ram: int


def output_of(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def emulated(folder: Path, readings: np.ndarray, core: str) -> Measured:
    """Run the law.c in a folder."""
    real = "float" if readings.dtype == np.float32 else "double"
    rows = ", ".join(f"{{{', '.join(map(float.hex, row))}}}" for row in readings.tolist())
    (folder / "main.c").write_text(_MAIN.replace("READINGS", rows))
    gcc = ["arm-none-eabi-gcc", "-mthumb", "-O2", *_FLAGS[core], f"-DREAL={real}", f"-DSTEPS={len(readings)}"]
    output_of(folder, *gcc, "-c", "-fstack-usage", "law.c", "main.c")
    placing = "-Wl,--section-start=.vectors=0,-Ttext=0x100,-e,start"
    output_of(folder, *gcc, "-nostartfiles", placing, "main.o", "law.o", "-lm", "-o", "law.elf")
    board = "mps2-an500" if core == "cortex-m7" else "mps2-an386"  # which runs an M0's instructions too
    emulator = ["qemu-system-arm", "-M", board, "-display", "none", "-kernel", "law.elf", "-singlestep"]
    emulator += ["-d", "exec,nochain", "-D", "/dev/stdout", "-chardev", "file,id=printed,path=inputs.txt"]
    log = output_of(folder, *emulator, "-semihosting-config", "enable=on,chardev=printed")
    functions = (line.rpartition(" ")[2] for line in log.splitlines())
    calls = [list(call) for is_ours, call in itertools.groupby(functions, "run".__eq__) if not is_ours]
    inputs = np.frombuffer(bytes.fromhex((folder / "inputs.txt").read_text()), readings.dtype)
    whole, harness = (
        line.split() for line in output_of(folder, "arm-none-eabi-size", "law.elf", "main.o").splitlines()[1:]
    )
    frames = re.findall(r"([\w.]+)\t(\d+)", (folder / "law.su").read_text())
    stack = sum(int(size) for name, size in frames if not name.startswith(("begin", "take_over")))
    steps = [len(call) for call in calls if call[0] == "controller_step"]
    return Measured(steps, inputs.reshape(len(readings), -1), int(whole[0]) - int(harness[0]), int(harness[2]) + stack)


def measured(controller: Controller, core: str, single: bool) -> tuple[Measured, float]:
    """Also the largest difference from Python's inputs, as a fraction of their ranges."""
    rest = controller.rest_reading[: len(controller.measured)]
    scatter = _SCATTER * np.random.default_rng(0).uniform(-1, 1, (_STEPS, len(rest)))
    readings = (rest + scatter * np.where(np.abs(rest) < 1e-6, 0.1, rest)).astype(np.float32 if single else np.float64)
    controller.reset()
    expected = np.array([controller(y) for y in readings])
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "law.c")
        write_c(controller, [source, source.with_suffix(".h")], single, "controller")
        found = emulated(source.parent, readings, core)
        if controller.iterates:
            source.write_text(re.sub(r" && \(state\[0\] > 0.0f?\)", "", source.read_text()))
            found = found._replace(steps=emulated(source.parent, readings[:2], core).steps)
    return found, float((np.abs(found.inputs - expected) / np.ptp(controller.input_limits, axis=0)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--core", choices=list(_FLAGS), default="cortex-m4f")
    parser.add_argument("--double", action="store_true")
    given = parser.parse_args()
    print("controller, mean step; longest step, flash and RAM, each with the estimate's ratio; error of the inputs")
    for file in given.files or sorted(Path(gym_lyapunov.__file__).parent.glob("envs/tuned/*.json")):
        controller = load_controller(file)
        found, error = measured(controller, given.core, not given.double)
        estimate = footprint(controller, given.core, not given.double)
        pairs = [(max(found.steps), estimate.instructions), (found.flash, estimate.flash), (found.ram, estimate.ram)]
        figures = "".join(f"{true:9,} {guess / true:4.2f}" for true, guess in pairs)
        print(f"{str(file)[-44:]:44} {np.mean(found.steps):9,.0f}{figures} {error:8.1e}", flush=True)


if __name__ == "__main__":
    main()
