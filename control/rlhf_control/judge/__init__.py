"""AI feedback for control: a vision-language model labels videos of clips."""
