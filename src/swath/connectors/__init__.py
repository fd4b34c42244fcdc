"""Functions that stand between envs, models and learners."""
