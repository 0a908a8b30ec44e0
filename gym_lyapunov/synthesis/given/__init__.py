"""Tuning a structure that the user gives: a law, the loops of a PID, or a fuzzy system."""
