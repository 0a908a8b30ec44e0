"""The predictive controller of a task: its model, its structure, and the search for its weights."""
