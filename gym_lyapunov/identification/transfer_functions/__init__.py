"""Models of low order with dead time, for a plant whose equations are not known."""
