"""The swath command."""
