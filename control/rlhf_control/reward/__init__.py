"""The learned reward: its ensemble, its training and its post-processing."""
