"""Envs that are pure JAX functions."""
