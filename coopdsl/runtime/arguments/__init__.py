"""Checks a run's arguments against a module, and lays them out in memory for any back end."""
