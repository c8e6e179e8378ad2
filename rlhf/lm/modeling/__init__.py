"""Loading, precision, LoRA and FSDP, and the policy, reward and value models."""
