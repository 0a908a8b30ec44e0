"""A compiler from a tape to machine code, through LLVM. It needs no C compiler."""
