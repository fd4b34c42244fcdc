"""Experience as episodes and as packed rows."""
