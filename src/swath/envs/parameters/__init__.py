"""Environment parameters: what a file asks for, the values drawn, and their way into a simulator."""
