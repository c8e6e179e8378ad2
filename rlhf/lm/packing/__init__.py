"""Shared-prefix batches, their attention, and the patches of transformers."""
