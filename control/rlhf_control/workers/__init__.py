"""The concurrent parts of a run: policy training, labelling and reward training."""
