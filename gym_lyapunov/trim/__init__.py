"""Trimming: finding the equilibria of a plant, and how they move with its parameters and set-points."""
