"""Replay: storage, and the selection of what to learn from."""
