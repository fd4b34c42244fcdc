"""A run's folder and checkpoints, and the parts that its config describes."""
