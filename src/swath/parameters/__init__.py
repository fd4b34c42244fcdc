"""Environment parameters: their distributions and curricula, the files that give them, and the values drawn."""
