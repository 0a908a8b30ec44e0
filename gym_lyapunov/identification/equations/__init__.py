"""Fitting the parameters of the user's own equations."""
