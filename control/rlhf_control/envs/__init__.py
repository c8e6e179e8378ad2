"""Vectorized environments: Atari, MuJoCo and any Gymnasium environment."""
