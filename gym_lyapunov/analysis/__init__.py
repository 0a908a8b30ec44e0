"""Simulation, scores, tuning and limits of performance."""
