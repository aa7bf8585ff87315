"""The expansion of each matrix operation."""
