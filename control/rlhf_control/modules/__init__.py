"""Network modules that the policy and the reward model share."""
