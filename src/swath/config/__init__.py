"""The config: its schema, limits and presets, and how its layers merge."""
