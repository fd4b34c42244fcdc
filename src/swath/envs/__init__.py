"""Making and stepping envs: separate ones here, and the other kinds in packages of their own."""
