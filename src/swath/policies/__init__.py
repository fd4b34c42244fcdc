"""Policies, networks and action distributions."""
