"""Conversations as inert HTML, for the labelling page and the report."""
