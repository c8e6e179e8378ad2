"""The parts of AI feedback that the text judge and the vision-language judge share."""
