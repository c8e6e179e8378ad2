"""The offline loop, the online loop and the optimizer."""
