"""Evaluation and monitoring during training."""
