"""Simulators that step many envs in one call."""
