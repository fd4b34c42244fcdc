"""The training loop, its hooks, its config and its run folder."""
