"""Searches for a kernel's fastest variant, and stores the result."""
