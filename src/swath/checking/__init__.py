"""Trying an env before training on it."""
