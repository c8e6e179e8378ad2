"""Turning preferences into a reward: the loss, the ensemble and query selection."""
