"""Learning in tables, one step at a time."""
