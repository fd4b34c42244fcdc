"""Recorded episodes, kept as Minari datasets."""
