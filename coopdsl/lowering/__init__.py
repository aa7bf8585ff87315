"""Lowers matrices of any shape, scope and component type to those of a device."""
