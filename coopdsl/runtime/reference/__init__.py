"""The reference executor, which runs the IR on NumPy arrays and checks every operation."""
