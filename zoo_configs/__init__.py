"""Configs for rl-zoo, one YAML file for each algorithm, and the first paper's arms."""
