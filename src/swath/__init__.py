"""Reinforcement learning built on episodes."""
