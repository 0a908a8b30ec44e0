"""Tuning PID: which loops to close, the rules of thumb that start the search, and the searched settings."""
