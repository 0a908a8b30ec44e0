"""The tuner that all classical controllers share: its cost, its cases, and differential evolution."""
