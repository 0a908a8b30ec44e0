"""Tuning LQR and LQG: the searched weights and noise levels, and the gains that follow from them."""
