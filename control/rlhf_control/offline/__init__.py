"""Stored clips without a simulator: import, export, statistics and the `clip_reward` job."""
