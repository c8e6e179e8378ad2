"""Selecting the clips to ask about, and labelling them."""
