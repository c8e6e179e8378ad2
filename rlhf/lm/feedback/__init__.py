"""The feedback loop: rounds of queries about the current policy, refitting and optimization."""
