"""The simulators of other packages, each behind a prefix of ids."""
