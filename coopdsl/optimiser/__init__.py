"""Passes that make code faster without changing its results. `compiler.pipeline` has their order."""

from coopdsl.target.choices import OPTIMISER_CHOICES as CHOICES

__all__ = ["CHOICES"]
