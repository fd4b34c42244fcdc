"""PettingZoo envs, and which policy plays which of their agents."""
