"""Utilities that know nothing of the compiler: atomic writes, packaged data, limits and record validation."""
