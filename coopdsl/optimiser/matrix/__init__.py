"""Optimisations of whole matrix operations."""
