"""How the values of environment parameters reach a simulator."""
