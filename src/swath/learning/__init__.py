"""Gradient steps under JAX or PyTorch."""
