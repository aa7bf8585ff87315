"""Analyses of a simplified module. Results hold in every run without undefined behaviour. None changes the IR."""
