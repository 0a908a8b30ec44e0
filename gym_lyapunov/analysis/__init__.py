"""Judging a given controller: its runs, score, robustness, and the limit of performance."""
