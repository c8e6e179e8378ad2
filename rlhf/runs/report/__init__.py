"""Reading runs for `rlhf status` and `rlhf report`: their state, grouping, verdict and HTML."""
