"""Learning from preferences: what both tracks share, and the language-model track."""
