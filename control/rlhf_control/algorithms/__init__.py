"""Policy optimization: the algorithms, with their networks, buffers and optimizers."""
