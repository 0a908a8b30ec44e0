"""A compiler from a tape to machine code, through LLVM. It needs no C compiler.

Each run is one *lane* of a SIMD vector, and a *block* is one such vector of runs. A thread takes a *chunk* of the
blocks through one *segment* of the steps at a time. A long tape is cut into *parts*, each of which is one function.
"""
