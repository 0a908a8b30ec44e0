"""Compiling a tape for a processor, and calling the result."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from gym_lyapunov.symbolic.native.plan import Roles, plan
from gym_lyapunov.symbolic.native.source import module_texts
from gym_lyapunov.symbolic.native.writer import VectorType
from gym_lyapunov.symbolic.tape import Op, Tape

_CACHE_LINE = 64  # bytes
_RUN = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)  # it releases the interpreter lock
_SPACE_FOR_FOUR_CHAINS = 256  # values, at most
_SPACE_FOR_TWO_CHAINS = 1100
_LIBRARY_CALL = 10  # the rough cost of an elementary function, in instructions
_MAY_CALL_THE_LIBRARY = [Op.SIN, Op.COS, Op.TAN, Op.EXP, Op.LOG, Op.POW, Op.ATAN, Op.ATAN2, Op.FMOD]

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM's own lock while another thread holds it
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Processor(NamedTuple):
    """A processor to compile for, in LLVM's terms.

    Attributes:
        triple: The architecture and operating system, such as `x86_64-unknown-linux-gnu`.
        name: The model, such as `skylake`.
        features: Its instruction sets, separated by commas, such as `+avx,-avx512f`.
    """

    triple: str
    name: str
    features: str

    @property
    def has_avx512(self) -> bool:
        """Whether it has 32 vector registers of 512 bits."""
        return "+avx512f" in self.features.split(",")

    def chains_for(self, space: int) -> int:
        """Choose how many registers a value should fill.

        Independent chains hide each other's latency. But in a program with many values alive at once, they spill from
        the registers and the cache. Fewer chains then run as fast or faster, and compile in a third of the time.

        Args:
            space: The program's working space, in values.

        Returns:
            1, 2 or 4.
        """
        if space > _SPACE_FOR_TWO_CHAINS:
            return 1
        return 4 if self.has_avx512 and space <= _SPACE_FOR_FOUR_CHAINS else 2

    def lanes(self, bits: int, registers: int) -> VectorType:
        """Find the vector type that fills some of the processor's vector registers.

        Args:
            bits: The size of one number, 32 or 64.
            registers: How many registers one value fills.

        Returns:
            The type, with as many lanes as fit.
        """
        if self.has_avx512:
            register_bits = 512
        elif "+avx" in self.features.split(","):
            register_bits = 256
        else:
            register_bits = 128  # SSE2 and NEON; LLVM splits vectors for any other
        return VectorType(registers * register_bits // bits, bits)

    def target_machine(self, optimise: bool) -> llvm.TargetMachine:
        """Make LLVM's code generator for this processor.

        Args:
            optimise: Whether to use optimisation level 1, or else 0.

        Returns:
            A target machine for just-in-time compilation.
        """
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.name, features=self.features, opt=int(optimise), jit=True)


@cache
def host() -> Processor:
    """The processor that this process runs on. The first call initialises LLVM."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Kernel:
    """The machine code of a tape, which lives as long as this object.

    Args:
        tape: The program.
        roles: Which of its inputs are carried from step to step, and which are fed anew.
        lanes: The vector type to compute in.
        optimise: Whether to take about twice as long to compile, for code that is a quarter faster. The results are
            the same.
        processor: What to compile for. By default, the host.

    Attributes:
        work: About how many instructions one step of one lane takes.
        space: The size of its working space, in values.
        once: The address of the function that takes one step, for other machine code to call.
    """

    def __init__(
        self, tape: Tape, roles: Roles, lanes: VectorType, optimise: bool, processor: Processor | None = None
    ) -> None:
        self._n_inputs: int = tape.n_in - roles.fed
        self._n_fed = roles.fed
        self._n_recorded: int = len(tape.outputs) - roles.carried
        if not 0 <= roles.carried <= min(self._n_inputs, len(tape.outputs)) or lanes.bits not in (32, 64):
            raise ValueError(
                f"{roles} in {lanes.bits} bits does not fit {tape.n_in} inputs and {len(tape.outputs)} outputs"
            )
        planned = plan(tape, roles)
        processor = processor or host()
        self._tables = tape.tables  # the machine code reads them
        self.lanes = lanes
        self.optimised = optimise
        self._bodies = [Kernel(loop.body, Roles(carried=0), lanes, optimise, processor) for loop in tape.loops]
        loop_space = max((body._n_inputs + body._n_recorded + body.space for body in self._bodies), default=0)
        self.space: int = len(planned.slots) + loop_space
        library_calls = int(np.isin(tape.code[:, 0], _MAY_CALL_THE_LIBRARY).sum())
        self.work = tape.usual_length + _LIBRARY_CALL * library_calls + 1  # never zero, since callers divide by it
        with _compiling:
            blank = llvm.parse_assembly(f'target triple = "{processor.triple}"')
            self._engine = llvm.create_mcjit_compiler(blank, processor.target_machine(optimise))
            for text in module_texts(tape, roles, planned, lanes, [body.once for body in self._bodies]):
                self._compile(text, processor)
            self._run = _RUN(self._engine.get_function_address("run"))
            self.once: int = self._engine.get_function_address("once")

    def _compile(self, text: str, processor: Processor) -> None:
        """Compile a module and free it at once. The garbage collector could free its context first, and crash."""
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = processor.triple
            try:
                self._engine.add_module(module)
                self._engine.finalize_object()
            finally:
                self._engine.remove_module(module)

    def zeros(self, *shape: int) -> np.ndarray:
        """Allocate an array for the kernel. It starts on a cache line, so that no vector straddles two.

        Args:
            *shape: The shape of one lane's values.

        Returns:
            Zeros in the kernel's precision, with a further last axis for the lanes.
        """
        size = int(np.prod(shape)) * self.lanes.width * self.lanes.dtype.itemsize
        raw = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        return raw[start : start + size].view(self.lanes.dtype).reshape(*shape, self.lanes.width)

    def run(self, inputs: np.ndarray, fed: np.ndarray, recorded: np.ndarray) -> None:
        """Take every block through as many steps as `recorded` has room for. All arrays must be contiguous.

        Args:
            inputs: The carried and fixed inputs, of shape (blocks, values, lanes). The carried ones change in place.
            fed: The fed inputs, of shape (blocks, steps, values, lanes). They are read from the last step backwards.
            recorded: Takes the recorded outputs, of shape (blocks, steps, values, lanes).
        """
        self.bound(inputs, fed, recorded)()

    def bound(self, inputs: np.ndarray, fed: np.ndarray, recorded: np.ndarray) -> Callable[[], None]:
        """Check the arrays of `run` once, for calls that are too short to check them each time.

        Args:
            inputs: As for `run`.
            fed: As for `run`.
            recorded: As for `run`.

        Returns:
            The call, which keeps the arrays and the machine code alive.
        """
        blocks, steps, _, width = recorded.shape
        if inputs.shape != (blocks, self._n_inputs, width) or fed.shape != (blocks, steps, self._n_fed, width):
            raise ValueError(f"expected {self._n_inputs} values for each point, got {inputs.shape[1]}")
        assert recorded.shape[2:] == (self._n_recorded, self.lanes.width)
        arrays = inputs, self.zeros(self.space), fed, recorded
        assert all(array.flags.c_contiguous and array.dtype == self.lanes.dtype for array in arrays)
        if not (blocks and steps):
            return lambda: None
        addresses = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        call = partial(self._run, *addresses, ctypes.c_int64(blocks), ctypes.c_int64(steps))
        vars(call)["kept"] = (self, arrays)
        return call
