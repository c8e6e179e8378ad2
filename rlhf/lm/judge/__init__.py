"""AI feedback (Lee et al. 2023): a language model as the labeller."""
