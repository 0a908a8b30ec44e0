"""Whole jobs: design runs, studies and the rl-zoo launcher."""
