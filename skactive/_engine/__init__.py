"""The active-learning loop and its state."""
