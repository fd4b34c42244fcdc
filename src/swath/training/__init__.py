"""The training loop and its hooks; starting and resuming."""
