"""Logged tables of signals over time, as loggers and spreadsheets save them."""

from gym_lyapunov.logs.layout import MAX_ROWS
from gym_lyapunov.logs.log import Log

__all__ = ["MAX_ROWS", "Log"]
