"""Compiling a tape for a processor, and calling the result."""

import ctypes
import os
import threading
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from gym_lyapunov.symbolic.native.plan import Roles, plan
from gym_lyapunov.symbolic.native.source import module_texts
from gym_lyapunov.symbolic.native.writer import VectorType
from gym_lyapunov.symbolic.tape import Op, Tape

_CACHE_LINE = 64
_RUN = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)  # it releases the interpreter lock
_LIBRARY_CALL = 10  # instructions, roughly
_MAY_CALL_THE_LIBRARY = [Op.SIN, Op.COS, Op.TAN, Op.EXP, Op.LOG, Op.POW, Op.ATAN, Op.ATAN2, Op.FMOD]

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM's own lock while another thread holds it
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Processor(NamedTuple):
    """In LLVM's terms."""

    triple: str
    name: str
    features: str

    @property
    def chains(self) -> int:
        """How many registers a value should fill. Independent chains hide each other's latency, while there is room."""
        return 4 if "+avx512f" in self.features.split(",") else 2

    def lanes(self, bits: int, registers: int) -> VectorType:
        """As many as fill this number of its vector registers."""
        features, register = self.features.split(","), 128  # SSE2 and NEON; LLVM splits vectors for any other
        if "+avx512f" in features:
            register = 512
        elif "+avx" in features:
            register = 256
        return VectorType(registers * register // bits, bits)

    def target_machine(self, optimise: bool) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.name, features=self.features, opt=int(optimise), jit=True)


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Kernel:
    """The machine code of a tape, which lives as long as this object.

    `optimise` takes about twice as long to compile, for code that is a quarter faster. The results are the same.

    Attributes:
        work: About how many instructions one step of one lane takes.
        space: The size of its working space, in values.
        once: The address of the function that takes one step, for other machine code to call.
    """

    def __init__(
        self, tape: Tape, roles: Roles, lanes: VectorType, optimise: bool, processor: Processor | None = None
    ) -> None:
        self._shapes = tape.n_in - roles.fed, roles.fed, len(tape.outputs) - roles.carried
        if not 0 <= roles.carried <= min(tape.n_in - roles.fed, len(tape.outputs)) or lanes.bits not in (32, 64):
            raise ValueError(
                f"{roles} in {lanes.bits} bits does not fit {tape.n_in} inputs and {len(tape.outputs)} outputs"
            )
        planned = plan(tape, roles)
        processor = processor or host()
        self.lanes = lanes
        self.optimised = optimise
        self.space = len(planned.slots)
        self.work = len(tape.code) + _LIBRARY_CALL * int(np.isin(tape.code[:, 0], _MAY_CALL_THE_LIBRARY).sum()) + 1
        with _compiling:
            blank = llvm.parse_assembly(f'target triple = "{processor.triple}"')
            self._engine = llvm.create_mcjit_compiler(blank, processor.target_machine(optimise))
            for text in module_texts(tape, roles, planned, lanes):
                self._compile(text, processor)
            self._run = _RUN(self._engine.get_function_address("run"))
            self.once: int = self._engine.get_function_address("once")

    def _compile(self, text: str, processor: Processor) -> None:
        """Only the machine code stays. The garbage collector could free a context before its module, and crash."""
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = processor.triple
            try:
                self._engine.add_module(module)
                self._engine.finalize_object()
            finally:
                self._engine.remove_module(module)

    def zeros(self, *shape: int) -> np.ndarray:
        """An array of this many values for each lane. It starts on a cache line, so that no vector straddles two."""
        size = int(np.prod(shape)) * self.lanes.width * self.lanes.dtype.itemsize
        raw = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        return raw[start : start + size].view(self.lanes.dtype).reshape(*shape, self.lanes.width)

    def run(self, inputs: np.ndarray, fed: np.ndarray, recorded: np.ndarray) -> None:
        """Advance `inputs` (block, value, lane) in place. The others are (block, step, value, lane)."""
        (blocks, steps, _, width) = recorded.shape
        (n_inputs, n_fed, n_recorded) = self._shapes
        if (inputs.shape, fed.shape) != ((blocks, n_inputs, width), (blocks, steps, n_fed, width)):
            raise ValueError(f"expected {n_inputs} values for each point, got {inputs.shape[1]}")
        assert recorded.shape[2:] == (n_recorded, self.lanes.width)
        arrays = inputs, self.zeros(self.space), fed, recorded
        assert all(array.flags.c_contiguous and array.dtype == self.lanes.dtype for array in arrays)
        if blocks and steps:
            self._run(*(array.ctypes.data for array in arrays), blocks, steps)
