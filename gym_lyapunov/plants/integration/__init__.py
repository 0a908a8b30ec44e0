"""Advancing a plant over one sample: the integrators, and the choice of one that is accurate."""
