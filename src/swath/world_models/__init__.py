"""Learnt models of an env, to plan with."""
