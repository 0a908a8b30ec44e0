"""The bridge between SB3's objects and the kernels, and the choice of when to cross it."""

from sb3_ext.backend.choice import BACKENDS, choose_trainer, suits_the_kernels

__all__ = ["BACKENDS", "choose_trainer", "suits_the_kernels"]
