"""Making and stepping envs, and varying their parameters."""
